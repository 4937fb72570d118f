-- The records of submissions. `uid` names one alone; `id` is Celery's task id, which a retry shares.
-- A garbled record reads as one that is absent.

local TOMBSTONE_SECONDS = '120'
-- Submissions of the same second start alike, so their tombstones share a set.
local BATCH_LENGTH = 8
local packed, notes, last_buried
on_each_call(function() packed = nil end)
store.on_forget(function() notes, last_buried = {}, {} end)

local get, put, drop, own = store.table('tasks', {
  is_open = true,
  read = function(raw, uid) return (records.decode('tasks', uid, raw)) end,
  write = function(task) return packed and packed[task] or pack(task) end,
})

-- Outcomes that the task's own process has already stored.
tasks.FINAL = {
  success = true, failure = true, retry = true, ignored = true, revoked = true, skipped = true,
}

-- Whether to stop it with `signal` would add nothing. Without one, a call in a batch is only left out if it can be.
function tasks.is_stopping(task, signal)
  return task.stop and (task.state ~= 'batched' or task.stop.signal or not signal)
end

tasks.get = get

function tasks.save(task)
  if packed then packed[task] = nil end
  notes[task.uid] = nil
  put(task.uid, task)
end

-- By submission: what another module has worked out from its record. A note goes when the record changes.
function tasks.notes()
  return notes
end

-- Has a saved task written as these bytes, unless it is saved again.
function tasks.seal(task, raw)
  packed = packed or {}
  packed[task] = raw
end

function tasks.bytes(task)
  if not (packed and packed[task]) then tasks.seal(task, pack(task)) end
  return packed[task]
end

-- For one or two records that are about to be written directly. Returns false if this call has changed either.
function tasks.let_go(uid, other)
  local changed, cache = own.changed, own.cache
  if changed and (changed[uid] or changed[other]) then return false end
  if cache[uid] ~= nil then cache[uid], own.raws[uid] = nil, nil end
  if cache[other] ~= nil then cache[other], own.raws[other] = nil, nil end
  return true
end

-- Returns nil for a submission that was never made. Otherwise it returns the hand-over from the
-- broker that made it, or ''.
function tasks.was_made(uid)
  local task = get(uid)
  return task and (task.handover or '') or tasks.tombstone(uid)
end

function tasks.tombstone(uid)
  return call('GET', prefix .. 'done:' .. uid) or tasks.is_buried(uid) and '' or nil
end

function tasks.is_buried(uid)
  return call('SISMEMBER', prefix .. 'buried:' .. string.sub(uid, 1, BATCH_LENGTH), uid) == 1
end

-- Returns the batch of the submission at `from`, and the place of the last in a row that has it too.
local function batch_at(uids, from)
  local batch, to = string.sub(uids[from], 1, BATCH_LENGTH), from
  while uids[to + 1] and string.sub(uids[to + 1], 1, BATCH_LENGTH) == batch do to = to + 1 end
  return batch, to
end

-- How many of these entries come before the first that was made already, or whose id is taken.
function tasks.count_new(uids, ids)
  local stored, listed, from = call('HMGET', named.tasks, unpack(uids)), call('HMGET', named.ids, unpack(ids)), 1
  while uids[from] do
    local batch, to = batch_at(uids, from)
    local buried = call('SMISMEMBER', prefix .. 'buried:' .. batch, unpack(uids, from, to))
    for i = from, to do
      if stored[i] or listed[i] or buried[i - from + 1] == 1 then return i - 1 end
    end
    from = to + 1
  end
  return #uids
end

-- Stores the id and the message of a call whose record is to follow, unless it was made already or its id is taken.
-- Should that record never come, the message is set aside as a stray.
function tasks.list_new(uid, id, message)
  if tasks.is_buried(uid) or call('HSETNX', named.ids, id, uid) == 0 then return false end
  if call('HSETNX', named.messages, uid, message) == 1 then return true end
  call('HDEL', named.ids, id)
  return false
end

-- The task or the block of `acquire` that has sent a request of this shape, for as long as it may be waiting for that.
function tasks.running_parent(shape)
  local parent = shape.parent and get(shape.parent)
  return parent and (parent.state == 'running' or parent.state == 'held') and parent or nil
end

function tasks.next_seq()
  meta.seq = meta.seq + 2
  return meta.seq
end

-- A pull takes it that the index of ids leads to the call that it ends. So a call with the same id changes the
-- record of the one before, which then is no entry, and ends no slot.
function tasks.create(task, message)
  if message then call('HSET', named.messages, task.uid, message) end
  if call('HSETNX', named.ids, task.id, task.uid) == 0 then
    local earlier = get(call('HGET', named.ids, task.id))
    if earlier then
      earlier.is_superseded = earlier.uid ~= task.uid or nil
      tasks.save(earlier)
    end
    call('HSET', named.ids, task.id, task.uid)
  end
  tasks.save(task)
end

local function leave_tombstones(batch, ...)
  local last = last_buried
  local is_fresh = batch == last.batch and math.abs(now - last.at) < SECOND
  if not is_fresh then last.batch, last.key, last.at = batch, prefix .. 'buried:' .. batch, now end
  call('SADD', last.key, ...)
  if not is_fresh then call('EXPIRE', last.key, TOMBSTONE_SECONDS) end
end

-- Forgets the messages of some submissions, and leaves each a tombstone that stops a repeated submit.
function tasks.bury(uids)
  local from = 1
  while uids[from] do
    local batch, to = batch_at(uids, from)
    leave_tombstones(batch, unpack(uids, from, to))
    from = to + 1
  end
  call('HDEL', named.messages, unpack(uids))
end

-- Takes these ids out of the index, where it leads to these submissions.
function tasks.unlist(uids, ids)
  local latest, forgotten = call('HMGET', named.ids, unpack(ids)), {}
  for i = 1, #uids do
    if latest[i] == uids[i] then forgotten[#forgotten + 1] = ids[i] end
  end
  if forgotten[1] then call('HDEL', named.ids, unpack(forgotten)) end
end

-- One that came through the broker is remembered for longer, and with the hand-over that brought it.
function tasks.forget(task)
  local uids = { task.uid }
  tasks.bury(uids)
  tasks.unlist(uids, { task.id })
  if task.handover or task.keep then
    call('SET', prefix .. 'done:' .. task.uid, task.handover or '', 'EX', task.keep or TOMBSTONE_SECONDS)
  end
  notes[task.uid] = nil
  drop(task.uid)
end

-- For a submission that is listed somewhere, and has no sound record. upkeep/strays.lua fails it,
-- unless it has done so already, and nothing is left but that listing.
function tasks.note_stray(uid)
  local is_left = call('HEXISTS', prefix .. 'messages', uid) == 1 or call('HEXISTS', prefix .. 'tasks', uid) == 1
    or call('SISMEMBER', prefix .. 'groups', uid) == 1
  if is_left then timers.set('stray', uid, now) end
end

function tasks.is_revoked(id)
  return meta.revokes and call('ZSCORE', prefix .. 'timers', 'revoke:' .. id) and true
end

function tasks.note_revoke(id, expiry)
  meta.revokes = math.max(meta.revokes or 0, expiry)
  timers.set('revoke', id, expiry)
end

timers.on('revoke', function()
  if meta.revokes and meta.revokes <= now then meta.revokes = nil end
end)
