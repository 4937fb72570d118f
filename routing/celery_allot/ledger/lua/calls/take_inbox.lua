-- Does no more than every call that changes the ledger begins with: see store/inbox.lua.

return store.is_empty() and pack({}) or store.commit({}, true)
