-- A batch is one lease for several calls of a line. The first holds it, and lists the others in `batch`. Those
-- are `batched`, and name it as their `leader`. An entry (store/lines.lua) is taken along without decoding.
--
-- When a batch crashes, all its calls go back to their places with half its size as their `batch_most`, until
-- the one that is to blame runs alone.

local CRASHES = { died = true, oom = true, timeout = true }

local function wait_set_of(line)
  return 'batch:' .. line.id
end

function batches.is_filling(line)
  return line.wait_set == wait_set_of(line)
end

-- Returns whether the line now waits for more calls.
function batches.parks(line)
  local bundle = line.shape.bundles[1]
  local head = call('ZCARD', lines.key(line.id)) < bundle.batch and tasks.get(line.head)
  local due = head and not (head.batch_most or head.moves) and head.ready and head.ready + bundle.batch_wait
  if not due or due <= now then return false end
  if line.hold then holds.drop(line) end
  wait_sets.enter(line, wait_set_of(line), 0)
  inbox.close_for(line)
  timers.set('batch', line.id, due)
  return true
end

timers.on('batch', function(id)
  local line = lines.get(id)
  if line then wakes.line(line) end
end)

-- The calls behind the head that may join it: each is { uid, at }, and has its `task` or is `raw`.
local function candidates(line, most)
  local uids, found = most > 1 and call('ZRANGE', lines.key(line.id), '1', store.digits(most - 1)) or NONE, {}
  for i, raw in ipairs(uids[1] and call('HMGET', prefix .. 'tasks', unpack(uids)) or NONE) do
    local uid, at = uids[i], select(2, lines.stamp(raw))
    local task = not (at and tasks.let_go(uid)) and (tasks.get(uid) or NONE)
    most = math.min(most, task and task.batch_most or most)
    if i >= most or task and task.state ~= 'waiting' then break end
    found[i] = { uid = uid, task = task, raw = raw, at = task and task.ready or at or now }
  end
  return found
end

local function needs_of(other, line, plan)
  if not line.varies then return plan.parts[1].bundle.needs end
  other.shape = other.shape or unpack_one(other.task.shape)
  return ((plan.number or 1) > 1 and other.shape.alternatives[plan.number - 1] or other.shape.bundles[1]).needs
end

-- For the head and `count` others: the most that any asks of each label, and in `sums` what they all do.
local function widened(line, plan, others, count)
  local bundle = records.with(plan.parts[1].bundle, 'sums', {})
  bundle.needs = {}
  for label, amount in pairs(plan.parts[1].bundle.needs) do
    local most, sum = amount, amount
    for i = 1, count do
      local asked = needs_of(others[i], line, plan)[label] or 0
      most, sum = math.max(most, asked), sum + asked
    end
    bundle.needs[label], bundle.sums[label] = most, sum
  end
  local wide = plans.make(records.with(plan.shape, 'bundles', { bundle }))
  wide.number = plan.number
  return wide
end

