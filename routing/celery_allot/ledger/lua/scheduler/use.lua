-- What each key has used of each resource, as its level: seconds of the whole of that, over the key's weight.
-- An account is named <resource>\n<key>, and has
--   level, since   as of then
--   rate           how fast it rises while the key's leases run, of which there are `running`
--   length         how many seconds its last call took
-- <resource>\n<priority>\n<family> has the level of the keys that were served, and about the cost of a `call`.
-- <resource> alone is for scarcity.lua.
-- A level fades, so it is forgotten soon after its key has gone idle.

local FADE = 300
local IDLE_SECONDS = '1200'
local TRACE = 1e-5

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

-- The highest of a key's levels in these resources. A trace of its use of slots settles a tie.
function use.level(key, resources)
  local level = TRACE * use.of(scarcity.of_quota(SLOTS) .. key).level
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
