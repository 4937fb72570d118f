-- The records of lines, and how many calls wait in them.
--
-- A call that is no more than its shape and its message is stored as an entry: its sender's bytes, and a
-- stamp with its place and time. Nothing decodes an entry, unless the scheduler comes to it.

local get, put, drop, own = store.table('lines', {
  layer = function(line) return pack({ head = line.head, seq = line.seq }) end,
})

-- A layer with the fields `state`, `seq`, `at` and `ready`.
local STAMP_START, STAMP = '\132\165state\167waiting\163seq\207', '>c20I8c4I8c7I8'
local STAMP_BYTES = struct.size(STAMP)

lines.get = get

function lines.save(line)
  put(line.id, line)
end

function lines.save_head(line)
  store.put_layer(own, line.id)
end

function lines.drop(line)
  inbox.close_for(line)
  drop(line.id)
end

function lines.id_of(task)
  return task.line or store.digest(task.shape)
end

lines.key = memos.of(function(id) return prefix .. 'line:' .. id end)

local backlog
store.on_forget(function() backlog = nil end)

-- Calls are counted by the families of their labels, taken together, and by each key.
function lines.count(line, amount)
  backlog = backlog and backlog + amount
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

function lines.backlog()
  backlog = backlog or lines.waiting()
  return backlog
end

-- Gives an entry that was sent `at` that time its place, or else the next, which is the second result.
function lines.stamped(entry, at, place)
  local seq = place or tasks.next_seq()
  return entry .. struct.pack(STAMP, STAMP_START, seq, '\162at\207', at, '\165ready\207', at), seq
end

-- Returns the place of a stored record and when it was sent, if it is an entry.
function lines.stamp(raw)
  if not raw or #raw <= STAMP_BYTES then return nil end
  local start, seq, _, at = struct.unpack('>c20I8I4I8', raw, #raw - STAMP_BYTES + 1)
  if start == STAMP_START then return seq, at end
end
