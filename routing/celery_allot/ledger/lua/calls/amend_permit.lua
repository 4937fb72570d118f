-- Settles or releases labels of a lease of `acquire`, and may end it.
-- AmendPermit

local permit = tasks.get(args.uid)
local is_held = permit and permit.needs
for _, amendment in ipairs(is_held and args.amendments or NONE) do amendments.make(permit, amendment) end
if is_held and (args.report or NONE).throttled then states.heed(permit, args.report) end
if permit and args.outcome then
  permit.unstarted = permit.unstarted or args.outcome == 'unstarted'
  reservations.close(permit, args.outcome, args.report)
elseif args.outcome then
  -- The request for it may still be on its way.
  tasks.bury({ args.uid }, 1)
end
if wakes.are_pending() then scheduler.start() end
return store.commit({})
