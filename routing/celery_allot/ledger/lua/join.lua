-- Adds a worker, or updates what it offers.
--   id, name, host, address, period, history
--   quotas, sizes, grain   label -> amount or ids; labels that are sizes; label -> smallest request
--   profile                a digest of the next two
--   knows, labels          't' .. task and 'q' .. queue names; label -> { host, total, rate, fence, size }
--   run                    the server's run_id
-- Returns { dead }, or the ledger's identity, the host, and the caps in force.

if workers.is_dead(args.id) then return pack({ dead = true }) end

meta.run = meta.run or args.run
local worker, host = workers.register(args)
worker.epoch = worker.epoch or meta.epoch
pump.start()

local caps = {}
for label in pairs(args.labels) do caps[label] = labels.spec(label).declared_total end
return store.commit({
  born = meta.born, epoch = worker.epoch, roster = meta.roster, workers = meta.workers,
  host = host, caps = caps, profiles = call('HLEN', prefix .. 'profiles'),
})
