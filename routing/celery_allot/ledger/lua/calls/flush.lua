-- Does no more than every call but a sync begins with: it empties the journal and the inbox.

return store.is_empty() and pack({}) or store.commit({}, true)
