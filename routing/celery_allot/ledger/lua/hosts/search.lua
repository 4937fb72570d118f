-- Finds hosts for a plan. Returns a target for each part, or nil; then whether hosts were left unseen,
-- and whether they have to be gone through even if they were when the line began to wait.

local COMPARED, SCANNED = 4, 32

local looked
on_each_call(function() looked = 0 end)

-- For a step that goes through many hosts or calls.
function search.count_looks(count)
  looked = looked + count
end

-- What those have cost this script, in the scheduler's steps.
function search.effort()
  return looked / 16
end

local function names_for(part, limit, mode)
  local bundle = part.bundle
  if bundle.on_host and not bundle.pattern then return { bundle.on_host }, 1 end
  return hosts.candidates(part.own, limit, mode == 'hold')
end

-- The least loaded of the first few hosts that fit. `near` wins a tie: its worker is the caller,
-- and takes the task in the same round trip.
local function find_one(plan, order, mode, near, hold)
  local part, best = plan.parts[1], nil
  -- A search of a large fleet may not come across the hosts of its hold-back again.
  for _, name in ipairs(hold and { hold.hosts[1] or hold.ready, hold.ready } or NONE) do
    local target = hosts.get(name) and placement.target(hosts.get(name), plan, order, mode)
    if target and placement.fits(part, target) then return { target } end
  end
  if near then
    local target = placement.target(near, plan, order, mode)
    if placement.fits(part, target) then
      if mode == 'hold' or not near.used[SLOTS] or meta.workers == 1 then return { target } end
      best = target
    end
  end
  local limit = mode == 'hold' and 2 * COMPARED or SCANNED
  local names, count = names_for(part, limit, mode)
  local best_load = best and hosts.load(near) - hosts.load(near) % (hosts.FULL / 1000)
  for i = 1, #names do
    if best and i > COMPARED then break end
    local host = hosts.get(names[i])
    local load = host and hosts.load(host)
    if host and (not best or load < best_load) then
      local target = placement.target(host, plan, order, mode)
      if placement.fits(part, target) then best, best_load = target, load end
    end
  end
  if best then return { best } end
  return nil, count > limit
end

local function find_many(plan, order, mode, near, line)
  local targets, seen, asked, is_cut = {}, {}, {}, false
  local list, limit = shortlists.get(line, mode), #plan.parts + SCANNED
  local function add(names, part)
    for _, name in ipairs(names) do
      local host = not seen[name] and hosts.get(name)
      seen[name] = true
      if host and (mode ~= 'hold' or usage.may_hold(host.hold, order)) then
        local target = placement.target(host, plan, order, mode)
        -- A hold-back prefers hosts that have room already.
        local is_busy = mode == 'hold' and not placement.fits(part, placement.target(host, plan, order, 'now'))
        targets[#targets + 1], target.rank = target, hosts.load(host) + (is_busy and 2 * hosts.FULL or 0)
      end
    end
  end
  for _, part in ipairs(plan.parts) do
    if not asked[part.bundle.key] then
      asked[part.bundle.key] = true
      local names, count = names_for(part, limit, mode)
      if count == 0 and not list then return nil end
      is_cut = is_cut or count > limit
      add(names, part)
    end
  end
  if is_cut then
    add({ near and near.name }, plan.parts[1])
    add(line.hold and line.hold.hosts or NONE, plan.parts[1])
    for _, each in pairs(line.shortlists or NONE) do add(each.hosts, plan.parts[1]) end
  end
  table.sort(targets, function(a, b)
    if a.rank ~= b.rank then return a.rank < b.rank end
    return a.host.name < b.host.name
  end)
  search.count_looks(#targets)
  list = (is_cut or list) and shortlists.update(line, plan, mode, targets, not is_cut)
  local chosen = strategies.arrange(plan.shape.strategy, plan.parts, targets)
  if chosen or not list then return chosen end
  local is_incomplete = not list.is_complete
  list.has_failed, list.is_complete = true, true
  return nil, is_cut, is_incomplete
end

local function find_lent(plan, order, mode, near)
  local targets, shared, part = {}, {}, plan.parts[1]
  local function add(host, lender)
    local target = placement.target(host, plan, order, mode, lender)
    shared[host.name] = shared[host.name] or target.account
    target.account = shared[host.name]
    targets[#targets + 1] = target
  end
  for _, lender in ipairs(plan.lenders) do add(hosts.get(lender.host), lender) end
  -- A host that is draining comes last.
  local open = {}
  for _, target in ipairs(targets) do open[#open + 1] = target.host.open and target or nil end
  local chosen = open[1] and #open < #targets and strategies.arrange(plan.shape.strategy, plan.parts, open)
    or strategies.arrange(plan.shape.strategy, plan.parts, targets)
  if chosen then return chosen end
  for _, other in ipairs(plan.parts) do
    if not other.roams then return nil end
  end
  -- Nothing that it borrows belongs to a host, so it may run away from its lender.
  local pools = targets
  local names, count = names_for(part, SCANNED + #plan.parts, mode)
  targets = {}
  for _, name in ipairs({ near and near.name or plan.lenders[1].host, unpack(names) }) do
    local host = hosts.get(name)
    for i = 1, host and #pools or 0 do
      add(host, pools[i].lender)
      targets[#targets].pool = pools[i].pool
    end
  end
  return strategies.arrange(plan.shape.strategy, plan.parts, targets, true), count > #names
end

-- A plan that borrows needs no `line`.
function search.find(plan, order, mode, near, line)
  if plan.is_hostless then return { { host = hosts.get(hosts.NOWHERE) } } end
  if plan.lenders then return find_lent(plan, order, mode, near) end
  if #plan.parts > 1 then return find_many(plan, order, mode, near, line) end
  return find_one(plan, order, mode, near, mode == 'now' and line.hold)
end
