-- Keeps leases of `acquire` for another period, and says how each stands.
-- RenewPermits -> PermitStates

permits.catch_up(true)
local found = {}
for i, uid in ipairs(args.uids) do found[i] = permits.renew(tasks.get(uid)) end
return store.commit({ states = found, is_alone = permits.are_alone() })
