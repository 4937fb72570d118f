-- The records of lines, and how many calls wait in them.
--
-- A call that is no more than its shape and its message is stored as an entry: its sender's bytes, and a
-- stamp with its place and time. Nothing decodes an entry, unless the scheduler comes to it. A line is
-- `open` while entries can be appended without a look at anything else.

local get, put, drop, own = store.table('lines', { has_layers = true })

-- A layer with the fields `state`, `seq`, `at` and `ready`.
local STAMP_START, STAMP = '\132\165state\167waiting\163seq\207', '>c20I8c4I8c7I8'
local STAMP_BYTES = struct.size(STAMP)

lines.get = get

function lines.save(line)
  put(line.id, line)
end

function lines.save_head(line)
  store.put_layer(own, line.id, { head = line.head, seq = line.seq })
end

function lines.close(line)
  if line.was_open then call('HDEL', prefix .. 'open', line.id) end
end

function lines.drop(line)
  lines.close(line)
  drop(line.id)
end

function lines.id_of(task)
  return task.line or store.digest(task.shape)
end

lines.key = memos.of(function(id) return prefix .. 'line:' .. id end)

-- Calls are counted by the families of their labels, taken together, and by each key.
function lines.count(line, amount)
  store.add('waiting', line.families, amount)
  local counted = line.counted or NONE
  for i = 1, #counted do store.add('waiting_keys', counted[i], amount) end
end

-- How many calls in line have a label, a key or a family; or with none given, how many there are.
function lines.waiting(label)
  if label and string.find(label, ':', 1, true) and string.sub(label, -2) ~= ':*' then
    return store.number('waiting_keys', label)
  end
  local stored, sum = call('HGETALL', named.waiting), 0
  local function add(families, count)
    if not label or string.find('\n' .. families .. '\n', '\n' .. label .. '\n', 1, true) then sum = sum + count end
  end
  for i = 1, #stored, 2 do add(stored[i], stored[i + 1]) end
  for families, count in pairs(store.added('waiting')) do add(families, count) end
  return sum
end

function lines.open(line)
  call('HSET', prefix .. 'open', line.id, pack({ line.families, line.counted or NONE, meta.revokes ~= nil }))
  line.was_open = true
  lines.save(line)
end

-- After any change that may give a submit more to do. The next one opens its line again.
function lines.close_all()
  call('UNLINK', prefix .. 'open')
end

-- Gives an entry the next place, which is the second result.
function lines.stamped(entry)
  local seq = tasks.next_seq()
  return entry .. struct.pack(STAMP, STAMP_START, seq, '\162at\207', now, '\165ready\207', now), seq
end

-- Returns nil if the line is not open to it, and else whether the entry is new. It needs no `meta`.
function lines.append(id, uid, task_id, entry, message)
  local open = call('HGET', named.open, id)
  open = open and store.constant(open)
  if not open or open[3] and call('ZSCORE', named.timers, 'revoke:' .. task_id) then return nil end
  if tasks.is_buried(uid) then return false end
  if call('HSETNX', named.ids, task_id, uid) == 0 then return nil end
  local record, seq = lines.stamped(entry)
  if call('HSETNX', named.tasks, uid, record) == 0 then return false end
  call('HSET', named.messages, uid, message)
  call('ZADD', prefix .. 'line:' .. id, store.digits(seq), uid)
  call('HINCRBY', named.waiting, open[1], '1')
  for i = 1, #open[2] do call('HINCRBY', named.waiting_keys, open[2][i], '1') end
  return true
end

-- Returns the place of a stored record and when it was sent, if it is an entry.
function lines.stamp(raw)
  if not raw or #raw <= STAMP_BYTES then return nil end
  local start, seq, at = struct.unpack('>c20I8xxxxI8', raw, #raw - STAMP_BYTES + 1)
  if start == STAMP_START then return seq, at end
end
