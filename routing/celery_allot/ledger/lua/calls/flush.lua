-- Only empties the journal and the inbox.

return store.is_empty() and pack({}) or store.commit({}, (submissions.catch_up()))
