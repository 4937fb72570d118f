-- Asks for a reservation. Repeating it changes nothing.
-- Reserve -> Verdict

if tasks.was_made(args.uid) then return pack({}) end

local shape = unpack_one(args.shape)
local refused = submissions.above_limits(args.over, shape.within and args.shape)
  or shape.within and reservations.refusal(shape) or reservations.open(args)
scheduler.start()
return store.commit({ refused = refused })