local function take_along(line, head, others, count)
  local layer, written = pack({ state = 'batched', leader = head.uid }), {}
  head.batch, head.batch_waited = {}, 0
  for i = 1, count do
    local other = others[i]
    head.batch[i], head.batch_waited = other.uid, head.batch_waited + now - other.at
    history.count_wait(other.at)
    if other.task then
      other.task.state, other.task.leader = 'batched', head.uid
      tasks.save(other.task)
    else
      written[#written + 1], written[#written + 2] = other.uid, other.raw .. layer
    end
  end
  store.in_parts('HSET', prefix .. 'tasks', written)
  call('ZREM', lines.key(line.id), unpack(head.batch))
  lines.count(line, -count)
end

-- For a head whose plan fits on `targets`: takes as many calls along as fit, and returns both for them all.
function batches.fill(line, head, plan, targets)
  local others = candidates(line, math.min(plan.parts[1].bundle.batch, head.batch_most or math.huge))
  local fitting, too_many, count, best = 0, #others + 1, #others, plan
  while count > fitting do
    local wide = widened(line, plan, others, count)
    local found = not grants.limit_in_the_way(line, wide, true)
      and (line.varies and search.find(wide, line.order, 'now', targets[1].host, line) or not line.varies and targets)
    if found then fitting, best, targets = count, wide, found else too_many = count end
    count = math.floor((fitting + too_many) / 2)
  end
  if fitting > 0 then take_along(line, head, others, fitting) end
  return best, targets
end

local function others_of(leader)
  local found = {}
  for _, uid in ipairs(leader.batch) do
    local task = tasks.get(uid)
    found[#found + 1] = task and task.state == 'batched' and task.leader == leader.uid and task or nil
  end
  return found
end

function batches.let_off(task, leader, outcome, report)
  task.leader, task.token, task.host, task.suspect = nil, leader.token, leader.host, leader.suspect or task.suspect
  task.waited_for = leader.waited_for
  if outcome ~= 'unstarted' then task.claimed, task.deliveries = leader.claimed, (task.deliveries or 0) + 1 end
  states.conclude(task, leader, outcome, report)
end

-- Takes in what its task's process says of the other calls. See BatchEnd.
local function settle(leader, told)
  local waited, count = leader.batch_waited, #leader.batch
  for _, entry in ipairs(told.others or NONE) do
    local task = tasks.get(entry.uid)
    if task and task.leader == leader.uid then
      task.batch_most, waited = entry.is_apart and 1 or task.batch_most, waited - leader.granted + task.ready
      batches.let_off(task, leader, entry.outcome, entry.report)
    end
  end
  local uids = told.uids or NONE
  if leader.granted < (meta.doubt or 0) then
    -- Some may have gone their own way while the ledger did not know of the batch.
    for _, uid in ipairs(uids) do
      local task = tasks.get(uid)
      if task and task.leader == leader.uid then batches.let_off(task, leader, 'success') end
    end
    uids = NONE
  end
  for i = 1, #uids do tasks.let_go(uids[i]) end
  if uids[1] then
    tasks.bury(uids, #uids)
    tasks.unlist(uids, told.ids)
    call('HDEL', prefix .. 'tasks', unpack(uids))
  end
  if #uids + #(told.others or NONE) == count then leader.batch = {} end
  leader.batch_done, leader.batch_waited = #uids, waited
end

-- For a leader whose lease is about to end. Returns what becomes of it.
function batches.finish(leader, outcome, report)
  local told = (report or NONE).companions
  if told then
    report.companions = nil
    settle(leader, told)
  end
  local others = others_of(leader)
  -- They may have stored their results, and that is looked up for a call with `batch_most`.
  local is_moved = (leader.stop or NONE).why == 'moved'
  for _, task in ipairs(not told and (tasks.FINAL[outcome] or leader.stop) and others or NONE) do
    task.batch_most = task.batch_most or #others + 1
  end
  local is_halved = CRASHES[outcome] and others[1] and not leader.stop
  if is_moved then
    leader.batch_most = leader.batch_most or not told and #others + 1 or nil
    leader.stop, outcome = nil, (outcome == 'stopped' or CRASHES[outcome]) and 'moved' or outcome
  end
  leader.batch_most = is_halved and math.ceil((#others + 1) / 2) or leader.batch_most
  for _, task in ipairs(others) do
    task.batch_most = is_halved and leader.batch_most or task.batch_most
    local shares_it = outcome == 'lost' or outcome == 'moved' and report and (report.countdown or report.throttled)
    batches.let_off(task, leader, shares_it and outcome or 'unstarted', shares_it and report or nil)
  end
  leader.batch = nil
  if not is_halved then return outcome end
  if report then report.error = string.format('its batch of %d ended as %s, and was halved', #others + 1, outcome) end
  return 'moved'
end

-- Its process leaves it out if it can. With a signal the batch is stopped, and the others go back in line.
function batches.cancel(task, ending)
  local leader = tasks.get(task.leader)
  task.stop = ending
  tasks.save(task)
  if not leader or leader.stop or not ending.signal then return end
  if leader.state == 'granted' then return states.release(leader, 'unstarted') end
  leader.stop = { why = 'moved', signal = ending.signal }
  tasks.save(leader)
  workers.tell(leader)
end

-- Whether its leader still lists a batched call.
function batches.has(task)
  for _, uid in ipairs((tasks.get(task.leader) or NONE).batch or NONE) do
    if uid == task.uid then return true end
  end
end
