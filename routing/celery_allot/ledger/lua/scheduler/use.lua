-- What each key has used of each resource, as its level: seconds of the whole of that, over the key's weight.
-- An account is named <resource>\n<key>, and has
--   level, since   as of then
--   rate           how fast it rises while the key's leases run, of which there are `running`
--   length         how many seconds its last call took
-- <resource>\n<priority>\n<family> has the level of the keys that were served, and about the cost of a `call`.
-- The account with the name of a rate or a budget alone has when it last `ran_out`.
-- A level fades, so it is forgotten soon after its key has gone idle.

use.HOSTS = '\n'

local FADE = 300
local IDLE_SECONDS = '1200'
local ON_HOSTS, TRACE, SLACK = { use.HOSTS }, 1e-5, 10 * SECOND

local known, changed
store.on_forget(function() known, changed = {}, nil end)

-- Returns the account as it is now.
function use.of(name)
  local account = known[name]
  if not account then
    account = records.decode('use', name, call('GET', prefix .. 'use:' .. name)) or { level = 0, since = now }
    known[name] = account
    store.remember(#name)
  end
  if account.since < now then
    local kept = math.exp((account.since - now) / SECOND / FADE)
    account.level, account.since = account.level * kept + (account.rate or 0) * FADE * (1 - kept), now
  end
  return account
end

-- Adds to the level, and returns the account for further changes.
function use.add(name, amount)
  local account = use.of(name)
  changed = changed or {}
  changed[name], account.level = account, math.max(account.level + amount, 0)
  return account
end

-- A resource is what the names of its accounts start with. Returns those of a line's calls as
--   all      each of them
--   of       by wait set: that which is short there, as a list
--   periods  of those that are spent
local function resources_of(line)
  local plan = plans.of(line.shape)
  if plan.resources then return plan.resources end
  local found = { all = { use.HOSTS }, of = {}, periods = {} }
  for _, option in ipairs(plan.shape.alternatives and alternatives.options(plan.shape) or { plan }) do
    for _, need in ipairs(option.needs) do
      local resource = need.id .. '\n'
      table.insert(found.all, resource)
      found.of[need.id], found.of[wait_sets.of_limit(need.id, true)] = { resource }, { resource }
      found.periods[resource] = need.kind.period and need.kind.period(need.value)
    end
  end
  plan.resources = found
  return found
end

-- For a line that is in its wait set.
function use.note_wait(line)
  local own = resources_of(line)
  local resource = (own.of[line.wait_set] or NONE)[1]
  local is_news = own.periods[resource] and (use.of(resource).ran_out or 0) < now - SECOND
  if is_news then use.add(resource, 0).ran_out = now end
end

-- The resources whose use decides who goes first in a wait set: the one that is short there. But a rate or a budget
-- that runs out in each period goes to whoever gets past the other limits first, so that decides, if the `rival`
-- spends it too. Where no one resource is short, as under a pause or for a list of requests, all count.
function use.resources(line, wait_set, rival)
  local own, spent = resources_of(line), nil
  local short = own.of[wait_set] or (string.find(wait_set, '^host') or string.find(wait_set, '^group')) and ON_HOSTS
  if not short or own.periods[short[1]] then return short or own.all end
  for resource, period in pairs(own.periods) do
    local is_shared = not rival or resources_of(rival).periods[resource]
    if is_shared and (use.of(resource).ran_out or 0) > now - period - SLACK then
      spent = records.with(spent, #(spent or NONE) + 1, resource)
    end
  end
  return spent or short
end

-- The highest of a key's levels in these resources. A trace of its use of hosts settles a tie.
function use.level(key, resources)
  local level = TRACE * use.of(use.HOSTS .. key).level
  for i = 1, #resources do level = math.max(level, use.of(resources[i] .. key).level) end
  return level
end

-- A number that orders keys by that, and that fading does not change. Nil for a level of 0. It is whole, since
-- Redis is slow to read and write any other.
function use.score(key, resources)
  local level = use.level(key, resources)
  return level > 0 and math.floor((now / SECOND / FADE + math.log(level)) * 1e8) or nil
end

-- For a repair, after which no lease counts towards it.
function use.rest(name)
  if call('TYPE', prefix .. 'use:' .. name).ok ~= 'string' then return call('UNLINK', prefix .. 'use:' .. name) end
  local account = use.add(name, 0)
  account.running, account.rate = nil, nil
end

store.before_commit(function()
  for name, account in pairs(changed or NONE) do
    if account.running then
      call('SET', prefix .. 'use:' .. name, pack(account))
    else
      call('SET', prefix .. 'use:' .. name, pack(account), 'EX', IDLE_SECONDS)
    end
  end
  changed = nil
end)
