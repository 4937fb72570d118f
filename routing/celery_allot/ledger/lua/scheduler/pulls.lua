-- A pull ends a slot's call and gives the slot its line's next. It looks at no host or usage, and decodes neither call.
--
-- Pulls write nothing until `pulls.write`, which may come several syncs later (store/journal.lua). So each command
-- serves many, and a call that starts and ends in between is never written as running. Until then, nothing else may
-- read the records of their calls, the lists of their lines, or the limits that they spend.

local MOST_UNWRITTEN, MOST_AHEAD = 128, 16

-- By the place of each release: its slot, until that has had its look.
local ended = {}
-- Of one line: the places of the slots that may go on, each with its slot.
local going = {}
-- Of this sync: the submission and the slot of each call that starts.
local new, occupied, count = {}, {}, 0
-- Of one line that spends: how many calls end that were never written as running, and the token of one.
local unwritten, unwritten_token

-- What is yet to be written:
--   old, ids   of the calls that have ended
--   moved      the slots that have pulled. Each has `was`, its call as written, and its `worker` and `spent`
--   taken      by line: how many calls are still on its list
--   pages      by line: the `uids` and `entries` that were last read, which follow its first `from` calls
--   resumed    how many of `moved` have a call that is granted, but on no queue
local old, ids, moved, taken, pages, resumed, notes
local function forget() old, ids, moved, taken, pages, resumed, notes = {}, {}, {}, {}, {}, 0, tasks.notes() end
store.on_forget(forget)

local running_after = memos.of(function(cause)
  return pack({ state = 'running', deliveries = 1, waited_for = cause ~= '' and cause or nil })
end)

-- The layers of a call that starts now.
local function running(cause, granted)
  return running_after(cause or '') .. struct.pack('>c10I8c9I8', '\130\167granted\207', granted, '\167claimed\207', now)
end

local function ended_at(time)
  return struct.pack('>c8I8', '\129\165ended\207', time)
end

