-- Appends entries (store/lines.lua) to lines that wait, with one command of each kind for all of them.

local MOST = 100
-- For the arguments of each command in turn, since a table that grows is built anew.
local buffer = {}

-- How many items a call is: see calls/submit.lua.
entries.ITEMS = 6
local ITEMS = entries.ITEMS

-- Returns the line, if it waits and no limit has to see each of its calls.
function entries.line_for(id)
  local line = id ~= '' and lines.get(id)
  return line and not line.shape.within and not batches.is_filling(line) and not plans.of(line.shape).is_per_call
    and line
end

-- Of the calls from the item `first` on, up to one that has no such line, is revoked, or has the id of an earlier one.
local function gather(items, first)
  local found, seen, uids, ids = {}, {}, {}, {}
  for i = 1, math.min((#items - first + 1) / ITEMS, MOST) do
    local at = first + (i - 1) * ITEMS
    local line, id = items[at], items[at + 2]
    found[line] = found[line] or entries.line_for(line) and {}
    if not found[line] or seen[id] or meta.revokes and tasks.is_revoked(id) then break end
    seen[id], uids[i], ids[i] = true, items[at + 1], id
  end
  return found, uids, ids
end

-- Returns the first item of the call at which it has stopped.
function entries.append(items, first)
  local places, uids, ids = gather(items, first)
  local count = uids[1] and tasks.count_new(uids, ids) or 0
  if count == 0 then return first end
  for i = 1, count do buffer[2 * i - 1], buffer[2 * i] = uids[i], items[first + i * ITEMS - 2] end
  call('HSET', named.messages, unpack(buffer, 1, 2 * count))
  for i = 1, count do
    local at = first + (i - 1) * ITEMS
    local own, record, seq = places[items[at]], lines.stamped(items[at + 3], items[at + 5])
    local length = #own
    buffer[2 * i], own[length + 1], own[length + 2] = record, store.digits(seq), uids[i]
  end
  call('HSET', named.tasks, unpack(buffer, 1, 2 * count))
  for i = 1, count do buffer[2 * i - 1], buffer[2 * i] = ids[i], uids[i] end
  call('HSET', named.ids, unpack(buffer, 1, 2 * count))
  for id, own in pairs(places) do
    if own and own[1] then
      call('ZADD', lines.key(id), unpack(own))
      lines.count(lines.get(id), #own / 2)
    end
  end
  return first + count * ITEMS
end
