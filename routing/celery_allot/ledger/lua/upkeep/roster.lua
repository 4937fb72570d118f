-- Workers joining and leaving. Those with the same tasks, queues and labels share one profile.

local get_profile, put_profile, drop_profile = workers.profile, workers.put_profile, workers.drop_profile

local REAP_STEP = 16
local DEAD_SECONDS = 86400

local function redeclare(added)
  local declarations = { added and get_profile(added).labels }
  for _, id in ipairs(call('HKEYS', prefix .. 'profiles')) do
    if get_profile(id) then declarations[#declarations + 1] = get_profile(id).labels end
  end
  labels.redeclare(declarations)
  meta.deploys = (meta.deploys or 0) + 1
end

-- Returns whether that was the profile's last worker.
local function drop_from_profile(id)
  local profile = get_profile(id)
  profile.workers = profile.workers - 1
  if profile.workers > 0 then
    put_profile(id, profile)
    return false
  end
  drop_profile(id)
  call('DEL', prefix .. 'knows:' .. id)
  return true
end

-- Adds a worker, or updates what one offers.
function roster.register(offer)
  -- A new record in place of a lost one would know of no lease.
  local is_sound = hosts.as_stored(offer.host) or not call('ZSCORE', prefix .. 'names', offer.host)
  assert(is_sound, 'a host has lost its record')
  local worker, host = workers.get(offer.id), hosts.add(offer.host)
  if not worker then
    assert(not host.workers[offer.id], 'a worker has lost its record')
    worker = { id = offer.id, host = offer.host, since = now, seq = 0 }
    meta.roster, meta.workers = meta.roster + 1, (meta.workers or 0) + 1
  end
  local listed = records.with(host.workers[offer.id], 'profile', offer.profile)
  local previous, changed = worker.profile, false
  local ends = offer.lifetime and now + offer.lifetime
  local is_as_before = listed.time_limit == offer.time_limit and math.abs((worker.ends or 0) - (ends or 0)) < SECOND
  local declared = workers.declare(offer)
  is_as_before = is_as_before and records.are_equal(workers.declared(worker), unpack_one(declared))
  worker.declared = declared
  for _, field in ipairs({ 'name', 'address', 'period', 'profile' }) do
    is_as_before = is_as_before and worker[field] == offer[field]
    worker[field] = offer[field]
  end
  meta.period, meta.history = math.max(meta.period or 0, offer.period), offer.history
  worker.ends = ends
  listed.ends, listed.time_limit, listed.has_time_limits = ends, offer.time_limit, offer.time_limits and true
  hosts.list(host, offer.id, listed)
  worker.armed, worker.offered = nil, nil
  workers.renew(worker)
  if previous ~= offer.profile then
    local profile = get_profile(offer.profile)
    if not profile then
      profile, changed = { workers = 0, labels = offer.labels, time_limits = offer.time_limits }, true
      store.in_parts('SADD', prefix .. 'knows:' .. offer.profile, offer.knows)
    end
    profile.workers = profile.workers + 1
    put_profile(offer.profile, profile)
    if previous and drop_from_profile(previous) then changed = true end
  end
  if changed then redeclare(offer.profile) end
  hosts.refresh(host, is_as_before)
  return worker
end

-- Notes that a worker is `closing`, has a `fault` that keeps it from starting a process, or has a `stall`.
-- With one of the first two it gets no new grants, and its syncs return those that it has not claimed.
function roster.note(worker, field, value)
  if worker[field] == value then return end
  local host = hosts.get(worker.host)
  worker[field] = value
  workers.put(worker.id, worker)
  hosts.note(host, worker.id, field, value)
  if field ~= 'stall' then hosts.refresh(host) end
end

-- Takes a worker out of the cluster. `outcomes` (token -> outcome) is what its guard saw of its
-- tasks; without it, every claimed task may have started.
function roster.retire(worker, outcomes, gone_at)
  idle.close()
  local host = hosts.get(worker.host)
  worker.dead, worker.outcomes = true, outcomes
  hosts.list(host, worker.id, nil)
  workers.put(worker.id, worker)
  call('SET', prefix .. 'dead:' .. worker.id, '', 'EX', DEAD_SECONDS)
  meta.roster, meta.workers = meta.roster + 1, meta.workers - 1
  hosts.refresh(host)
  if drop_from_profile(worker.profile) then redeclare() end
  if not next(host.workers) then
    host.has_left = outcomes and worker.closing or nil
    hosts.go_offline(host, gone_at)
    reservations.lose_host(host.name)
  end
  if meta.timer_owner == worker.id then
    local heir = call('HRANDFIELD', prefix .. 'workers', 3)
    meta.timer_owner, meta.timer_owner_heard = nil, 0
    for _, id in ipairs(heir) do
      if workers.get(id) and not workers.get(id).dead then meta.timer_owner = id end
    end
    timers.nudge()
  end
  if meta.workers == 0 then meta.heard, meta.period = nil, nil end
  recovery.heard_from(worker.id)
end

-- Frees some leases of a worker that is dead or has been silent for its lease period.
function roster.reap(id)
  local worker = workers.get(id)
  if not worker.dead then
    local silent_until = math.max(worker.heard + worker.period, meta.grace or 0)
    if silent_until > now then return timers.set('worker', id, silent_until) end
    roster.retire(worker, nil, now)
  end
  local uids = call('SRANDMEMBER', workers.held_by(id), REAP_STEP)
  for _, uid in ipairs(uids) do
    local task = assert(tasks.get(uid), 'a lease has lost its record')
    if task.worker == id then
      for label, charge in pairs((worker.charges or NONE)[store.digits(task.token)] or NONE) do
        amendments.make(task, { label = label, charge = charge })
      end
      local outcome = task.state == 'running' and 'lost' or 'unstarted'
      if worker.outcomes then outcome = worker.outcomes[store.digits(task.token)] or 'unstarted' end
      -- It is known to have run only until its worker was last heard from.
      local is_unseen = outcome == 'lost' and not worker.outcomes
      states.release(task, outcome, is_unseen and { ran = math.max(worker.heard - task.claimed, 0) / SECOND } or nil)
    end
  end
  if #uids == REAP_STEP then
    timers.set('worker', id, now)
  else
    timers.clear('worker', id)
    call('DEL', prefix .. 'queue:' .. id, prefix .. 'wakeup:' .. id)
    store.cancel_wakeup(id)
    workers.drop(id)
    recovery.heard_from(id)
  end
  return #uids
end

timers.on('worker', roster.reap)
