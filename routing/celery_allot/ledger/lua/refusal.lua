-- Says whether submit.lua would refuse a request for being above a cap. It changes nothing.
--   over   as for submit.lua
-- Returns {} or { refused }.

return pack({ refused = labels.refusal(args.over) })
