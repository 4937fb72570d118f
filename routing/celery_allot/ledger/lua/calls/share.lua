-- Gives the followers of a call its outcome. Repeating it changes nothing.
-- Share, then the outcome

local leader = parties.leader(args.party)
if not leader then return pack({}) end
-- Only a ledger that has gone back in time takes it for a call that has yet to start.
local has_started = leader.state == 'running' or leader.state == 'ending' or not meta.recovery
parties.close(args.party, (has_started or leader.debounce) and argv[2] or parties.DISBANDED)
return store.commit({})
