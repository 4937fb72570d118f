-- A grant is a slot of its line: the amounts are charged once, and one call after another runs in it (pulls.lua).
--
-- A slot goes on for as long as no older line waits for anything that it holds. With a long backlog it also
-- goes on for a quantum, which spares the scheduler most brief calls and delays a rival little. It returns
-- to the scheduler once it is recalled (wakes.recall), or if its call's record was changed.
--
-- The record of a running call ends with a layer of fixed size, which has its token and `slot`:
--   the slot's first token, how many calls it has run, the place and a digest of its lease's layer, and its line.
-- The layer also gives `tenure` as nil, so a record that was decoded and written again never ends like it.
-- What that says is also noted in Lua, as { uid, token, line, first, calls, lease, digest }, with the layers `entry`
-- and `state` before and after the lease. From pulls.resume until its claim, it also has when it was `granted`.

local QUANTUM, MOST_CALLS, BACKLOG_A_CALL = SECOND / 20, 32, 16
slots.QUANTUM = QUANTUM
-- A key pays for a longer turn with its later ones. Among more than a few, it waits for that of others anyway.
local KEYED_QUANTA, FEW_KEYS = 2, 8
-- For one that has keys or that idles: their use is settled, and a host is chosen again, at least this often.
slots.LONGEST = SECOND

local RUN = 'I8I4'
local SLOT = RUN .. 'I4I4c8c20'
local LAYER, START = '>c16I8c7' .. SLOT, '\131\166tenure\192\165token\207'
local LAYER_BYTES, SLOT_BYTES = struct.size(LAYER), struct.size('>' .. SLOT)

local notes
store.on_forget(function() notes = tasks.notes() end)

local function digest_of(lease)
  return string.sub(redis.sha1hex(lease), 1, 8)
end

-- For a new lease. It can be a slot if it is all that its task has to do with the ledger.
function slots.consider(task, line, plan, host)
  local bundle = plan.parts[1].bundle
  -- With no line left and nothing else on its host, no call is likely to be waiting by its end.
  local is_lone = not (lines.get(line.id) or idle.are_wanted())
    and (host.used[SLOTS] or 0) + (host.used[THREAD_SLOTS] or 0) <= UNIT
  if not plan.simple or plan.is_per_call or plan.number or line.varies or host.hold or is_lone
    or task.is_preemptible or task.affinity or task.expires or task.unique or task.party or task.keep
    or task.run or bundle.batch or task.handover or task.time_limit and task.time_limit ~= bundle.time_limit
    or task.is_sender or (task.lasts or bundle.grace) and host.workers[task.worker].ends then
    return
  end
  for _, need in ipairs(plan.needs) do
    if usage.hold(need.id) then return end
  end
  task.slot = struct.pack('>' .. SLOT, task.token, 1, 0, 0, '00000000', line.id)
end

