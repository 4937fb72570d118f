-- Looks at the head of one line: grants it, ends it, or parks the line where it is blocked.

-- Returns the wait set of the limit in the line's way, the line's size there, and a function from order
-- to the size that fits. The last result says that waiting for releases can help.
function grants.limit_in_the_way(line, plan, is_survey)
  -- Until the first worker joins, all lines share one wait set, and so leave it oldest first.
  if not (labels.spec(SLOTS) or plan.is_hostless) then return 'undeclared:' .. SLOTS, 0 end
  for _, gate in ipairs(plan.gates) do
    local under = gate.kind.stops and gate.kind.stops(gate.label, gate.value, line, gate.is_borrowed)
    if under then return gate.kind.name .. ':' .. under, 0 end
  end
  if plan.undeclared then return 'undeclared:' .. plan.undeclared, 0 end
  local short, worst
  for _, need in ipairs(plan.needs) do
    if need.amount > usage.free(need, line.order, plan.is_exempt) then
      if need.kind.on_short and not is_survey and need.kind.on_short(need.label) then wakes.line(line) end
      -- Where it could hold back but for another limit, it would hide the later lines that can. Otherwise, staying in
      -- the wait set that it is in saves a move.
      local rank = (need.amount > need.whole and 4 or holds.is_overtaken_at(line, need) and 0 or 2)
        + (line.wait_set == wait_sets.of_limit(need.id, plan.is_exempt) and 1 or 0)
      if not short or rank > worst then short, worst = need, rank end
    end
  end
  if not short then return nil end
  local is_stuck = short.amount > short.whole
  -- Behind one that is above the limit, the oldest that is not must get its chance to hold back.
  local function free(order)
    return is_stuck and short.whole or usage.free(short, order, plan.is_exempt)
  end
  return wait_sets.of_limit(short.id, plan.is_exempt), short.amount, free, not is_stuck
end

-- In a line whose amounts vary, the head may ask for more than what has been found to fit.
local function fit_exactly(line, task, near)
  for _, plan in ipairs(alternatives.plans_of_call(task)) do
    local targets = not grants.limit_in_the_way(line, plan) and search.find(plan, line.order, 'now', near, line)
    if targets then return plan, targets end
  end
end

local function open_group(task, plan, targets, order)
  if plan.shape.kind == 'reservation' then reservations.split(task, plan) end
  task.state, task.granted, task.peers, task.live = 'held', now, {}, #task.members
  task.absent = plan.shape.kind == 'gang' and task.live or nil
  for i, uid in ipairs(task.members) do
    local member = assert(tasks.get(uid), 'a gang has lost a member')
    member.ready, member.waited_for = task.ready, task.waited_for
    leases.open(member, plan.parts[i], targets[i], order)
    if member.reservation and member.spends then task.unstarted = true end
    local worker = member.worker and workers.get(member.worker)
    task.peers[i] = { member.host, worker and worker.address or '' }
  end
  tasks.save(task)
end

-- For a line whose plan fits on `targets`. Its head or its order changes, one way or another.
-- `tenure` is given if it goes on in a warm process, out of turn.
function grants.make(line, plan, targets, tenure)
  local task = (tenure or not shares.give_way(line, plan, targets[1].host, true)) and waiting.head(line)
  if not task then return end
  if line.varies then
    plan, targets = fit_exactly(line, task, targets[1].host)
    if not plan then return varying.set_apart(task, line) end
  end
  if plan.parts[1].bundle.batch then plan, targets = batches.fill(line, task, plan, targets) end
  local order = line.order
  if line.keys then
    shares.begin(task, line, plan)
    waiting.note_pass(line, plan, targets[1].host.name)
  end
  waiting.remove(task, line)
  idle.note_grant(line)
  prepayments.take_over(plan)
  if plan.is_hostless then return permits.grant(task, plan, targets[1], order) end
  if plan.shape.kind ~= 'task' then return open_group(task, plan, targets, order) end
  task.option, task.tenure = plan.number, tenure
  if task.affinity then targets = affinity.prefer(task, plan, order, targets) end
  leases.open(task, plan.parts[1], targets[1], order)
  slots.consider(task, line, plan, targets[1].host)
end

