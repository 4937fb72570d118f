-- A task with a list of requests takes the first that fits now. Each request has a plan, an option.
--
-- Its line waits like any other for a limit that all options share. Otherwise it waits with the
-- lines that have the same options apart from those, where a release on any host wakes it, and so does
-- a change in a limit that only some options have. It holds back for one option at most, and moves on to
-- the next if that stalls.

local function plan_for(shape, bundle)
  return plans.make({
    kind = 'task', bundles = { bundle }, within = shape.within, parent = shape.parent, priority = shape.priority,
    is_awaited = shape.is_awaited,
  })
end

-- Those that a lender could never satisfy are left out.
function alternatives.options(shape)
  local options = {}
  for number, bundle in ipairs({ shape.bundles[1], unpack(shape.alternatives) }) do
    local option = plan_for(shape, bundle)
    option.number = number
    options[#options + 1] = (not option.lenders or reservations.covers(option)) and option or nil
  end
  return options
end

-- A plan for each request of a shape, whether it has a list of them or one.
function alternatives.plans_of(shape)
  return shape.alternatives and alternatives.options(shape) or { plans.of(shape) }
end

-- The same for a call of a line whose amounts vary. Few calls ask for the same, so its plans are not remembered.
function alternatives.plans_of_call(task)
  local shape = store.constant(task.shape, true)
  return shape.alternatives and alternatives.options(shape) or { plans.make(shape) }
end

local function prepare(line, plan)
  local options, shared = alternatives.options(plan.shape), {}
  for label, amount in pairs(plan.parts[1].bundle.needs) do
    shared[label] = amount
    for _, bundle in ipairs(plan.shape.alternatives) do
      if bundle.needs[label] ~= amount then shared[label] = nil end
    end
  end
  local key, indexes, seen = {}, { 'any' }, {}
  for _, option in ipairs(options) do
    local bundle, where = option.parts[1].bundle, plans.wait_set(option, line)
    key[#key + 1] = { where.name, where.size }
    for _, label in ipairs(bundle.labels or NONE) do
      key[#key + 1] = not shared[label] and { label, bundle.needs[label] } or nil
      indexes[#indexes + 1] = not (shared[label] or seen[label]) and '@@' .. label or nil
      seen[label] = true
    end
  end
  return {
    options = options, shared = plan_for(plan.shape, { needs = shared }),
    wait_set = 'either:' .. store.digest(pack(key)), indexes = indexes,
  }
end

local function may_help(options, order, host)
  for _, option in ipairs(options) do
    if option.lenders or placement.suits(host, option, order, 'hold') then return true end
  end
end

local function next_to_hold(line, open, at, near)
  for step = 1, holds.has_stalled(line.hold) and #open - 1 or 0 do
    local each = open[(at + step - 1) % #open + 1]
    if each.targets or holds.has_a_place(line, each.option, near) then return each end
  end
end

-- `open` lists the options that waiting can help: { option, targets }, with targets if only a limit is short.
local function hold_back(line, open, near, is_new)
  local own, other
  for at, each in ipairs(open) do
    if line.hold and line.hold.option == each.option.number then
      own, other = each, next_to_hold(line, open, at, near)
    end
  end
  local moves = other and line.hold.moves + 1
  if line.hold and (other or not own) then holds.drop(line) end
  own = other or own
  -- `open` no longer holds once the line has passed its turn on.
  local order = line.order
  for _, each in ipairs({ own or false, unpack(open) }) do
    if each and line.order == order and (each == own or not line.hold) then
      if each.targets then
        holds.take_limits(line, each.option, each.targets)
      else
        if line.hold and line.hold.ready then holds.drop_limits(line) end
        if not is_new then holds.take_hosts(line, each.option, near) end
      end
      if line.hold then
        line.hold.option, line.hold.moves = each.option.number, moves or line.hold.moves
        return lines.save(line)
      end
    end
  end
end

-- As grants.examine. `is_woken` says that the line was reached through its wait set.
function alternatives.examine(line, plan, host, is_woken)
  plan.choice = plan.choice or prepare(line, plan)
  local choice, was_in, near = plan.choice, line.wait_set, host or workers.caller_host()
  local limit, amount, free = grants.limit_in_the_way(line, choice.shared)
  local stays = not limit and was_in == choice.wait_set
  if stays and host and not line.hold and not may_help(choice.options, line.order, host) then return nil end

  local open, ready, unseen = {}, {}, false
  for _, option in ipairs(choice.options) do
    local is_limited, _, _, in_time = grants.limit_in_the_way(line, option)
    if not is_limited or (in_time and holds.is_overtaken(line, option)) then
      local targets, is_cut = search.find(option, line.order, 'now', near, line)
      if targets and not is_limited then
        if warmth.parks(line, option) then return line.wait_set ~= was_in and 'moved' or nil end
        grants.make(line, option, targets)
        if lines.get(line.id) and not (stays and is_woken) then wakes.line(line) end
        return 'moved'
      end
      open[#open + 1], unseen = { option = option, targets = targets }, unseen or is_cut
      ready[#ready + 1] = targets and open[#open]
    end
  end
  hold_back(line, limit and ready[1] and ready or open, near, not was_in)
  -- As for any line, hosts come first: it waits for a shared limit that it could hold back only once one is ready.
  if limit and (ready[1] or not open[1]) then
    wait_sets.enter(line, limit, amount)
    return limit ~= was_in and 'moved' or free
  end
  wait_sets.enter(line, choice.wait_set, 0, choice.indexes)
  if unseen and (was_in ~= choice.wait_set or (is_woken and not host)) then wakes.sweep(choice.wait_set) end
  return was_in ~= choice.wait_set and 'moved' or nil
end
