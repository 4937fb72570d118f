-- What a worker says of its leases and endings in a sync. Each names its token, so a repeat changes nothing.
-- `worker` is its id.

local function leased(worker, entry)
  local task = tasks.get(entry.uid)
  if task and task.token == entry.token and task.worker == worker then return task end
  local is_listed = not (task and task.needs) and call('SISMEMBER', workers.held_by(worker), entry.uid) == 1
  assert(not is_listed, 'a lease has lost its record')
end

local function ended(entry)
  local task = tasks.get(entry.uid)
  if not (task and task.state == 'ending' and (task.token or 0) == entry.token) then return nil end
  outbox.remove(task)
  return task
end

local function amend(worker, entries)
  local unfenced = {}
  for _, entry in ipairs(entries) do
    local task = leased(worker, entry)
    if task then amendments.make(task, entry) end
    if task and not task.fence then unfenced[#unfenced + 1] = task.token end
  end
  return unfenced
end

local function describe(task, entry)
  task.activity = {
    phase = entry.phase, state = entry.state, blocked_beside = entry.blocked_beside,
    lacks_process = entry.lacks_process,
  }
  tasks.save(task)
end

-- Of tasks that still run. Returns the tokens of the amended leases on which no cap depends.
function progress.hear(worker, sync)
  for _, began in ipairs(sync.began or NONE) do leases.spend(began, 'begin') end
  local unfenced = sync.amendments and amend(worker, sync.amendments)
  for _, entry in ipairs(sync.noticed or NONE) do
    local task = leased(worker, entry)
    if task then notices.give(task, entry.why) end
  end
  for _, entry in ipairs(sync.activities or NONE) do
    local task = leased(worker, entry)
    if task then describe(task, entry) end
  end
  return unfenced
end

function progress.release(worker, entry)
  local task = leased(worker, entry)
  if not task then return end
  -- A death in company is held against nobody, until one of the suspects also dies alone.
  if entry.died_with then task.suspect, task.excused = true, entry.died_with > 1 and (task.excused or 0) + 1 or nil end
  states.release(task, entry.outcome, entry.report, entry.redefined)
end

local function settle(entry)
  local task = ended(entry)
  if not task then return end
  if entry.error then failures.keep(task, task.ending.why, entry.error) end
  task.ending, task.takings = nil, nil
  if entry.again then states.requeue(task) else states.delete(task) end
end

local function hand_back(entry)
  local task = ended(entry)
  if not task then return end
  outbox.add(task)
  task.takings = task.takings and task.takings - 1
  tasks.save(task)
end

function progress.hear_of_endings(sync)
  for _, entry in ipairs(sync.settled or NONE) do settle(entry) end
  for _, entry in ipairs(sync.returned or NONE) do hand_back(entry) end
end
