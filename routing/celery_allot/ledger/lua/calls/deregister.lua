-- Takes out a worker whose tasks have all stopped: at its own shutdown, or on its guard's word.
-- Deregister

local worker = workers.get(args.id)
if worker and not worker.dead then
  -- A ledger that has gone back in time may list leases that ended unknown to the guard.
  worker.charges = args.charges
  roster.retire(worker, worker.epoch == meta.epoch and args.outcomes or nil, now + worker.period)
  roster.reap(worker.id)
  scheduler.start()
elseif not worker then
  -- A join or a report that is still on its way must not bring it back.
  call('SET', prefix .. 'dead:' .. args.id, '', 'EX', 3600, 'NX')
end
return store.commit({})
