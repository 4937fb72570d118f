-- Revokes tasks by id, also those that have not been sent yet.
--   ids
--   signal   stops a running task too, with this signal first
--   keep     how long the revoke is remembered

meta.revokes = math.max(meta.revokes or 0, now + args.keep)
for _, id in ipairs(args.ids) do
  timers.set('k', id, now + args.keep)
  local sub = call('HGET', prefix .. 'ids', id)
  local task = sub and tasks.get(sub)
  if task and task.name and (task.state ~= 'running' or args.signal or task.gang) then
    tasks.cancel(task, { why = 'revoked', signal = task.state == 'running' and args.signal or nil })
  end
end
pump.start()
return store.commit({})
