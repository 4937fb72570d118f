-- A blocked line waits in a room: that of the cap or rate in its way, or one shared by lines that
-- ask the same of a host apart from the amount of one label, their size. Rooms for hosts are listed in
-- indexes, so that a release finds the rooms it can help, oldest first.
--
-- What makes this cheap: no host fits a line in a host room, unless a wake for it is pending.

local LOOKAHEAD = 32
local stale = {}

function rooms.of_cap(label, passes)
  return (passes and 'p' or 'c') .. label
end

function rooms.of_rate(label)
  return 'r' .. label
end

-- `meta.parked` counts the lines of each kind of room, so that a release skips the empty kinds:
-- c and p for caps, r for rates, and for hosts the first index, which is `any`, `slots` or (for all names) `@`.
local function count(line, amount)
  local index = line.indexes and line.indexes[1]
  local kind = index and (string.sub(index, 1, 1) == '@' and '@' or index) or string.sub(line.room, 1, 1)
  local sum = (meta.parked[kind] or 0) + amount
  meta.parked[kind] = sum > 0 and sum or nil
end

function rooms.leave(line)
  if not line.room then return end
  count(line, -1)
  call('ZREM', prefix .. 'room:' .. line.room, line.id)
  call('ZREM', prefix .. 'sizes:' .. line.room, line.id)
  stale[line.room] = line.indexes
  line.room, line.size, line.indexes = nil, nil, nil
end

-- Records a change of the line's order. One that is `earlier` may move its room up the indexes.
function rooms.reorder(line, earlier)
  if not line.room then return end
  if earlier and line.indexes and wakes.may_skip(line.order) then
    local id, order = rooms.first(line.room)
    if id and order > line.order then wakes.revisit(line.room) end
  end
  call('ZADD', prefix .. 'room:' .. line.room, line.order, line.id)
  stale[line.room] = line.indexes
end

function rooms.enter(line, room, size, indexes)
  if line.room == room and line.size == size then return end
  rooms.leave(line)
  line.room, line.size, line.indexes = room, size, indexes
  count(line, 1)
  call('ZADD', prefix .. 'sizes:' .. room, size, line.id)
  rooms.reorder(line, true)
  lines.save(line)
end

-- Returns the id and order of the room's oldest line.
function rooms.first(room)
  local first = call('ZRANGE', prefix .. 'room:' .. room, '0', '0', 'WITHSCORES')
  return first[1], tonumber(first[2])
end

-- Whether an older line that is no bigger already waits here, which proves that no host fits.
function rooms.proves_full(room, line, size)
  local id, order = rooms.first(room)
  return id and order < line.order and tonumber(call('ZSCORE', prefix .. 'sizes:' .. room, id)) <= size
end

-- Returns a line whose size is at most `free(order)`: the oldest among the first few, or else,
-- to stay bounded among thousands of sizes, the largest that fits.
function rooms.first_fitting(room, free)
  local sizes = prefix .. 'sizes:' .. room
  local most = free(-1)
  if most <= 0 or call('ZCOUNT', sizes, '-inf', most) == 0 then return nil end
  local least, start = free(math.huge), 0
  repeat
    local front = call('ZRANGE', prefix .. 'room:' .. room, start, start + LOOKAHEAD - 1, 'WITHSCORES')
    local ids, fits = {}, least
    for i = 1, #front, 2 do ids[#ids + 1] = front[i] end
    for i, size in ipairs(ids[1] and call('ZMSCORE', sizes, unpack(ids)) or ids) do
      local order = tonumber(front[2 * i])
      fits = free(order)
      if tonumber(size) <= fits then return ids[i], order end
    end
    start = start + LOOKAHEAD
    -- Lines that are older than a hold-back may take more than the rest, so none is skipped.
  until fits == least
  local id = call('ZREVRANGEBYSCORE', sizes, least, '-inf', 'LIMIT', '0', '1')[1]
  return id, id and tonumber(call('ZSCORE', prefix .. 'room:' .. room, id))
end

function rooms.reindex()
  for room, indexes in pairs(stale) do
    local id, order = rooms.first(room)
    for i = 1, #indexes do
      local index = prefix .. 'index:' .. indexes[i]
      if id then call('ZADD', index, order, room) else call('ZREM', index, room) end
    end
    stale[room] = nil
  end
end
