-- A run's items (store/items.lua) are worked off by chunks: ordinary submissions, which the ledger makes itself
-- from a lane's template. A chunk claims items only once it runs, as many as suit the lane's pace, so a lane
-- needs just a few spare ones in line. A claim is { spans, token, step }; one with no token waits with its chunk.

local SPARE, MOST_ITEMS, MOST_SPANS, MOST_BYTES, GROWTH = 4, 10000, 64, 2 ^ 20, 4
local MISHAPS, PAGE = 10, 100
local MAY_PASS = { lost = true, died = true, oom = true, timeout = true, stopped = true, unstarted = true }

local function create(run, lane, delay)
  local stored = call('HMGET', run.key, 'template:' .. lane, 'message:' .. lane)
  local given = unpack_one(stored[1])
  -- Redis may have lost some that are still running.
  run.state.chunks = math.max(run.state.chunks + 1, meta.doubt or 0)
  given.uid = string.format('%s-%d', run.id, run.state.chunks)
  given.id, given.run, given.lane, given.delay = given.uid, run.id, lane, delay
  call('HSET', prefix .. 'messages', given.uid, stored[2])
  call('ZADD', run.list, 0, 'chunk:' .. given.uid)
  -- It may end at once, as when its id has been revoked, and that opens the run anew.
  run.created = run.created or {}
  table.insert(run.created, given)
  return given.uid
end

local function claim_of(run, uid)
  return records.decode('', '', call('HGET', run.key, 'claim:' .. uid))
end

local function count_of(spans)
  local sum = 0
  for _, span in ipairs(spans) do sum = sum + span.count end
  return sum
end

local function drop_claim(run, uid, claim)
  call('HDEL', run.key, 'claim:' .. uid)
  if claim.token then run.state.running = run.state.running - count_of(claim.spans) end
end

local function give_back(run, uid)
  local claim = claim_of(run, uid)
  if not claim then return end
  drop_claim(run, uid, claim)
  for _, span in ipairs(claim.spans) do items.queue(run, span) end
end

local function unlist(run, task)
  give_back(run, task.uid)
  call('ZREM', run.list, 'chunk:' .. task.uid, 'spare:' .. task.lane .. ':' .. task.uid)
  task.run = nil
end

local function discard(run, task)
  unlist(run, task)
  states.withdraw(task)
  states.delete(task)
end

