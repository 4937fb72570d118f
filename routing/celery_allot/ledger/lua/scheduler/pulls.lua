-- A pull ends a slot's call and starts its line's next. It looks at no host or usage, and decodes neither call.
-- Most calls of a backlog start here, so the tables are kept from one pull to the next, and each command serves
-- all the pulls of a sync.

-- By the place of each release: its slot, until that has had its look.
local ended = {}
-- Of one line: the places of the slots that may go on.
local going = {}
-- Of each pull.
local old, ids, new, written, count = {}, {}, {}, {}, 0

local running_after = memos.of(function(cause)
  return pack({ state = 'running', deliveries = 1, waited_for = cause ~= '' and cause or nil })
end)

-- The limits that each start of a plan spends.
local spent_by = memos.of(function(plan)
  local spent = {}
  for _, need in ipairs(plan.needs) do spent[#spent + 1] = need.kind.period and need or nil end
  return spent
end)

local held_by = memos.of(function(id) return prefix .. 'held:' .. id end)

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

local function pull(line, found, finished, host, notes)
  local spent, most, old_tokens, tokens = spent_by(plans.of(line.shape)), found, nil, nil
  for i = 1, #spent do most = math.min(most, math.floor(usage.free(spent[i], 0, true) / spent[i].amount)) end
  if most <= 0 then return end
  if spent[1] then old_tokens, tokens = { nil, nil, nil, nil }, { nil, nil, nil, nil } end
  local key = lines.key(line.id)
  local uids = call('ZRANGE', key, '0', store.digits(most))
  local entries = call('HMGET', named.tasks, unpack(uids))
  local seq, at = lines.stamp(entries[1])
  local running = running_after(causes.of_call(line, at) or '')
    .. struct.pack('>c10I8c9I8', '\130\167granted\207', now, '\167claimed\207', now)
  local ending, taken, served = struct.pack('>c8I8', '\129\165ended\207', now), 0, nil
  for i = 1, found do
    local place, slot, uid, entry = going[2 * i - 1], going[2 * i], uids[taken + 1], entries[taken + 1]
    if taken == most or not seq or meta.revokes and tasks.is_revoked(unpack_one(entry).id) then break end
    local was = finished[3 * place - 2]
    if (taken == 0 or meta.lines == 1 or slots.may_go_on(slot, line, seq, host)) and tasks.let_go(uid, was) then
      local token = leases.next_token()
      taken, count, served = taken + 1, count + 1, seq
      if tokens then old_tokens[taken], tokens[taken] = slot.token, token end
      history.add_bytes(slot.raw .. argv[place + 1] .. ending)
      history.count_wait(at)
      old[count], ids[count], new[count], finished[3 * place - 2] = was, finished[3 * place], uid, false
      written[2 * count - 1], written[2 * count] = uid, slots.occupy(slot, token, entry, running)
      notes[was], notes[uid] = nil, slot
      if meta.borrowing then wakes.borrowers(was) end
      seq, at = lines.stamp(entries[taken + 1])
    end
  end
  if taken == 0 then return end
  for i = 1, #spent do
    spent[i].kind.begin(spent[i].label, spent[i].amount, old_tokens)
    spent[i].kind.take(spent[i].label, spent[i].amount, tokens)
  end
  call('ZREMRANGEBYRANK', key, '0', store.digits(taken - 1))
  local head = uids[taken + 1]
  waiting.advance(line, taken, head, head and (seq or tonumber(call('ZSCORE', key, head))), served, true)
end

local function write(worker, deliver)
  tasks.bury(old, count)
  call('HDEL', named.ids, unpack(ids, 1, count))
  call('HDEL', named.tasks, unpack(old, 1, count))
  call('HSET', named.tasks, unpack(written, 1, 2 * count))
  call('SADD', held_by(worker.id), unpack(new, 1, count))
  call('SREM', held_by(worker.id), unpack(old, 1, count))
  local messages = call('HMGET', named.messages, unpack(new, 1, count))
  for i = 1, count do deliver(new[i], written[2 * i], messages[i] or '') end
end

-- `finished` has a submission, its token and its id for each of the first releases, which are argv[2] and on.
-- The submission of each that a pull deals with is replaced by false. `deliver` gets the submission, the record
-- and the message of each call that starts.
function pulls.make(worker, finished, deliver)
  if not meta.lines or meta.behind or meta.recovery or wakes.are_pending() or timers.are_due() then return end
  local notes, last, recalled = tasks.notes(), #finished / 3, meta.recalled or 0
  for i = 1, last do
    local uid = finished[3 * i - 2]
    local slot = notes[uid] or slots.read(uid)
    ended[i] = slot and slot.token == finished[3 * i - 1] and slot.first > recalled and slot or false
  end
  count = 0
  for i = 1, last do
    if ended[i] then
      local line = not wakes.are_pending() and lines.get(ended[i].line)
      local found = gather(i, last, line, worker.host)
      if found > 0 then pull(line, found, finished, worker.host, notes) end
    end
  end
  if count > 0 then write(worker, deliver) end
end
