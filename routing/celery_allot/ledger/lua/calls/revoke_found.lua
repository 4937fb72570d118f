-- Revokes submissions that a search has found. Unlike `revoke` it remembers no id, so later submits
-- and claims have nothing to look up. Without a signal, one that has started meanwhile goes on.
-- RevokeFound -> RevokedFound

local revoked = {}
for _, uid in ipairs(args.uids) do
  local task = tasks.get(uid)
  local ending = task and (task.stop or task.ending)
  local is_running = task and (task.state == 'running' or task.state == 'batched')
  if task and not ending and (not is_running or args.signal) then
    ending = { why = 'revoked', signal = is_running and args.signal or nil }
    task.spares_run = task.run and args.is_by_label
    states.cancel(task, ending)
  end
  if ending and ending.why == 'revoked' then revoked[#revoked + 1] = uid end
end
if not revoked[1] then return pack({}) end
scheduler.start()
return store.commit({ uids = revoked })
