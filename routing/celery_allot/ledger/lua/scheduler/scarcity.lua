-- Which resources count when keys are compared: those that calls have lately waited for.
--
-- A resource is a limit or the hosts' quota of one label, named as its accounts in use.lua start. A limit and a wait
-- set for hosts each have an account of their own, with
--   waited                 when a line with keys last did
--   ran_out                for hosts: by label, when a grant last left a host too little for another
--   is_out, turned, lead   for a rate or a budget: whether the latest such line did, and since when; and by how much
--                          that had then outweighed the time in which its calls waited for anything else

local LATELY = 10 * SECOND
-- So a rate or a budget leads if it is out for three quarters of the time.
local OTHER_WAITS = 3

function scarcity.of_quota(label)
  return 'quota:' .. label .. '\n'
end

-- Returns the resources of a line's calls as
--   all      each of them
--   quotas   by label
--   limits   the others
--   of       by wait set: the limit that is short there
--   periods  of those that are spent
--   hosts    the account of its wait set for hosts
local function resources_of(line)
  local plan = plans.of(line.shape)
  if plan.resources then return plan.resources end
  local found = { all = {}, quotas = {}, limits = {}, of = {}, periods = {} }
  for _, option in ipairs(alternatives.plans_of(line.shape)) do
    for _, need in ipairs(option.needs) do
      local resource = need.id .. '\n'
      table.insert(found.limits, resource)
      table.insert(found.all, resource)
      found.of[need.id], found.of[wait_sets.of_limit(need.id, true)] = resource, resource
      found.periods[resource] = need.kind.period and need.kind.period(need.value)
    end
    for label in pairs(plans.asked_of_hosts(option)) do found.quotas[label] = scarcity.of_quota(label) end
  end
  for _, resource in pairs(found.quotas) do table.insert(found.all, resource) end
  found.hosts, plan.resources = plans.wait_set(plan, line).name .. '\n', found
  return found
end

local function short_in(wait_set, own)
  return own.of[wait_set] or (string.find(wait_set, '^host') or string.find(wait_set, '^group')) and own.hosts or nil
end

local function lead_of(account, most)
  local since_then = (account.is_out and 1 or -OTHER_WAITS) * (now - account.turned)
  return math.max(math.min(account.lead + since_then, most), -most)
end

-- For a line that is in its wait set.
function scarcity.note(line)
  local own = resources_of(line)
  local short = short_in(line.wait_set, own)
  if short and (use.of(short).waited or 0) < now - SECOND then use.add(short, 0).waited = now end
  for resource, period in pairs(own.periods) do
    local account, is_out, most = use.of(resource), resource == short or nil, period + LATELY
    if not account.turned or account.is_out ~= is_out then
      account.lead = account.turned and lead_of(account, most) or is_out and period or -period
      account.is_out, account.turned = is_out, now
      use.add(resource, 0)
    end
  end
end

-- For a line that is about to take room on this host.
function scarcity.note_room(line, plan, host)
  local name = resources_of(line).hosts
  for label, amount in pairs(line.indexes and plan.parts[1].own or NONE) do
    local ran_out = use.of(name).ran_out or NONE
    if (ran_out[label] or 0) < now - SECOND and accounts.free(host, label) < 2 * amount then
      use.add(name, 0).ran_out = records.with(ran_out, label, now)
    end
  end
end

-- Whether it did about when the last of a line's quotas did, since grants may be hours apart. If none has, each counts.
local function has_run_out(own, label)
  local ran_out, latest = use.of(own.hosts).ran_out or NONE, 0
  for each in pairs(own.quotas) do latest = math.max(latest, ran_out[each] or 0) end
  return own.quotas[label] and (ran_out[label] or 0) > latest - LATELY
end

-- The resources whose use decides who goes first in a wait set. A rate or a budget that leads goes to whoever gets
-- past the other limits first, so it alone decides, if the `rival` spends it too. Where nothing in particular is
-- short, as under a pause or for a list of requests, all count.
function scarcity.resources(line, wait_set, rival)
  local own, leading, awaited = resources_of(line), {}, {}
  local short = short_in(wait_set, own)
  if not short then return own.all end
  for _, resource in ipairs(own.limits) do
    local account, period = use.of(resource), own.periods[resource]
    local is_spent = period and account.turned and (not rival or resources_of(rival).periods[resource])
    if is_spent and lead_of(account, period + LATELY) > 0 then leading[#leading + 1] = resource end
    local is_awaited = resource == short or (account.waited or 0) > now - LATELY - (period or 0)
    if is_awaited then awaited[#awaited + 1] = resource end
  end
  if leading[1] then return leading end
  if short ~= own.hosts and (use.of(own.hosts).waited or 0) <= now - LATELY then return awaited end
  for label, resource in pairs(own.quotas) do
    if has_run_out(own, label) or rival and has_run_out(resources_of(rival), label) then
      awaited[#awaited + 1] = resource
    end
  end
  return awaited
end
