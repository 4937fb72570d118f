-- Which resources count when keys are compared: those that calls have lately waited for.
--
-- A resource is the hosts or a limit, named as its accounts in use.lua start. Its own account has
--   waited                 when a line with keys last did; for hosts, each wait set has an account for this
--   is_out, turned, lead   for a rate or a budget: whether the latest such line did, and since when; and by how much
--                          that had then outweighed the time in which its calls waited for anything else

local LATELY = 10 * SECOND
-- So a rate or a budget leads if it is out for three quarters of the time.
local OTHER_WAITS = 3

-- Returns the resources of a line's calls as
--   all      each of them
--   of       by wait set: the limit that is short there
--   periods  of those that are spent
local function resources_of(line)
  local plan = plans.of(line.shape)
  if plan.resources then return plan.resources end
  local found = { all = { use.HOSTS }, of = {}, periods = {} }
  for _, option in ipairs(plan.shape.alternatives and alternatives.options(plan.shape) or { plan }) do
    for _, need in ipairs(option.needs) do
      local resource = need.id .. '\n'
      table.insert(found.all, resource)
      found.of[need.id], found.of[wait_sets.of_limit(need.id, true)] = resource, resource
      found.periods[resource] = need.kind.period and need.kind.period(need.value)
    end
  end
  plan.resources = found
  return found
end

local function short_in(wait_set, own)
  return own.of[wait_set] or (string.find(wait_set, '^host') or string.find(wait_set, '^group')) and use.HOSTS or nil
end

local function lead_of(account, most)
  local since_then = (account.is_out and 1 or -OTHER_WAITS) * (now - account.turned)
  return math.max(math.min(account.lead + since_then, most), -most)
end

-- For a line that is in its wait set.
function scarcity.note(line)
  local own = resources_of(line)
  local short = short_in(line.wait_set, own)
  local noted = short == use.HOSTS and line.wait_set .. '\n' or short
  if noted and (use.of(noted).waited or 0) < now - SECOND then use.add(noted, 0).waited = now end
  for resource, period in pairs(own.periods) do
    local account, is_out, most = use.of(resource), resource == short or nil, period + LATELY
    if not account.turned or account.is_out ~= is_out then
      account.lead = account.turned and lead_of(account, most) or is_out and period or -period
      account.is_out, account.turned = is_out, now
      use.add(resource, 0)
    end
  end
end

-- The resources whose use decides who goes first in a wait set. A rate or a budget that leads goes to whoever gets
-- past the other limits first, so it alone decides, if the `rival` spends it too. Where nothing in particular is
-- short, as under a pause or for a list of requests, all count.
function scarcity.resources(line, wait_set, rival)
  local own, leading, awaited = resources_of(line), {}, {}
  local short = short_in(wait_set, own)
  if not short then return own.all end
  for _, resource in ipairs(own.all) do
    local noted = resource == use.HOSTS and plans.wait_set(plans.of(line.shape), line).name .. '\n' or resource
    local account, period = use.of(noted), own.periods[resource]
    local is_spent = period and account.turned and (not rival or resources_of(rival).periods[resource])
    if is_spent and lead_of(account, period + LATELY) > 0 then leading[#leading + 1] = resource end
    local is_awaited = resource == short or (account.waited or 0) > now - LATELY - (period or 0)
    if is_awaited then awaited[#awaited + 1] = resource end
  end
  return leading[1] and leading or awaited
end
