-- A worker's one call: renews its leases, releases what has stopped, and takes what comes next.
-- Sync, then each Release -> Synced, then for each grant and ending: its record as three runs of layers, its
-- token if they lack it, and its message

-- It takes no further message once the reply is this large.
local BYTES = 2 ^ 20
local REVIEW_SECONDS = 3

local worker = pulses.get(args.id)
if not worker or worker.dead then
  return { pack({ status = workers.is_dead(args.id) and 'dead' or 'report' }) }
end
if worker.epoch ~= meta.epoch or args.acked > worker.seq then return { pack({ status = 'report' }) } end
if args.seq <= worker.seq then return { pack({ status = 'stale' }) } end

local unanswered = args.acked < worker.seq and worker.claimed or NONE
worker.seq = args.seq
local is_in_a_row = (journal.is_open() or meta.heard == meta.written) and now - (meta.written or 0) < slots.QUANTUM
-- Until it does more than pull and claim, little of `meta` changes.
local is_brief = workers.hear(worker)
workers.set_caller(worker)
if args.closing then roster.note(worker, 'closing', true) end
if args.fault ~= worker.fault then roster.note(worker, 'fault', args.fault) end
if args.stall ~= worker.stall then roster.note(worker, 'stall', args.stall) end
if args.kept or worker.keeps then leftovers.note(worker, args.kept) end

-- With room for a usual reply, since a table that grows is built anew.
local parts, claimed = { '', unpack(NONE, 1, 20) }, { nil, nil, nil, nil }
local reply, count, bytes, wants_room = { roster = nil, workers = nil, due = nil, fold = nil }, 0, 0, args.wants_room

local function deliver(uid, first, second, third, token, message)
  local at = 5 * count + 2
  count, bytes = count + 1, bytes + #message
  claimed[count], parts[at], parts[at + 1], parts[at + 2], parts[at + 3] = uid, first, second, third, token
  -- The worker reads a larger one in parts, between its syncs.
  parts[at + 4] = #message <= BYTES and message or ''
end

local has_news = args.began or args.amendments or args.noticed or args.activities
local is_quiet = is_brief and not (has_news or unanswered[1] or meta.idle and idle.is_due() or timers.are_due())
if not is_quiet then
  is_brief = submissions.catch_up() and is_brief
  if has_news then reply.unfenced = progress.hear(worker.id, args) end
  if timers.are_due() then
    is_brief = false
    timers.run()
  end
  if meta.idle then idle.close(true) end
end
local is_done, done, pulled = NONE, 0, 0
if not unanswered[1] then is_done, done, pulled = pulls.make(worker, args.finished or NONE, deliver) end

local function with_news()
  reply.roster, reply.workers = meta.roster, workers.count()
  if meta.doubt or worker.stops or worker.evicted then
    reply.doubt, reply.stops, reply.evicted = meta.doubt, worker.stops, worker.evicted
  end
  if bytes >= BYTES or timers.are_due() then reply.more = true end
  if meta.timer_owner == worker.id then
    reply.due, reply.fold = meta.due and meta.due - now, (meta.ended or 0) > (meta.folded or 0) or nil
  end
  if wants_room or args.kept then reply.host = leftovers.beside(worker) end
  reply.idle = meta.idle and idle.due_for(worker)
  if pulled == 1 and count == 1 and #argv == 2 and not (reply.stops or reply.evicted or reply.more or reply.host) then
    reply.goes_on = parts[6] ~= '' and (not meta.doubt or select(2, lines.stamp(parts[2])) >= meta.doubt) or nil
  end
  pulses.save(worker, claimed)
  return reply
end

-- Nothing below would apply.
if is_quiet and is_in_a_row and done == #argv - 1 and pulls.may_wait()
  and not (args.settled or args.returned or args.review or meta.behind or meta.recovery or meta.outbox or meta.outboxes)
  and not (wakes.are_pending() or store.has_changes() or workers.has_grants(worker.id)) then
  parts[1] = store.put_off(with_news(), journal.add(worker.id, args.seq, argv))
  return parts
end

local function deliver_whole(uid, raw)
  deliver(uid, raw, '', '', 0, call('HGET', named.messages, uid) or '')
end

local function hand_out(task, raw)
  wants_room = wants_room or task.devices or (task.needs or NONE).memory
  local gang = task.gang and tasks.get(task.gang)
  if gang and gang.peers then reply.peers = records.with(reply.peers, gang.uid, gang.peers) end
  deliver_whole(task.uid, raw or tasks.bytes(task))
  return bytes < BYTES
end

is_brief = submissions.catch_up() and is_brief
for i = 1, #argv - 1 do
  if not is_done[i] then progress.release(worker.id, unpack_one(argv[i + 1])) end
end
if args.settled or args.returned then progress.hear_of_endings(args) end
if wakes.are_pending() or meta.behind then is_brief, reply.more = false, scheduler.run() end
is_brief = is_brief and not store.has_changes()

for i = 1, #unanswered do
  local task = tasks.get(unanswered[i])
  if task and (task.state == 'ending' or (task.state == 'running' and task.worker == worker.id)) then
    hand_out(task)
  end
end

local claims = 0
while not meta.recovery and claims < workers.CLAIMS and bytes < BYTES do
  local uid = workers.next_grant()
  if not uid then break end
  local resumed = not (meta.revokes or worker.closing) and pulls.claim(uid)
  local task = not resumed and tasks.get(uid)
  claims = claims + 1
  if resumed then
    deliver_whole(uid, resumed)
  elseif not (task and task.state == 'granted' and task.worker == worker.id) then
    store.keep_latest('corrupt', uid)
    reply.corrupt = (reply.corrupt or 0) + 1
  elseif tasks.is_revoked(task.id) then
    states.cancel(task, { why = 'revoked' })
    is_brief, reply.more = false, true
  elseif worker.closing and not task.gang then
    -- A gang member cannot go back alone, so it runs.
    states.release(task, 'unstarted')
    is_brief, reply.more = false, true
  else
    hand_out(task, slots.claim(task))
  end
end
workers.queue_unclaimed()

if (meta.outbox or meta.outboxes) and not meta.recovery and args.endings and bytes < BYTES then
  is_brief, reply.more = false, outbox.take(worker, args.endings, hand_out) or reply.more
end

if args.review and (meta.lines or meta.outboxes) then
  local key = prefix .. 'review:' .. worker.profile .. ':' .. (meta.deploys or 0)
  reply.review = call('SET', key, '', 'NX', 'EX', REVIEW_SECONDS) and key or nil
end

if claims == workers.CLAIMS then reply.more = true end
store.cancel_wakeup(worker.id)
parts[1] = store.commit(with_news(), is_brief)
return parts
