-- After a restart or a failover, the ledger may be missing leases that are still in use. Nothing
-- is granted until every known worker has reported what it holds, or a lease period is over.
-- Known are those in the ledger, and as many as the newest roster that any reporter remembers.

-- Long enough for a worker that can reach Redis to notice and report, known or not.
local SETTLE = 1.5 * SECOND

function recovery.begin(period)
  period = math.max(period or 0, meta.period or 0)
  meta.epoch, meta.doubt = math.max(meta.epoch + 1, now), now
  meta.recovery = { deadline = now + period, settled = now + SETTLE, expected = 0, roster = 0, reported = 0 }
  workers.give_grace(period)
  wakes.recall()
  call('DEL', prefix .. 'unreported')
  -- A dead one leaves the set once its leases are freed.
  store.in_parts('SADD', prefix .. 'unreported', call('HKEYS', prefix .. 'workers'))
  timers.set('recovery', '', math.min(meta.recovery.settled, meta.recovery.deadline))
end

function recovery.check()
  local state = meta.recovery
  if not state then return end
  local complete = state.reported >= state.expected and call('EXISTS', prefix .. 'unreported') == 0
  if now >= state.deadline or (now >= state.settled and complete) then
    meta.recovery = nil
    timers.clear('recovery', '')
    call('DEL', prefix .. 'unreported')
  else
    timers.set('recovery', '', now < state.settled and math.min(state.settled, state.deadline) or state.deadline)
  end
end

timers.on('recovery', recovery.check)

function recovery.heard_from(id)
  if not meta.recovery then return end
  call('SREM', prefix .. 'unreported', id)
  recovery.check()
end

-- Removes what an older state of the ledger says about a task, without an outcome.
local function detach(task)
  if task.state == 'member' then
    gangs.fail(tasks.get(task.gang), { why = 'forgotten' }, task.uid)
  elseif task.state == 'forming' then
    task.state = nil
    gangs.fail_forming(task.forming, { why = 'forgotten' })
  elseif leases.is_open(task) then
    if task.batch then batches.finish(task, 'unstarted') end
    leases.close(task, true)
    if task.gang then gangs.leave(task, { why = 'forgotten' }) end
  else
    states.withdraw(task)
  end
end

-- Applies a release that the ledger had confirmed and may since have lost.
function recovery.replay(uid, token, outcome)
  local task = tasks.get(uid)
  if not task or (task.token or 0) > token then return end
  if task.token ~= token or task.state == 'granted' then parties.disband(task) end
  local leader = task.leader and tasks.get(task.leader)
  if leader and leader.token == token then
    batches.let_off(task, leader, outcome)
  elseif task.token == token then
    if task.state == 'granted' then task.claimed, task.deliveries = now, (task.deliveries or 0) + 1 end
    if leases.is_open(task) then states.release(task, outcome) end
  elseif tasks.FINAL[outcome] then
    task.claimed = task.claimed or now
    history.add(task, outcome)
    detach(task)
    if outcome == 'failure' then failures.keep(task, outcome) end
    states.delete(task, outcome)
  end
end

-- Charges to its host and the cluster what a lease had borrowed.
function recovery.forget_lender(task)
  if task.borrowed and task.borrowed[SLOTS] then task.needs[SLOTS] = nil end
  task.lender, task.borrowed = nil, nil
end

-- What the ledger says of the other calls of a batch is older than its lease.
local function take_along(leader, task)
  if not task or (task.token or 0) > leader.token then return end
  detach(task)
  task.state, task.leader, task.ready, task.ending = 'batched', leader.uid, task.ready or now, nil
  task.token, task.claimed = leader.token, nil
  tasks.save(task)
end

-- Puts back a lease that a worker holds. Returns false if the task has moved on without it.
function recovery.restore(task, message)
  local current = tasks.get(task.uid)
  if current and (current.token or 0) >= task.token then
    if current.token > task.token or not leases.is_open(current) then return false end
    if current.state == 'granted' then
      parties.disband(current)
      call('LREM', prefix .. 'queue:' .. current.worker, 1, current.uid)
      current.state, current.claimed, current.deliveries = 'running', task.claimed, task.deliveries
      tasks.save(current)
    end
    return true
  end
  if current then detach(current) elseif tasks.was_made(task.uid) then return false end
  if current then
    limits.tell('forget', current)
    parties.disband(current)
  end
  task.party, task.slot, task.use, task.notice = current and current.party, nil, nil, nil
  meta.token = math.max(meta.token, task.token)
  -- Its place and its lender belong to a state that is gone. But an ordered task has had its turn, so it
  -- comes before all that the ledger knows, at a place below 0.
  task.seq = current and current.seq or task.ordered and -tasks.next_seq() or tasks.next_seq()
  recovery.forget_lender(task)
  tasks.create(task, message)
  if task.expires then timers.set('expiry', task.uid, task.expires) end
  leases.charge(task)
  limits.tell('restore', task)
  if task.debounce then duplicates.list(task) end
  for _, uid in ipairs(task.batch or NONE) do take_along(task, tasks.get(uid)) end
  leases.spend(task, 'take')
  if task.gang then
    task.gang = nil
    states.cancel(task, { why = 'forgotten' })
  end
  return true
end
