-- A blocked line waits in a room: that of the cap in its way, or one shared by the lines that ask
-- the same of a host apart from the amount of one label, their size. Rooms for hosts are listed in
-- indexes, so that a release finds the rooms it can help, oldest first.
--
-- What makes this cheap: no host fits a line in a host room, unless a wake for it is pending.

local LOOKAHEAD = 32
local stale = {}

function rooms.of_cap(label, passes)
  return (passes and 'p' or 'c') .. label
end

function rooms.leave(line)
  if not line.room then return end
  call('ZREM', prefix .. 'room:' .. line.room, line.id)
  call('ZREM', prefix .. 'sizes:' .. line.room, line.id)
  stale[line.room] = line.indexes
  line.room, line.indexes = nil, nil
end

-- Records a change of the line's order.
function rooms.reorder(line)
  if not line.room then return end
  call('ZADD', prefix .. 'room:' .. line.room, line.order, line.id)
  stale[line.room] = line.indexes
end

function rooms.enter(line, room, size, indexes)
  if line.room == room then return end
  rooms.leave(line)
  line.room, line.indexes = room, indexes
  call('ZADD', prefix .. 'sizes:' .. room, size, line.id)
  rooms.reorder(line)
  lines.save(line)
end

-- Returns the id and order of the room's oldest line.
function rooms.first(room)
  local first = call('ZRANGE', prefix .. 'room:' .. room, 0, 0, 'WITHSCORES')
  return first[1], tonumber(first[2])
end

-- Whether an older line that is no bigger already waits here, which proves that no host fits.
function rooms.proves_full(room, line, size)
  local id, order = rooms.first(room)
  return id and order < line.order and tonumber(call('ZSCORE', prefix .. 'sizes:' .. room, id)) <= size
end

-- Returns a line whose size is at most `free(order)`: the oldest among the first few, or else,
-- to stay bounded among thousands of sizes, the largest that fits.
function rooms.first_fitting(room, free, tried)
  local sizes = prefix .. 'sizes:' .. room
  if call('ZCOUNT', sizes, '-inf', free(-1)) == 0 then return nil end
  local front = call('ZRANGE', prefix .. 'room:' .. room, 0, LOOKAHEAD - 1, 'WITHSCORES')
  local ids = {}
  for i = 1, #front, 2 do ids[#ids + 1] = front[i] end
  for i, size in ipairs(call('ZMSCORE', sizes, unpack(ids))) do
    local order = tonumber(front[2 * i])
    if not tried[ids[i]] and tonumber(size) <= free(order) then return ids[i], order end
  end
  for _, id in ipairs(call('ZREVRANGEBYSCORE', sizes, free(math.huge), '-inf', 'LIMIT', 0, 4)) do
    if not tried[id] then return id, tonumber(call('ZSCORE', prefix .. 'room:' .. room, id)) end
  end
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