-- Ends the slot's call, whose release and ending are layers of its entry in the history, and puts `uid` in its place.
local function pass_on(slot, worker, spent, id, release, ending, uid, entry, state)
  local was, place = slot.uid, #old + 1
  history.add_bytes(slot.stored and slots.use_up(slot, release, ending)
    or slot.entry .. slot.lease .. slot.state .. release .. ending)
  if not slot.was then
    moved[#moved + 1], slot.was, slot.worker, slot.spent = slot, was, worker, spent
    starts.end_written(spent, slot.token)
  elseif spent[1] then
    unwritten, unwritten_token = unwritten + 1, slot.token
  end
  old[place], ids[place], notes[was], notes[uid] = was, id, false, slot
  slot.uid, slot.entry, slot.state, slot.token, slot.calls = uid, entry, state, leases.next_token(), slot.calls + 1
  if meta.borrowing then wakes.borrowers(was) end
end

function pulls.write()
  -- First, so that no item is followed again where this has failed halfway.
  journal.clear()
  starts.write(moved)
  if not old[1] then return end
  local written, joined, left, is_fleet_large = {}, {}, {}, store.is_fleet_large()
  for i = 1, #old do notes[old[i]] = nil end
  for i, slot in ipairs(moved) do
    local worker = slot.worker
    if joined[worker] then
      table.insert(joined[worker], slot.uid)
      table.insert(left[worker], slot.was)
    else
      joined[worker], left[worker] = { slot.uid }, { slot.was }
    end
    written[2 * i - 1], written[2 * i], slot.was = slot.uid, slots.record(slot), nil
    if slot.granted then workers.deliver(slot) elseif is_fleet_large then notes[slot.uid] = nil end
  end
  for id, most in pairs(taken) do call('ZREMRANGEBYRANK', lines.key(id), '0', store.digits(most - 1)) end
  tasks.bury(old)
  call('HDEL', named.ids, unpack(ids))
  call('HDEL', named.tasks, unpack(old))
  call('HSET', named.tasks, unpack(written))
  for worker, uids in pairs(joined) do
    local key = workers.held_by(worker)
    call('SADD', key, unpack(uids))
    call('SREM', key, unpack(left[worker]))
  end
  forget()
end

function pulls.may_wait()
  return #old < MOST_UNWRITTEN and journal.has_room()
end

-- Returns how many of the slots from the one at `first` on are of its line and may go on, now in `going`.
local function gather(first, last, line, worker, is_replay)
  local id, found, is_free = ended[first].line, 0, line and (is_replay or meta.lines == 1 and not line.keys)
  for i = first, last do
    local slot = ended[i]
    if slot and slot.line == id then
      ended[i] = false
      if is_free or line and slots.may_go_on(slot, line, line.seq, worker) then
        found = found + 1
        going[2 * found - 1], going[2 * found] = i, slot
      end
    end
  end
  return found
end

-- Returns a page that has the next `wanted` calls of the line, or all that it has.
local function page_of(line, wanted)
  local page, from = pages[line.id], taken[line.id] or 0
  if page and page.uids[from - page.from + wanted] then return page end
  local last = from + wanted - 1 + math.min(2 * from, MOST_AHEAD)
  local uids = call('ZRANGE', lines.key(line.id), store.digits(from), store.digits(last))
  return { from = from, uids = uids, entries = uids[1] and call('HMGET', named.tasks, unpack(uids)) or NONE }
end

local function pull(line, found, worker, finished, releases, is_done, is_replay)
  local spent, from = starts.spent_by(line.shape), taken[line.id] or 0
  local most = not is_replay and spent[1] and starts.left(spent, found) or found
  if most <= 0 then return end
  local page = page_of(line, most + 1)
  local uids, entries, first = page.uids, page.entries, from - page.from + 1
  if uids[first] ~= line.head then return end
  -- The line must not end before the calls in the inbox.
  if not uids[first + most] and inbox.may_have(line) then most = #uids - first end
  local uid, entry = line.head, entries[first]
  local seq, at = lines.stamp(entry)
  local state, ending, pulled, served = running(causes.of_call(line, at), now), ended_at(now), 0, nil
  unwritten = 0
  for i = 1, found do
    local place, slot = going[2 * i - 1], going[2 * i]
    if pulled == most or not seq or meta.revokes and tasks.is_revoked(unpack_one(entry).id) then break end
    if (pulled == 0 or meta.lines == 1 or is_replay or slots.may_go_on(slot, line, seq, worker))
      and tasks.let_go(uid, slot.uid) then
      count, pulled, served, is_done[place] = count + 1, pulled + 1, seq, true
      new[count], occupied[count] = uid, slot
      pass_on(slot, worker.id, spent, finished[3 * place], releases[place + 1], ending, uid, entry, state)
      history.count_wait(at)
      uid, entry = uids[first + pulled], entries[first + pulled]
      seq, at = lines.stamp(entry)
    end
  end
  if pulled == 0 then return end
  if spent[1] then starts.add(spent, pulled, unwritten, unwritten_token) end
  taken[line.id], pages[line.id] = from + pulled, page
  waiting.advance(line, pulled, uid, uid and (seq or tonumber(call('ZSCORE', lines.key(line.id), uid))), served, true)
end

-- Starts a call that has taken an idle slot over.
local function start(slot)
  slot.state, slot.granted = running(nil, slot.granted), nil
end

local function start_resumed(worker)
  for _, slot in ipairs(moved) do
    if slot.granted and slot.worker == worker.id then
      count, resumed = count + 1, resumed - 1
      new[count], occupied[count] = slot.uid, slot
      start(slot)
    end
  end
end

-- Returns how many releases need nothing more, and how many of those were pulled.
-- The pulls of a replay have been decided before.
local function pull_all(worker, finished, releases, is_done, is_replay)
  local last, may_idle = #finished / 3, idle.are_wanted()
  count = 0
  if meta.lines then
    for i = 1, last do ended[i] = slots.find(finished[3 * i - 2], finished[3 * i - 1]) or false end
    for i = 1, last do
      if ended[i] then
        local line = not wakes.are_pending() and lines.get(ended[i].line)
        local found = gather(i, last, line, worker, is_replay)
        if found > 0 then pull(line, found, worker, finished, releases, is_done, is_replay) end
      end
    end
  end
  local done, pulled = count, count
  for i = 1, may_idle and not meta.lines and last or 0 do
    local slot = not is_done[i] and slots.find(finished[3 * i - 2], finished[3 * i - 1])
    if slot and idle.keep(slot, worker, releases[i + 1]) then is_done[i], done = true, done + 1 end
  end
  if resumed > 0 and not worker.closing then start_resumed(worker) end
  return done, pulled
end

-- `finished` has a submission, its token and its id for each of the first releases, which are argv[2] and on.
-- `deliver` gets the submission of each call that starts, and its items of the reply. Returns the places of the
-- releases that need nothing more, as a set; how many those are; and how many of them were pulled.
function pulls.make(worker, finished, deliver)
  if meta.behind or meta.recovery or wakes.are_pending() or timers.are_due() then return NONE, 0 end
  local is_done = { nil, nil, nil, nil }
  local done, pulled = pull_all(worker, finished, argv, is_done)
  local messages = count > 0 and call('HMGET', named.messages, unpack(new, 1, count))
  for i = 1, count do
    local slot = occupied[i]
    deliver(new[i], slot.entry, slot.lease, slot.state, slot.token, messages[i] or '')
  end
  return is_done, done, pulled
end

local function take_over(slot, idler, release, given, entry)
  local spent = starts.spent_by(store.constant(given.shape))
  slot.granted, resumed, unwritten = now, resumed + 1, 0
  pass_on(slot, idler.worker, spent, release.id, idler.release, ended_at(idler.since), given.uid,
    lines.stamped(entry, now), struct.pack('>c24I8', '\130\165state\167granted\167granted\207', now))
  starts.add(spent, 1, unwritten, unwritten_token)
  history.count_wait(now)
  idle.remove()
end

-- Grants a call that is being sent, as its three items, to an idle slot of its line. Returns the slot's worker, if so.
function pulls.resume(head, entry, message)
  local idler, release, slot = idle.latest(entries.line_in(head))
  if not slot then return nil end
  local given = unpack_one(entry)
  if starts.left(starts.spent_by(store.constant(given.shape)), 1) > 0 and not tasks.is_revoked(given.id)
    and tasks.let_go(given.uid, release.uid) and tasks.list_new(given.uid, given.id, message) then
    take_over(slot, idler, release, given, entry)
    return idler.worker
  end
end

-- Starts such a call without decoding it, if its slot is still noted. Returns its record.
function pulls.claim(uid)
  local slot = notes[uid]
  if not (slot and slot.granted and tasks.let_go(uid)) then return nil end
  start(slot)
  local raw = slots.record(slot)
  call('HSET', named.tasks, uid, raw)
  return raw
end

-- Does again what the call of an item of the journal did.
function pulls.replay(item)
  local parts = item.parts
  if item.worker == '' then
    local idler, release, slot = idle.latest(meta.streak_line)
    return take_over(slot, idler, release, unpack_one(parts[2]), parts[2])
  end
  local worker, finished = workers.get(item.worker), {}
  for i = 2, #parts do
    local release = unpack_one(parts[i])
    finished[3 * i - 5], finished[3 * i - 4], finished[3 * i - 3] = release.uid, release.token, release.id
  end
  worker.seq = item.seq
  workers.hear(worker)
  assert(pull_all(worker, finished, parts, {}, true) == #finished / 3, 'a pull of the journal cannot be made again')
  pulses.save(worker, { unpack(new, 1, count) })
end
