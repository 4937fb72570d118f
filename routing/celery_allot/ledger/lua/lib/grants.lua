-- Looks at the head of one line: grants it, ends it, or parks the line where it is blocked.

-- Returns the label in the way, its amount, and whether waiting for releases cannot help.
local function cap_in_the_way(line, plan)
  for label, starts in pairs(plan.starts) do
    if not rates.allows(label, labels.spec(label).rate, starts) then
      return label, plan.totals[label] or 0, true
    end
  end
  local short
  for label, amount in pairs(plan.totals) do
    local spec = labels.spec(label)
    if not spec or (spec.total and amount > spec.total) then return label, amount, true end
    if amount > labels.free(label, line.order, plan.passes) then
      -- Staying in the room it is in saves a move.
      if not short or line.room == rooms.of_cap(label, plan.passes) then short = label end
    end
  end
  return short, plan.totals[short], false
end

local function grant(line, plan, spots)
  local task, order = tasks.get(line.head), line.order
  lines.remove(task, true)
  if plan.shape.kind == 'task' then
    leases.open(task, plan.parts[1], spots[1], order)
    return
  end
  if plan.shape.kind == 'reservation' then reservations.split(task, plan) end
  task.state, task.granted, task.peers, task.live = 'held', now, {}, #task.members
  for i, sub in ipairs(task.members) do
    local member = tasks.get(sub)
    member.ready = task.ready
    leases.open(member, plan.parts[i], spots[i], order)
    local worker = member.worker and workers.get(member.worker)
    task.peers[i] = { member.host, worker and worker.address or '' }
  end
  tasks.save(task)
end

local function may_help(plan, order, host)
  if plan.lenders then return true end
  local spot = placement.spot(host, plan, order, 'hold')
  for _, part in ipairs(plan.parts) do
    if placement.fits(part, spot) then return true end
  end
  return false
end

-- `host` is the one host that has changed, when the line is reached through its room.
-- Returns 'moved' when the head or the room has changed. Otherwise the line stays, and the result
-- is a function from order to the size that would fit, if a smaller line of the room may fit.
function grants.examine(line, host)
  local plan = placement.plan(line.shape)
  local doom = placement.doom(plan)
  if doom then
    tasks.cancel(tasks.get(line.head), doom)
    if lines.get(line.id) then wakes.line(line) end
    return 'moved'
  end
  local was_in, near = line.room, host or workers.caller_host()

  local label, amount, stuck = cap_in_the_way(line, plan)
  if label then
    if not stuck then holds.consider(line, plan, near) elseif line.hold then holds.drop(line) end
    rooms.enter(line, rooms.of_cap(label, plan.passes), amount)
    if line.room ~= was_in then return 'moved' end
    local spec = labels.spec(label)
    if not spec or (spec.rate and not rates.allows(label, spec.rate, 1)) then return nil end
    return function(order) return labels.free(label, order, plan.passes) end
  end

  local room, size, indexes, sized = placement.room(plan, line)
  local spots, unseen, too_big
  if host and room == was_in and plan.simple then
    local spot = placement.spot(host, plan, line.order, 'now')
    local fits
    fits, too_big = placement.fits(plan.parts[1], spot, sized)
    spots = fits and { spot }
  elseif host and room == was_in and not line.hold and not may_help(plan, line.order, host) then
    return nil
  elseif room ~= was_in and plan.simple and not line.hold and rooms.proves_full(room, line, size) then
    rooms.enter(line, room, size, indexes)
    return 'moved'
  else
    spots, unseen = placement.find(plan, line.order, 'now', near)
  end
  if spots then
    grant(line, plan, spots)
    -- Reached through its room, the line's next head is looked at as part of that room.
    if lines.get(line.id) and not (host and room == was_in) then wakes.line(line) end
    return 'moved'
  end
  if was_in then holds.consider(line, plan, near) end
  rooms.enter(line, room, size, indexes)
  if unseen and room ~= was_in then wakes.sweep(room) end
  if room ~= was_in then return 'moved' end
  return too_big and function(order)
    return accounts.free(placement.spot(host, plan, order, 'now').account, sized)
  end or nil
end
