-- Gives a lane its template anew, in place of the one that its chunks wait with.
-- RenewLane

local run = items.open(args.id)
if not (run and items.lane(run, args.lane)) then return pack({}) end
items.add_lane(run, args.lane, args.template, true)
chunks.discard_spares(run, args.lane)
chunks.close(run)
scheduler.start()
return store.commit({})
