-- A worker tells a ledger that may have lost state what it holds, in one or more calls.
-- Holdings, then a record and a message for each lease -> Identity

local offer, seen = args.offer, args.known
if workers.is_dead(offer.id) then return pack({ dead = true }) end

meta.run = meta.run or offer.run
local known = workers.get(offer.id)
if known and known.epoch == meta.epoch and not known.reporting and known.seq >= args.acked then
  -- A repeat, or a call that was held up: what it lists may be out of date.
  return pack({ born = meta.born, epoch = meta.epoch, refused = {} })
end
local function recover()
  recovery.begin(offer.period)
  -- This worker knows how many others to wait for.
  pause.lift(pause.ALL_CAPS)
end

if seen.born ~= meta.born then
  if meta.recovered_from ~= seen.born then
    meta.recovered_from = seen.born
    recover()
  end
elseif seen.epoch == meta.epoch and not (known and known.reporting) then
  -- The same server, yet behind this worker: it was a replica in between.
  recover()
end

local worker = roster.register(offer)
worker.reporting = true
local refused = {}
for _, entry in ipairs(args.finished or NONE) do recovery.replay(entry.uid, entry.token, entry.outcome) end
for i = 2, #argv, 2 do
  local task = records.decode('', '', argv[i])
  -- What it has sent may be among the lost writes.
  if recovery.restore(task, argv[i + 1]) then senders.note_call(task.uid) else refused[#refused + 1] = task.token end
end

if args.tokens then
  local held = {}
  for _, token in ipairs(args.tokens) do held[token] = true end
  for _, uid in ipairs(call('SMEMBERS', workers.held_by(worker.id))) do
    local task = tasks.get(uid)
    if task and task.state == 'running' and task.worker == worker.id and not held[task.token] then
      states.release(task, 'unstarted')
    end
  end
  local state = meta.recovery
  if state and worker.epoch ~= meta.epoch then
    state.reported = state.reported + 1
    if seen.roster > state.roster then state.roster, state.expected = seen.roster, seen.workers or 0 end
  end
  worker.epoch, worker.reporting = meta.epoch, nil
  worker.seq, worker.claimed = math.max(worker.seq, args.seq), nil
  recovery.heard_from(worker.id)
end
scheduler.start()
return store.commit({ born = meta.born, epoch = meta.epoch, refused = refused })