local function spares_of(run, lane)
  local found = {}
  for _, name in ipairs(items.under(run, 'spare:' .. lane, 2 * SPARE)) do
    local uid = string.match(name, '[^:]*$')
    if (tasks.get(uid) or NONE).run then
      found[#found + 1] = tasks.get(uid)
    else
      -- Its record was lost.
      call('ZREM', run.list, name, 'chunk:' .. uid)
    end
  end
  return found
end

function chunks.discard_spares(run, lane)
  for _, spare in ipairs(spares_of(run, lane)) do
    if spare.state == 'waiting' then discard(run, spare) end
  end
end

-- `state.revoking` has the revoked lanes in which items still wait.
local function note_revoking(run, id, is_unfinished)
  local left = records.with(run.state.revoking, id, is_unfinished or nil)
  run.state.revoking = next(left) and left
end

local function fail_revoked(run, id)
  for _, span in ipairs(items.take(run, id, math.huge, PAGE)) do
    items.store(run, span, store.digits(span.start) .. '-' .. store.digits(span.count), true)
  end
  note_revoking(run, id, items.lane(run, id).waiting > 0)
end

timers.on('revoking', function(id)
  local run = items.open(id)
  if run then chunks.close(run) end
  return PAGE
end)

local function top_up(run, id, most)
  if items.lane(run, id).is_revoked then return fail_revoked(run, id) end
  local lane, spares = items.lane(run, id), spares_of(run, id)
  local more = (run.state.cause and 0 or math.min(math.ceil(lane.waiting / lane.size), most)) - #spares
  for _ = 1, more do call('ZADD', run.list, 0, 'spare:' .. id .. ':' .. create(run, id)) end
  for i = lane.waiting + 1, #spares do
    if spares[i].state == 'waiting' then discard(run, spares[i]) end
  end
end

-- Gives each lane that was touched the chunks that it needs, and writes the run back.
function chunks.close(run)
  local ids, revoking = {}, next(run.state.revoking or NONE)
  if revoking and not (items.lane(run, revoking) or NONE).is_revoked then note_revoking(run, revoking, false) end
  for id, lane in pairs(run.lanes) do ids[#ids + 1] = lane and id or nil end
  table.sort(ids)
  for _, id in ipairs(ids) do top_up(run, id, #ids > SPARE and 1 or SPARE) end
  if run.state.revoking then timers.set('revoking', run.id, now) end
  items.close(run)
  for _, given in ipairs(run.created or NONE) do submissions.add(given) end
end

local function page(run, stem, cursor)
  return call('ZRANGEBYLEX', run.list, '(' .. (cursor or stem .. ':'), '(' .. stem .. ';', 'LIMIT', 0, PAGE)
end

-- Returns a cursor if chunks are left for another call. Those that run get notice.
function chunks.cancel(run, cause, spared, cursor)
  run.state.cause = run.state.cause or cause
  local names = page(run, 'chunk', cursor)
  for _, name in ipairs(names) do
    local uid = string.match(name, ':(.*)')
    local task = tasks.get(uid)
    if not (task and task.run) then
      give_back(run, uid)
      call('ZREM', run.list, name)
    elseif task.state == 'waiting' or task.state == 'delayed' then
      if task ~= spared then discard(run, task) end
    elseif task.needs then
      notices.give(task, 'revoked')
    end
  end
  return names[PAGE]
end

-- After a repair, makes up for chunks whose records are lost, and that no worker has reported.
timers.on('mend', function(place)
  if meta.recovery then return timers.set('mend', place, now + SECOND) end
  local id, cursor = string.match(place, '^(%S*) (.*)')
  local run = items.open(id)
  if not run then return end
  cursor = cursor ~= '' and cursor
  local names = page(run, 'chunk', cursor)
  if not names[1] then names = page(run, 'spare', cursor and cursor > 'spare:' and cursor) end
  for _, name in ipairs(names) do
    local lane, uid = string.match(name, '^spare:(%x+)'), string.match(name, '[^:]*$')
    if not (tasks.get(uid) or NONE).run then
      if lane then items.lane(run, lane) else give_back(run, uid) end
      call('ZREM', run.list, name)
    end
  end
  chunks.close(run)
  if names[1] then timers.set('mend', id .. ' ' .. names[#names], now) end
end)

-- A submission is forgotten. If it is a chunk, its lane may need another.
function chunks.forget(task)
  local run = task.run and items.open(task.run)
  if not run then return end
  unlist(run, task)
  -- The run has had a turn, so its spare chunks let by what has come meanwhile.
  for _, spare in ipairs(items.lane(run, task.lane) and spares_of(run, task.lane) or NONE) do
    if spare.state == 'waiting' and (meta.lines > 1 or call('ZCARD', lines.key(lines.id_of(spare))) > SPARE) then
      waiting.remove(spare)
      spare.seq = tasks.next_seq()
      waiting.add(spare)
    end
  end
  chunks.close(run)
end

-- A chunk ends for another reason than its own work, or one of its attempts is over.
function chunks.note(task, why, report)
  local run = task.run and why ~= 'success' and items.open(task.run)
  if not run then return end
  local state, lane = run.state, items.lane(run, task.lane)
  local template = why == 'closed' and call('HGET', run.key, 'template:' .. task.lane)
  -- The run has been taken up by a caller that is not in that reservation.
  local is_outdated = template and unpack_one(template).shape ~= task.shape
  if is_outdated or why == 'moved' or why == 'again' or why == 'revoked' and task.spares_run
    or why == 'unstarted' and (claim_of(run, task.uid) or NONE).token then
    give_back(run, task.uid)
  elseif why == 'failure' or why == 'died' or why == 'timeout' or why == 'oom' or why == 'damaged' then
    -- What an item has caused is counted against that item.
    local had_items = why ~= 'failure' and why ~= 'damaged' and ((claim_of(run, task.uid) or NONE).spans or NONE)[1]
    state.mishaps = (state.mishaps or 0) + (had_items and 0 or 1)
    if state.mishaps >= MISHAPS then chunks.cancel(run, { why = why, error = (report or NONE).error }, task) end
  elseif not MAY_PASS[why] and not tasks.FINAL[why] or why == 'revoked' then
    chunks.cancel(run, { why = why }, task)
  end
  if lane and MAY_PASS[why] and why ~= 'unstarted' then lane.size = 1 end
  chunks.close(run)
end

local function settle(run, task, claim)
  local at, done, bytes = 1, 0, 0
  assert(count_of(args.fates or NONE) == count_of(claim.spans), 'a chunk does not account for its items')
  drop_claim(run, task.uid, claim)
  for id, given in pairs(args.lanes or NONE) do items.add_lane(run, id, given) end
  for _, span in ipairs(args.fates) do
    local fate, delay, lane, own = span.fate, span.delay, items.lane(run, span.lane), items.lane(run, task.lane)
    span.fate, span.delay = nil, nil
    if lane ~= own then own.unsettled, lane.unsettled = own.unsettled - span.count, lane.unsettled + span.count end
    if fate ~= 'back' then
      at = at + 1
      items.store(run, span, argv[at], fate == 'failed')
      done, bytes = done + span.count, bytes + #argv[at]
    elseif delay and not (run.state.cause or lane.is_revoked) then
      call('HSET', run.key, 'claim:' .. create(run, span.lane, delay), pack({ spans = { span } }))
    else
      items.queue(run, span)
    end
  end
  local lane = items.lane(run, task.lane)
  if done == 0 or not args.ran or lane.is_single then return end
  local pace = math.max(args.ran / done, 1e-7)
  lane.pace = lane.pace and (lane.pace + pace) / 2 or pace
  local most = math.min(args.slice / lane.pace, MOST_BYTES * done / bytes, GROWTH * math.max(done, lane.size / GROWTH))
  -- After an item that was far slower than those before it, the next may be as slow.
  lane.size = args.ran > 2 * args.slice and 1 or math.max(math.floor(math.min(most, MOST_ITEMS)), 1)
end

local function next_spans(run, task)
  local lane = not run.state.cause and args.seconds and items.lane(run, task.lane)
  if not lane or lane.is_revoked or (lane.is_single or task.probes) and args.step > 1 then return NONE end
  -- Near the end they get smaller, so that all hosts finish together.
  local most = math.min(task.probes and 1 or lane.size, math.ceil(lane.waiting / items.count(run, 'chunk')))
  if args.step > 1 and lane.pace then most = math.min(most, math.floor(args.seconds / lane.pace)) end
  return most > 0 and items.take(run, task.lane, most, MOST_SPANS) or NONE
end

-- Takes in what has become of a chunk's claim, and returns its next one. See ChunkStep.
function chunks.step(run, task)
  local claim = claim_of(run, task.uid)
  local is_own = claim and claim.token == task.token
  if is_own and claim.step >= args.step then return claim.step == args.step and claim.spans or NONE end
  if is_own and args.fates then settle(run, task, claim) elseif claim and claim.token then give_back(run, task.uid) end
  local is_reserved = claim and not claim.token and args.seconds and not run.state.cause
  if claim and not claim.token and not is_reserved then give_back(run, task.uid) end
  call('ZREM', run.list, 'spare:' .. task.lane .. ':' .. task.uid)
  local spans = is_reserved and claim.spans or next_spans(run, task)
  call('HSET', run.key, 'claim:' .. task.uid, pack({ spans = spans, token = task.token, step = args.step }))
  run.state.running = run.state.running + count_of(spans)
  if (run.state.unchecked or 0) > MOST_BYTES then
    run.state.unchecked = 0
    if (memory.room_after(0) or 1) <= 0 then chunks.cancel(run, { why = 'full' }) end
  end
  return spans
end
