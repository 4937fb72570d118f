-- Takes one step in cancelling a run or revoking a lane, in running failed and cancelled items again, or in forgetting.
-- ChangeRun -> ChangedRun

local STEP = 100

local run, reply = items.open(args.id), {}
if not run then return pack({}) end
local state = run.state
if args.change == 'forget' then
  if call('HGET', prefix .. 'runs', state.name) == run.id then call('HDEL', prefix .. 'runs', state.name) end
  call('UNLINK', run.key, run.list)
  return store.commit({})
elseif args.change == 'cancel' then
  if state.is_whole and state.done + state.failed == state.total then return pack({}) end
  reply.cursor = chunks.cancel(run, { why = 'cancelled' }, nil, args.cursor)
elseif args.change == 'revoke' then
  local lane = items.lane(run, args.lane)
  if not lane then return pack({}) end
  -- A generator could go on giving it items for ever.
  if lane.is_sole then reply.cursor = chunks.cancel(run, { why = 'revoked' }, nil, args.cursor) end
  lane.is_revoked = not lane.is_sole or nil
elseif args.change == 'retry' then
  -- In the order of their names, so that an item which fails again is not retried twice.
  local names = call('ZRANGEBYLEX', run.list, '(' .. (args.cursor or 'failed:'), '(failed;', 'LIMIT', 0, STEP)
  for _, name in ipairs(names) do items.retry(run, name) end
  reply.cursor = names[STEP]
else
  -- Lanes have names of hexadecimal digits, which come before 'g', and between the other names.
  state.cause, state.mishaps, reply.cursor = nil, 0, args.cursor or ''
  for _ = 1, STEP do
    local name = call('ZRANGEBYLEX', run.list, '(' .. reply.cursor, '(g', 'LIMIT', 0, 1)[1]
    local stem = name and string.match(name, '^[^:]*')
    reply.cursor = stem and stem .. ';'
    if not stem then break end
    items.lane(run, stem)
  end
end
chunks.close(run)
scheduler.start()
return store.commit(reply)