-- The record of the slot's call.
function slots.record(slot)
  local from = #slot.entry
  return slot.entry .. slot.lease .. slot.state .. struct.pack(LAYER, START, slot.token, '\164slot\217\48',
    slot.first, slot.calls, from + 1, from + #slot.lease, slot.digest, slot.line)
end

-- Starts the call that a slot was granted for. Returns its record's bytes.
function slots.claim(task)
  task.state, task.claimed, task.deliveries = 'running', now, (task.deliveries or 0) + 1
  tasks.save(task)
  if task.slot and not (task.party or task.stop or task.notice or task.is_superseded or task.is_sender) then
    local first, calls = struct.unpack('>' .. RUN, task.slot)
    local slot = { uid = task.uid, line = lines.id_of(task), first = first, calls = calls, token = task.token }
    local lease = {
      host = task.host, worker = task.worker, needs = task.needs, devices = task.devices, fence = task.fence,
      lasts = task.lasts, spends = task.spends, use = task.use,
    }
    -- For a moment it lacks what the other layers have.
    task.slot, task.token = nil, nil
    for field in pairs(lease) do task[field] = nil end
    slot.entry, slot.lease, slot.state = '', pack(lease), pack(task)
    records.overlay(task, lease)
    slot.digest = digest_of(slot.lease)
    local raw = slots.record(slot)
    tasks.seal(task, raw)
    task.slot, task.token, notes[task.uid] = string.sub(raw, -SLOT_BYTES), slot.token, slot
    store.remember(2 * #raw)
  end
  return tasks.bytes(task)
end

-- Only the lease has to be sound, since the next call inherits nothing else.
local function read(uid)
  local raw = call('HGET', named.tasks, uid)
  if not raw or #raw <= LAYER_BYTES then return nil end
  local start, token, _, first, calls, from, to, digest, line = struct.unpack(LAYER, raw, #raw - LAYER_BYTES + 1)
  local lease = start == START and string.sub(raw, from, to)
  if not lease or digest_of(lease) ~= digest then return nil end
  store.remember(2 * #raw)
  return {
    uid = uid, token = token, first = first, calls = calls, line = line, digest = digest, lease = lease, stored = raw,
    entry = nil, state = nil,
  }
end

-- The layers of a slot that was read and has yet to pull, and two more. Each string costs Lua by its length.
function slots.use_up(slot, release, ending)
  local stored = slot.stored
  slot.stored = nil
  return struct.pack('c' .. store.digits(#stored - LAYER_BYTES) .. 'c0c0', stored, release, ending)
end

-- The slot of the call that has this token, unless it is recalled or the call's record has changed.
function slots.find(uid, token)
  local slot = notes[uid]
  if slot == nil then slot = read(uid) end
  return slot and slot.token == token and slot.first > (meta.recalled or 0) and slot or nil
end

-- Returns how many calls have run under a lease, and since when.
function slots.run_of(task)
  if not task.slot then return 1, task.granted end
  local first, calls = struct.unpack('>' .. RUN, task.slot)
  return calls, calls > 1 and math.min(first, task.granted) or task.granted
end

-- Its line may have the order of this call, which may go to another line with it.
function slots.close(task)
  local line = lines.get(lines.id_of(task))
  if line then waiting.catch_up(line) end
end

-- The order of the oldest other line that the end of one of this line's leases would wake, `from` an order on.
function slots.oldest_rival(line, plan, host, from)
  local function older_of(order, key, own)
    local found = call('ZRANGEBYSCORE', prefix .. key, from or '-inf', '+inf', 'WITHSCORES', 'LIMIT', '0', '2')
    return math.min(order, tonumber(found[found[1] == own and 4 or 2]) or order)
  end
  local order, parked = math.huge, meta.parked
  for _, need in ipairs(plan.needs) do
    if parked[need.kind.name] then order = older_of(order, 'wait_set:' .. need.id, line.id) end
    if parked.exempt then order = older_of(order, 'wait_set:' .. wait_sets.of_limit(need.id, true), line.id) end
  end
  wait_sets.reindex()
  for kind, index in pairs({ host = SLOTS, named_host = '@' .. host, group = 'any' }) do
    if parked[kind] then order = older_of(order, 'index:' .. index, line.wait_set) end
  end
  return line.indexes and older_of(order, 'wait_set:' .. line.wait_set, line.id) or order
end

local rival, rival_of
on_each_call(function() rival_of = nil end)

-- Whether a slot may take its line's call at the place `seq`.
function slots.may_go_on(slot, line, seq, worker)
  local age = now - slot.first
  if line.keys and age > slots.LONGEST then return false end
  if meta.lines == 1 then return true end
  local quanta = line.keys and KEYED_QUANTA or 1
  local by_backlog = lines.backlog() / BACKLOG_A_CALL * ((meta.keyed or 0) > FEW_KEYS and quanta or 1)
  local is_in_quantum = age <= quanta * QUANTUM and slot.first > (meta.newest or 0)
    and slot.calls < math.min(by_backlog, quanta * MOST_CALLS)
  if is_in_quantum and (meta.top or 0) >= (line.shape.priority or 0) then return true end
  if rival_of ~= line then rival, rival_of = slots.oldest_rival(line, plans.of(line.shape), worker.host), line end
  if rival == math.huge or not line.keys and waiting.order_of(line, seq) < rival then return true end
  return is_in_quantum and waiting.priority_at(rival) >= (line.shape.priority or 0)
end
