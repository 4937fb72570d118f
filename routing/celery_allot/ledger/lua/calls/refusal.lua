-- Says whether submit.lua would refuse a request for being above a cap. It changes nothing.
-- CheckCaps -> Verdict

return pack({ refused = submissions.above_limits(args.over, args.within) })
