-- Appends entries (store/lines.lua) to lines that wait, with one command of each kind for all of them.

local MOST = 100
-- For the arguments of each command in turn, since a table that grows is built anew.
local buffer = {}

local ITEMS = 3
entries.ITEMS = ITEMS

-- A call is three items: a head, its Submission and its message. The head is empty unless the call can be an entry.
-- It then has its line (20 bytes), when it was sent or 0 for now (16 digits), the length of its submission (a byte),
-- that, and its id. Each further item would cost more than cutting it up.
local sub, byte = string.sub, string.byte

function entries.line_in(head)
  return sub(head, 1, 20)
end

function entries.sent_at(head)
  local at = tonumber(sub(head, 21, 36))
  return at and at > 0 and at < now and at or now
end

function entries.names_in(head)
  local last = 37 + (byte(head, 37) or 0)
  return sub(head, 38, last), sub(head, last + 1)
end

-- Returns the line, if it waits and no limit has to see each of its calls.
function entries.line_for(id)
  local line = id ~= '' and lines.get(id)
  return line and not line.shape.within and not batches.is_filling(line) and not plans.of(line.shape).is_per_call
    and line
end

-- Has a new call that the scheduler has left waiting written as an entry if it can be one, so that a slot can pull it.
function entries.keep(task, head, entry)
  if task.state ~= 'waiting' or task.is_superseded or not entries.line_for(entries.line_in(head)) then return end
  task.ready = task.at
  tasks.seal(task, (lines.stamped(entry, task.at, task.seq)))
end

-- Of the calls from the item `first` on, up to one that has no such line, is revoked, or has the id of an earlier one.
local function gather(items, first)
  local found, seen, places, uids, ids = {}, {}, {}, {}, {}
  for i = 1, math.min((#items - first + 1) / ITEMS, MOST) do
    local head = items[first + (i - 1) * ITEMS]
    local line, uid, id = entries.line_in(head), entries.names_in(head)
    found[line] = found[line] or entries.line_for(line) and {}
    if not found[line] or seen[id] or meta.revokes and tasks.is_revoked(id) then break end
    seen[id], places[i], uids[i], ids[i] = true, found[line], uid, id
  end
  return found, places, uids, ids
end

-- Returns the first item of the call at which it has stopped.
function entries.append(items, first)
  local found, places, uids, ids = gather(items, first)
  local count = uids[1] and tasks.count_new(uids, ids) or 0
  if count == 0 then return first end
  for i = 1, count do buffer[2 * i - 1], buffer[2 * i] = uids[i], items[first + i * ITEMS - 1] end
  call('HSET', named.messages, unpack(buffer, 1, 2 * count))
  for i = 1, count do
    local at = first + (i - 1) * ITEMS
    local own, record, seq = places[i], lines.stamped(items[at + 1], entries.sent_at(items[at]))
    local length = #own
    buffer[2 * i], own[length + 1], own[length + 2] = record, store.digits(seq), uids[i]
  end
  call('HSET', named.tasks, unpack(buffer, 1, 2 * count))
  for i = 1, count do buffer[2 * i - 1], buffer[2 * i] = ids[i], uids[i] end
  call('HSET', named.ids, unpack(buffer, 1, 2 * count))
  for id, own in pairs(found) do
    if own and own[1] then
      call('ZADD', lines.key(id), unpack(own))
      lines.count(lines.get(id), #own / 2)
    end
  end
  return first + count * ITEMS
end
