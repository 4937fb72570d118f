-- Closes an idle worker to grants, unless it has just had one, a reservation holds part of its host,
-- a request is tied to that host, or the scaler still wants it. After a restart or an outage, the scaler
-- gets time to say so again.
-- Leave -> Left

local worker = workers.get(args.id)
if not worker then return pack({ closing = workers.is_dead(args.id) }) end
if worker.dead or worker.closing then return pack({ closing = true }) end
-- First, since a worker that knows of a tie waits longer for a Redis that is away.
if departures.is_tied(worker) then return store.commit({ is_tied = true }) end
local is_needed = (meta.grace or 0) > now
  or call('EXISTS', workers.held_by(worker.id), workers.held_by('@' .. worker.host)) > 0
  or call('SISMEMBER', prefix .. 'kept', worker.host) == 1
if is_needed then return pack({}) end
-- A line that the scheduler has yet to reach is not among the ties.
if meta.behind then return pack({}) end
roster.note(worker, 'closing', true)
workers.put(worker.id, worker)
scheduler.start()
return store.commit({ closing = true })
