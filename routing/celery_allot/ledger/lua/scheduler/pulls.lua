-- A pull ends a slot's call and gives the slot its line's next. It looks at no host or usage, and decodes neither call.
-- Most calls of a backlog start here, so the tables are kept from one pull to the next, and each command serves
-- all the pulls of a sync.

-- By the place of each release: its slot, until that has had its look.
local ended = {}
-- Of one line: the places of the slots that may go on, each with its slot.
local going = {}
-- Of each pull.
local old, ids, new, written, old_tokens, tokens, count = {}, {}, {}, {}, {}, {}, 0

local running_after = memos.of(function(cause)
  return pack({ state = 'running', deliveries = 1, waited_for = cause ~= '' and cause or nil })
end)

-- The layers of a call that starts now.
local function running(cause, granted)
  return running_after(cause or '') .. struct.pack('>c10I8c9I8', '\130\167granted\207', granted, '\167claimed\207', now)
end

-- The limits that each start of a shape spends.
local spent_by = memos.of(function(shape)
  local spent = {}
  for _, need in ipairs(plans.of(shape).needs) do spent[#spent + 1] = need.kind.period and need or nil end
  return spent
end)

local function starts_left(spent, most)
  for i = 1, #spent do most = math.min(most, math.floor(usage.free(spent[i], -math.huge) / spent[i].amount)) end
  return most
end

-- For the last `taken` pulls.
local function spend(spent, taken)
  for _, need in ipairs(spent) do
    need.kind.begin(need.label, need.amount, { unpack(old_tokens, count - taken + 1, count) })
    need.kind.take(need.label, need.amount, { unpack(tokens, count - taken + 1, count) })
  end
end

local function ended_at(time)
  return struct.pack('>c8I8', '\129\165ended\207', time)
end

-- Ends the call `was`, whose release and ending are layers of its entry in the history, and puts `uid` in its place.
local function pass_on(slot, was, id, release, ending, uid, entry, state)
  count = count + 1
  history.add_bytes(slot.raw .. release .. ending)
  old[count], ids[count], new[count], old_tokens[count], tokens[count] = was, id, uid, slot.token, leases.next_token()
  slot.token, slot.calls = tokens[count], slot.calls + 1
  written[2 * count - 1], written[2 * count] = uid, slots.occupy(slot, entry, state)
  local notes = tasks.notes()
  notes[was], notes[uid] = nil, slot
  if meta.borrowing then wakes.borrowers(was) end
end

local function write(worker)
  tasks.bury(old, count)
  call('HDEL', named.ids, unpack(ids, 1, count))
  call('HDEL', named.tasks, unpack(old, 1, count))
  call('HSET', named.tasks, unpack(written, 1, 2 * count))
  call('SADD', leases.held_by(worker), unpack(new, 1, count))
  call('SREM', leases.held_by(worker), unpack(old, 1, count))
end

-- Returns how many of the slots from the one at `first` on are of its line and may go on, now in `going`.
local function gather(first, last, line, host)
  local id, found = ended[first].line, 0
  for i = first, last do
    local slot = ended[i]
    if slot and slot.line == id then
      ended[i] = false
      if line and slots.may_go_on(slot, line, line.seq, host) then
        found = found + 1
        going[2 * found - 1], going[2 * found] = i, slot
      end
    end
  end
  return found
end

local function pull(line, found, finished, host, is_done)
  local spent = spent_by(line.shape)
  local most = starts_left(spent, found)
  if most <= 0 then return end
  local key = lines.key(line.id)
  local uids = call('ZRANGE', key, '0', store.digits(most))
  local entries = call('HMGET', named.tasks, unpack(uids))
  local seq, at = lines.stamp(entries[1])
  local state, ending, taken, served = running(causes.of_call(line, at), now), ended_at(now), 0, nil
  for i = 1, found do
    local place, slot, uid, entry = going[2 * i - 1], going[2 * i], uids[taken + 1], entries[taken + 1]
    if taken == most or not seq or meta.revokes and tasks.is_revoked(unpack_one(entry).id) then break end
    local was = finished[3 * place - 2]
    if (taken == 0 or meta.lines == 1 or slots.may_go_on(slot, line, seq, host)) and tasks.let_go(uid, was) then
      pass_on(slot, was, finished[3 * place], argv[place + 1], ending, uid, entry, state)
      history.count_wait(at)
      taken, served, is_done[place] = taken + 1, seq, true
      seq, at = lines.stamp(entries[taken + 1])
    end
  end
  if taken == 0 then return end
  if spent[1] then spend(spent, taken) end
  call('ZREMRANGEBYRANK', key, '0', store.digits(taken - 1))
  local head = uids[taken + 1]
  waiting.advance(line, taken, head, head and (seq or tonumber(call('ZSCORE', key, head))), served, true)
end

-- `finished` has a submission, its token and its id for each of the first releases, which are argv[2] and on.
-- `deliver` gets the submission, the record and the message of each call that starts. Returns the places of the
-- releases that need nothing more, as a set.
function pulls.make(worker, finished, deliver)
  if meta.behind or meta.recovery or wakes.are_pending() or timers.are_due() then return NONE end
  if not (meta.lines or idle.are_wanted()) then return NONE end
  local last, is_done = #finished / 3, { nil, nil, nil, nil }
  for i = 1, last do
    ended[i] = slots.find(finished[3 * i - 2], finished[3 * i - 1]) or false
    if ended[i] and not meta.lines then ended[i], is_done[i] = false, idle.keep(ended[i], worker, argv[i + 1]) end
  end
  count = 0
  for i = 1, last do
    if ended[i] then
      local line = not wakes.are_pending() and lines.get(ended[i].line)
      local found = gather(i, last, line, worker.host)
      if found > 0 then pull(line, found, finished, worker.host, is_done) end
    end
  end
  if count == 0 then return is_done end
  write(worker.id)
  local messages = call('HMGET', named.messages, unpack(new, 1, count))
  for i = 1, count do deliver(new[i], written[2 * i], messages[i] or '') end
  return is_done
end

-- Grants a call that is being sent, as the bytes `entry`, to an idle slot of its line. Returns whether it has.
function pulls.resume(line, given, entry, message)
  local idler, release, slot = idle.latest(line)
  local spent = slot and spent_by(store.constant(given.shape))
  if not slot or starts_left(spent, 1) <= 0 or tasks.is_revoked(given.id) or not tasks.let_go(given.uid, release.uid)
    or call('HSETNX', named.ids, given.id, given.uid) == 0 then
    return false
  end
  count, slot.unclaimed, slot.granted = 0, lines.stamped(entry), now
  pass_on(slot, release.uid, release.id, idler.release, ended_at(idler.since), given.uid, slot.unclaimed,
    struct.pack('>c24I8', '\130\165state\167granted\167granted\207', now))
  history.count_wait(now)
  spend(spent, 1)
  write(idler.worker)
  call('HSET', named.messages, given.uid, message)
  workers.deliver({ uid = given.uid, worker = idler.worker })
  idle.remove()
  return true
end

-- Starts such a call without decoding it, if its slot is still noted. Returns its record.
function pulls.claim(uid)
  local slot = tasks.notes()[uid]
  if not (slot and slot.unclaimed and tasks.let_go(uid)) then return nil end
  call('HSET', named.tasks, uid, slots.occupy(slot, slot.unclaimed, running(nil, slot.granted)))
  slot.unclaimed = nil
  return slot.raw
end
