-- Workers: who is alive, what each can run, and its queue. Workers with the same tasks, queues
-- and labels share one profile.

local get, put, drop = store.table('workers')
local get_profile, put_profile, drop_profile = store.table('profiles')
local known, caller = {}, nil

local REAP_STEP = 16
local DEAD_SECONDS = 86400

workers.get = get

function workers.save(worker)
  put(worker.id, worker)
end

function workers.is_dead(id)
  return call('EXISTS', prefix .. 'dead:' .. id) == 1
end

function workers.set_caller(worker)
  caller = worker
end

function workers.caller_host()
  return caller and hosts.get(caller.host)
end

function workers.knows(profile, entry)
  local key = profile .. entry
  if known[key] == nil then known[key] = call('SISMEMBER', prefix .. 'knows:' .. profile, entry) == 1 end
  return known[key]
end

-- The least busy of the host's workers that has the task and consumes its queue.
function workers.choose(host, bundle)
  local best, fewest
  for id, seat in pairs(host.workers) do
    if not seat.closing and (not best or seat.leases < fewest)
      and workers.knows(seat.profile, 't' .. bundle.name)
      and (not bundle.queue or workers.knows(seat.profile, 'q' .. bundle.queue)) then
      best, fewest = id, seat.leases
    end
  end
  return best
end

function workers.deliver(task)
  call('RPUSH', prefix .. 'queue:' .. task.worker, task.sub)
  store.ring(task.worker)
end

function workers.stop(task)
  local worker = get(task.worker)
  worker.stops[task.sub] = { token = task.token, signal = task.stop.signal }
  put(worker.id, worker)
  store.ring(worker.id)
end

function workers.forget_lease(host, task)
  local seat = host.workers[task.worker]
  if seat then seat.leases = seat.leases - 1 end
  if task.state == 'granted' then call('LREM', prefix .. 'queue:' .. task.worker, 1, task.sub) end
  local worker = task.stop and get(task.worker)
  if worker then
    worker.stops[task.sub] = nil
    put(worker.id, worker)
  end
end

local function redeclare(added)
  local declarations = { added and get_profile(added).labels }
  for _, id in ipairs(call('HKEYS', prefix .. 'profiles')) do
    if get_profile(id) then declarations[#declarations + 1] = get_profile(id).labels end
  end
  labels.redeclare(declarations)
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

function workers.renew(worker)
  -- When no worker at all has been heard for long, the silence was probably Redis's own.
  if meta.heard and now - meta.heard > worker.period / 2 then recovery.give_grace() end
  meta.heard, worker.heard = now, now
  if not meta.keeper or meta.keeper == worker.id or now - meta.kept > 2.5 * SECOND then
    meta.keeper, meta.kept = worker.id, now
  end
  timers.set('w', worker.id, now + worker.period)
  put(worker.id, worker)
end

-- Adds a worker, or updates what one offers. `offer` is described in join.lua.
function workers.register(offer)
  local worker, host = get(offer.id), hosts.add(offer.host)
  if not worker then
    worker = { id = offer.id, host = offer.host, since = now, seq = 0, claimed = {}, stops = {} }
    host.workers[offer.id] = { leases = 0 }
    meta.roster, meta.workers = meta.roster + 1, (meta.workers or 0) + 1
  end
  local previous, changed = worker.profile, false
  for _, field in ipairs({ 'name', 'address', 'period', 'quotas', 'sizes', 'grain', 'profile' }) do
    worker[field] = offer[field]
  end
  meta.period, meta.history = math.max(meta.period or 0, offer.period), offer.history
  host.workers[offer.id].profile = offer.profile
  workers.renew(worker)
  if previous ~= offer.profile then
    local profile = get_profile(offer.profile)
    if not profile then
      profile, changed = { workers = 0, labels = offer.labels }, true
      for i = 1, #offer.knows, 500 do
        call('SADD', prefix .. 'knows:' .. offer.profile,
          unpack(offer.knows, i, math.min(i + 499, #offer.knows)))
      end
    end
    profile.workers = profile.workers + 1
    put_profile(offer.profile, profile)
    if previous and drop_from_profile(previous) then changed = true end
  end
  if changed then redeclare(offer.profile) end
  hosts.refresh(host)
  return worker, host
end

-- Stops new grants, and returns to their place in line those that the worker has not claimed.
function workers.close(worker)
  local host = hosts.get(worker.host)
  worker.closing, host.workers[worker.id].closing = true, true
  hosts.refresh(host)
  for _, sub in ipairs(call('LRANGE', prefix .. 'queue:' .. worker.id, 0, -1)) do
    local task = tasks.get(sub)
    -- A gang member cannot go back alone, so it runs.
    if task and task.state == 'granted' and task.worker == worker.id and not task.gang then
      tasks.release(task, 'unstarted')
    end
  end
end

-- Takes a worker out of the cluster. `outcomes` (token -> outcome) is what its guard saw of its
-- tasks; without it, every claimed task may have started.
function workers.retire(worker, outcomes, gone_at)
  local host = hosts.get(worker.host)
  worker.dead, worker.outcomes, host.workers[worker.id] = true, outcomes, nil
  put(worker.id, worker)
  call('SET', prefix .. 'dead:' .. worker.id, '', 'EX', DEAD_SECONDS)
  meta.roster, meta.workers = meta.roster + 1, meta.workers - 1
  hosts.refresh(host)
  if drop_from_profile(worker.profile) then redeclare() end
  if not next(host.workers) then hosts.go_offline(host, gone_at) end
  if meta.keeper == worker.id then
    local heir = call('HRANDFIELD', prefix .. 'workers', 3)
    meta.keeper, meta.kept = nil, 0
    for _, id in ipairs(heir) do
      if get(id) and not get(id).dead then meta.keeper = id end
    end
    timers.nudge()
  end
  if meta.workers == 0 then meta.heard, meta.period = nil, nil end
  recovery.heard_from(worker.id)
end

-- Frees some leases of a worker that is dead or has been silent for its lease period.
function workers.reap(id)
  local worker = get(id)
  if not worker.dead then
    if meta.grace and meta.grace > now then return timers.set('w', id, meta.grace) end
    workers.retire(worker, nil, now)
  end
  local subs = call('SRANDMEMBER', prefix .. 'held:' .. id, REAP_STEP)
  for _, sub in ipairs(subs) do
    local task = tasks.get(sub)
    if task and task.worker == id then
      local outcome = task.state == 'running' and 'lost' or 'unstarted'
      if worker.outcomes then outcome = worker.outcomes[store.digits(task.token)] or 'unstarted' end
      tasks.release(task, outcome)
    end
  end
  if #subs == REAP_STEP then
    timers.set('w', id, now)
  else
    timers.clear('w', id)
    call('DEL', prefix .. 'queue:' .. id, prefix .. 'bell:' .. id)
    store.hush(id)
    drop(id)
  end
  return #subs
end
