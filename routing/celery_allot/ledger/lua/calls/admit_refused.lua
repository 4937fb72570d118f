-- Has items that the driver once refused wait in a lane.
-- AdmitRefused

local run, name = items.open(args.id), 'refused:' .. items.name_of(records.with(args.span, 'lane', '0'))
if not (run and call('ZSCORE', run.list, name)) then return pack({}) end
items.add_lane(run, args.lane, args.template)
items.retry(run, name, args.lane)
chunks.close(run)
scheduler.start()
return store.commit({})
