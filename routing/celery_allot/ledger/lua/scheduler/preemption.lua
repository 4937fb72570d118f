-- A line that cannot start gives notice to preemptible leases, for as many of its calls as their end lets start.
-- It then has `victims`, holds back all the room that it counts on, and waits by itself. It works that out anew
-- at each look, so a notice is withdrawn once it is in vain. Once its own have gone, it keeps its room for as
-- long as it `awaits` those of an older line.

local CALLS, NEW_CALLS = 64, 8
local TICK = SECOND / 2

-- Counts a preemptible lease, on its host and over all.
function preemption.count(task, sign)
  local host = hosts.get(task.host)
  local listed = host.preemptible or {}
  listed[task.uid] = sign > 0 or nil
  host.preemptible = next(listed) and listed
  hosts.save(host)
  if not host.preemptible then
    call('ZREM', prefix .. 'preemptible', host.name)
  elseif sign > 0 then
    call('ZADD', prefix .. 'preemptible', 'GT', store.digits(task.token), host.name)
  end
  local sum = (meta.preemptible or 0) + sign
  meta.preemptible = sum > 0 and sum or nil
  local line = (task.notice or NONE).line and lines.get(task.notice.line)
  if sign > 0 or not (line and line.victims) then return end
  line.victims[task.uid] = nil
  lines.save(line)
  wakes.line(line)
end

-- For a lease that has stopped borrowing. Its host may be full, so a wake for that would look at no line.
function preemption.expose(task)
  task.is_preemptible = true
  preemption.count(task, 1)
  for _, index in ipairs({ SLOTS, '@' .. task.host, 'any' }) do wakes.add('index', index) end
end

local function options_of(line, task)
  return line.varies and alternatives.plans_of_call(task) or alternatives.plans_of(line.shape)
end

local function is_stopped(line, plan)
  for _, gate in ipairs(plan.gates) do
    if gate.kind.stops and gate.kind.stops(gate.label, gate.value, line) then return true end
  end
  return plan.undeclared or plans.dead_end(plan)
end

-- Returns whether it has stopped early, with more calls to make room for; and whether its head has a place.
local function place_calls(trial, line)
  local new = 0
  for rank, uid in ipairs(call('ZRANGE', lines.key(line.id), 0, CALLS - 1)) do
    local task, before, placed = tasks.get(uid), #trial.victims, nil
    for _, plan in ipairs(task and options_of(line, task) or NONE) do
      placed = placed or not is_stopped(line, plan) and victims.place(trial, plan) and plan
    end
    if not placed or placed.is_per_call or placed.parts[1].bundle.batch then return false, placed or rank > 1 end
    new = new + (#trial.victims > before and 1 or 0)
    if new == NEW_CALLS then return true, true end
  end
  return false, true
end

local function set_victims(line, needed, awaits)
  for uid in pairs(line.victims or NONE) do
    local lease = not needed[uid] and tasks.get(uid)
    if lease and lease.notice then notices.withdraw(lease) end
  end
  line.victims, line.awaits = (next(needed) or awaits) and {} or nil, awaits or nil
  for uid, lease in pairs(needed) do
    line.victims[uid] = true
    notices.give(lease, 'preempted', line.id)
  end
  lines.save(line)
end

local function may_preempt(line)
  return line.victims or meta.preemptible and not plans.is_preemptible(line.shape)
    and not (line.shape.within and plans.of(line.shape).lenders)
end

function preemption.look_soon(line)
  if may_preempt(line) then timers.set_by('preempt', line.id, now + TICK) end
end

timers.on('preempt', function(id)
  local line = lines.get(id)
  if line then wakes.line(line) end
end)

-- For a line whose head can make no room, which must not hide a smaller call that could.
local function sets_head_apart(line)
  local trial = victims.trial(line, line.skipped or 0)
  for _, plan in ipairs(alternatives.plans_of(line.shape)) do
    if not is_stopped(line, plan) and victims.place(trial, plan) and trial.victims[1] then
      varying.pass_head(line)
      return true
    end
  end
end

-- For a line that cannot start. Returns whether it now waits for victims, or has another head.
function preemption.review(line)
  if not may_preempt(line) then return false end
  local had_victims = line.victims
  if had_victims or now >= (line.searched or 0) + TICK then
    local trial = victims.trial(line, line.skipped or 0)
    local has_more, is_placed = place_calls(trial, line)
    local needed = victims.needed(trial)
    set_victims(line, needed, had_victims and not next(needed) and victims.awaited(trial))
    if line.victims then
      line.searched = nil
      holds.take_for_victims(line, trial)
      wait_sets.enter(line, 'preempting:' .. line.id, 0)
      timers.set_by('preempt', line.id, has_more and now or now + TICK)
      return true
    end
    if line.varies and not (had_victims or is_placed) and sets_head_apart(line) then return true end
    line.searched, line.skipped = not had_victims and now or nil, trial.next_page
  end
  if had_victims then
    if line.hold then holds.drop(line) end
    wait_sets.leave(line)
    wakes.line(line)
  elseif line.skipped or wait_sets.first(line.wait_set) == line.id then
    -- Not every change that would let it preempt wakes it.
    timers.set_by('preempt', line.id, now + 2 * TICK)
  end
  return false
end

-- As grants.examine, for a line that has victims.
function preemption.examine(line)
  local task = waiting.head(line)
  for _, plan in ipairs(task and options_of(line, task) or NONE) do
    local targets = not plans.dead_end(plan) and not grants.limit_in_the_way(line, plan)
      and search.find(plan, line.order, 'now', workers.caller_host(), line)
    if targets then return grants.make(line, plan, targets) end
  end
  if task then preemption.review(line) end
end

-- For a line that has become empty. The next of its wait set may not have had a look.
function preemption.leave(line, wait_set)
  if line.victims then set_victims(line, NONE) end
  local next_id = meta.preemptible and wait_set and wait_sets.first(wait_set)
  if next_id then preemption.look_soon(lines.get(next_id)) end
end