local function examine(line, host, is_woken)
  local plan = plans.of(line.shape)
  local dead_end = plans.dead_end(plan)
  if dead_end then
    local head = waiting.head(line)
    if head then states.cancel(head, dead_end) end
    if lines.get(line.id) then wakes.line(line) end
    return 'moved'
  end
  if line.hold and line.hold.lent and line.hold.lent ~= lending.labels(plan) then holds.drop(line) end
  local was_in, near = line.wait_set, host or workers.caller_host()
  if plan.parts[1].bundle.batch_wait and batches.parks(line) then return line.wait_set ~= was_in and 'moved' or nil end
  if plan.shape.alternatives then return alternatives.examine(line, plan, host, is_woken) end

  local limit, amount, free, in_time = grants.limit_in_the_way(line, plan)
  local function wait_for_limit()
    wait_sets.enter(line, limit, amount)
    return limit ~= was_in and 'moved' or free
  end
  if limit and not (in_time and holds.is_overtaken(line, plan)) then
    if line.hold then holds.drop(line) end
    return wait_for_limit()
  end

  local where = plans.wait_set(plan, line)
  local wait_set, size, indexes, sized = where.name, where.size, where.indexes, where.sized
  local is_here = host and wait_set == was_in
  local targets, unseen, must_sweep, too_big
  if is_here and plan.simple then
    local target = placement.target(host, plan, line.order, 'now')
    local fits
    fits, too_big = placement.fits(plan.parts[1], target, sized)
    targets = fits and { target }
  elseif is_here and not (line.hold or plan.lenders or placement.suits(host, plan, line.order, 'hold')) then
    return nil
  elseif is_here and not shortlists.may_gain(line, plan, 'now', host) then
    targets = nil
  elseif wait_set ~= was_in and plan.simple and not line.hold and wait_sets.proves_full(wait_set, line, size) then
    wait_sets.enter(line, wait_set, size, indexes)
    return 'moved'
  else
    targets, unseen, must_sweep = search.find(plan, line.order, 'now', near, line)
  end
  if targets and limit then
    holds.take_limits(line, plan, targets)
    return wait_for_limit()
  end
  if targets then
    if warmth.parks(line, plan) then return line.wait_set ~= was_in and 'moved' or nil end
    grants.make(line, plan, targets)
    -- Reached through its wait set, the line's next head is looked at as part of that wait set.
    if lines.get(line.id) and not is_here then wakes.line(line) end
    return 'moved'
  end
  if line.hold and line.hold.ready then holds.drop_limits(line) end
  if was_in or limit then holds.take_hosts(line, plan, near) end
  wait_sets.enter(line, wait_set, size, indexes)
  if must_sweep or (unseen and wait_set ~= was_in) then wakes.sweep(wait_set) end
  if wait_set ~= was_in then return 'moved' end
  if not too_big then return nil end
  local quota = accounts.quota(host, sized)
  return function(order)
    local target = placement.target(host, plan, order, 'now')
    if host.hold then
      -- A hold-back on any other label stops later lines of every size.
      local fits, only_size = placement.fits(plan.parts[1], target, sized)
      if not (fits or only_size) then return 0 end
    end
    -- Behind one that is above the quota, the oldest that is not must get its chance to hold back.
    return size > quota and quota or accounts.free(target.account, sized)
  end
end

-- The line's hold-back, if a change of this host means nothing to it.
local function hold_elsewhere(line, host)
  local hold = host and line.hold
  return hold and not (hold.limits[1] or hold.lenders or usage.own_hold(host.hold, line.id)) and hold
end

-- `elsewhere` is what the above gave before the look.
local function needs_review(line, host, elsewhere)
  return line.hold and not (elsewhere and elsewhere == hold_elsewhere(line, host))
end

-- Returns what `grants.examine` does.
local function examine_and_review(line, host, is_woken, elsewhere)
  local order = line.order
  local result = examine(line, host, is_woken)
  if line.varies and needs_review(line, host, elsewhere) and varying.review_hold(line) then return 'moved' end
  if meta.preemptible and lines.get(line.id) then
    if line.order ~= order or not line.wait_set then
      preemption.look_soon(line)
    elseif preemption.review(line) then
      return 'moved'
    end
  end
  if needs_review(line, host, elsewhere) and line.hold.hosts[1] then backfill.review(line) end
  return line.order ~= order and 'moved' or result
end

-- `is_woken` says that the line is reached through its wait set, and `host` is then the one that has changed.
-- Returns 'moved' when the head, the order or the wait set has changed. Otherwise the line stays, and the result
-- is a function from order to the size that would fit, if a smaller line of the wait set may fit.
function grants.examine(line, host, is_woken)
  if waiting.catch_up(line) then
    if not is_woken then wakes.line(line) end
    return 'moved'
  end
  local result, elsewhere = 'moved', hold_elsewhere(line, host)
  if line.victims then preemption.examine(line) else result = examine_and_review(line, host, is_woken, elsewhere) end
  if needs_review(line, host, elsewhere) then senders.review(line) end
  return result
end
