-- Workers: who is alive, what each can run, and its queue.

local get, put = pulses.get_whole, pulses.put
local caller, for_caller
on_each_call(function() caller = nil end)

-- How many grants one sync takes off the queue.
workers.CLAIMS = 24

workers.profile, workers.put_profile, workers.drop_profile = store.table('profiles')
workers.get, workers.put, workers.drop = get, put, pulses.drop

local function queue_of(id)
  return prefix .. 'queue:' .. id
end

-- The key of the leases of a worker; or with `@` before its name, of those on a host that have no worker.
function workers.held_by(holder)
  return prefix .. 'held:' .. holder
end

-- What a worker brings to its host stays encoded in its record, since no sync needs it.
function workers.declare(offer)
  return pack({ quotas = offer.quotas, sizes = offer.sizes, smallest = offer.smallest, tags = offer.tags })
end

function workers.declared(worker)
  return worker.declared and unpack_one(worker.declared) or NONE
end

function workers.is_dead(id)
  return call('EXISTS', prefix .. 'dead:' .. id) == 1
end

-- For a worker to remember, in case Redis loses all. It includes those still to report, and in a
-- new ledger one for those that nobody knows of.
function workers.count()
  local unknown = pause.stops_all_caps() and 1 or 0
  return math.max(meta.workers + unknown, meta.recovery and meta.recovery.expected or 0)
end

function workers.set_caller(worker)
  caller, for_caller = worker, {}
end

function workers.caller_host()
  return caller and hosts.get(caller.host)
end

local known_by = memos.of(function() return {} end)

function workers.knows(profile, entry)
  local known = known_by(profile)
  if known[entry] == nil then known[entry] = call('SISMEMBER', prefix .. 'knows:' .. profile, entry) == 1 end
  return known[entry]
end

local function can_run(listed, bundle)
  return not (listed.closing or listed.fault)
    and not (listed.ends and now > (time_limits.last_start(listed, bundle) or now))
    and workers.knows(listed.profile, 'task:' .. bundle.name)
    and (not bundle.requires or workers.knows(listed.profile, bundle.requires))
    and (not bundle.queue or workers.knows(listed.profile, 'queue:' .. bundle.queue))
end

-- Whether a worker of the host can start the task, consumes its queue and outlives its limit.
function workers.can_run(host, bundle)
  for _, listed in pairs(host.workers) do
    if can_run(listed, bundle) then return true end
  end
  return false
end

-- The least busy of those.
function workers.choose(host, bundle)
  local best, fewest, is_alone = nil, nil, not next(host.workers, (next(host.workers)))
  for id, listed in pairs(host.workers) do
    local leases = can_run(listed, bundle) and (is_alone and 0 or call('SCARD', workers.held_by(id)))
    if leases and (not best or leases < fewest or leases == fewest and id < best) then best, fewest = id, leases end
  end
  return best
end

function workers.deliver(task)
  if caller and caller.id == task.worker then
    for_caller[#for_caller + 1] = task.uid
    return
  end
  call('RPUSH', queue_of(task.worker), task.uid)
  store.notify(task.worker)
end

-- Nothing is granted while a journal is open, so one look will do for all the syncs of a worker there.
function workers.has_grants(id)
  return not pulses.is_unwritten(id) and call('EXISTS', queue_of(id)) == 1
end

-- Returns the next submission of the caller's queue, at the end of which are this call's own grants.
function workers.next_grant()
  local uid = not for_caller.reached and call('LPOP', queue_of(caller.id))
  if uid then return uid end
  for_caller.reached = true
  return for_caller[1] and table.remove(for_caller, 1)
end

function workers.queue_unclaimed()
  for i = 1, #for_caller do call('RPUSH', queue_of(caller.id), for_caller[i]) end
end

local function set_stop(task, stop)
  local worker = get(task.worker)
  local stops = worker.stops or {}
  stops[task.uid] = stop
  worker.stops = next(stops) and stops
  put(worker.id, worker)
end

-- Has its worker hear, with each sync from now on, whether the task is to be stopped or has notice.
function workers.tell(task)
  local notice = not task.stop and task.notice or NONE
  set_stop(task, (task.stop or task.notice) and {
    token = task.token, signal = (task.stop or NONE).signal, notice = notice.why, is_binding = notice.is_binding,
    is_revoked = (task.stop or NONE).why == 'revoked' or nil,
  } or nil)
  store.notify(task.worker)
end

function workers.forget_lease(task)
  if task.state == 'granted' and call('LREM', queue_of(task.worker), 1, task.uid) == 0 then
    for i = caller and #for_caller or 0, 1, -1 do
      if for_caller[i] == task.uid then table.remove(for_caller, i) end
    end
  end
  if (task.stop or task.notice) and get(task.worker) then set_stop(task, nil) end
end

-- No worker or reservation is given up for a period from now.
function workers.give_grace(period)
  meta.grace = math.max(meta.grace or 0, now + (period or meta.period or 0))
end

-- Returns whether only clocks have moved. If so, the worker has yet to be saved.
function workers.hear(worker)
  local owner, grace = meta.timer_owner, meta.grace
  -- When no worker at all has been heard for long, the silence was probably Redis's own, or its clock has jumped.
  if meta.heard and now - meta.heard > worker.period / 4 then workers.give_grace() end
  meta.heard, worker.heard = now, now
  if not owner or owner == worker.id or now - meta.timer_owner_heard > 2.5 * SECOND then
    meta.timer_owner, meta.timer_owner_heard = worker.id, now
  end
  -- The timer may go off early, and is then set again, so not every call has to move it.
  if not worker.armed or now - worker.armed > worker.period / 4 then
    worker.armed = now
    timers.set('worker', worker.id, now + worker.period)
  elseif owner == meta.timer_owner and grace == meta.grace then
    return true
  end
  put(worker.id, worker)
end

function workers.renew(worker)
  workers.hear(worker)
  put(worker.id, worker)
end
