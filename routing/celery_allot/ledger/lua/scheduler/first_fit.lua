-- Finds the oldest line of a wait set whose size fits.

local LOOKAHEAD, SCAN = 32, 96
-- A wait set of so few lines is searched sooner in memory than through Redis.
local FEW = 512

-- By wait set: the `ids`, `sizes` and `orders` of its lines, and the `places` that they have in those lists.
local known
store.on_forget(function() known = {} end)

local function put(few, at, id, size, order)
  few.ids[at], few.sizes[at], few.orders[at] = id, size, order
  if id then few.places[id] = at end
end

-- With no `size`, the line is leaving.
function first_fit.note(line, size)
  local few = known[line.wait_set]
  if not few then return end
  local at, last = few.places[line.id], #few.ids
  if size then
    put(few, at or last + 1, line.id, size, line.order)
    if few.ids[FEW + 1] then known[line.wait_set] = nil end
  elseif at then
    put(few, at, few.ids[last], few.sizes[last], few.orders[last])
    put(few, last)
    few.places[line.id] = nil
  end
end

-- Returns the oldest of the `limit` lines after the order `after` that is no bigger than `most`, and its order.
-- If none is, the order is that of the last, or nil when there are no more.
local function next_up_to(wait_set, most, after, limit)
  local orders = prefix .. 'wait_set:' .. wait_set
  local ids = call('ZRANGEBYSCORE', orders, after and '(' .. after or '-inf', '+inf', 'LIMIT', '0', store.digits(limit))
  for i, size in ipairs(ids[1] and call('ZMSCORE', prefix .. 'sizes:' .. wait_set, unpack(ids)) or ids) do
    if tonumber(size) <= most then return ids[i], tonumber(call('ZSCORE', orders, ids[i])) end
  end
  return nil, ids[limit] and tonumber(call('ZSCORE', orders, ids[limit]))
end

local function oldest_of(wait_set, ids)
  local oldest, first
  for i, order in ipairs(ids[1] and call('ZMSCORE', prefix .. 'wait_set:' .. wait_set, unpack(ids)) or ids) do
    order = tonumber(order)
    if not first or order < first then oldest, first = ids[i], order end
  end
  return oldest, first
end

-- The oldest line of a size up to `most`; or, where thousands are, perhaps the oldest of the largest.
local function first_up_to(wait_set, most)
  local oldest = call('ZRANGE', prefix .. 'wait_set:' .. wait_set, '0', store.digits(LOOKAHEAD - 1))
  for _, id in ipairs(oldest) do
    local line = wait_sets.line(id)
    if line.size <= most then return id, line.order end
  end
  if not oldest[LOOKAHEAD] then return nil end
  return oldest_of(wait_set, call('ZREVRANGEBYSCORE', prefix .. 'sizes:' .. wait_set, most, '-inf',
    'LIMIT', '0', store.digits(LOOKAHEAD)))
end

local function read_if_few(wait_set)
  local orders = prefix .. 'wait_set:' .. wait_set
  if call('ZCARD', orders) > FEW then return nil end
  local few = { ids = {}, sizes = {}, orders = {}, places = {} }
  local listed = call('ZRANGE', orders, '0', '-1', 'WITHSCORES')
  for i = 2, #listed, 2 do put(few, i / 2, listed[i - 1], nil, tonumber(listed[i])) end
  local sizes = few.ids[1] and call('ZMSCORE', prefix .. 'sizes:' .. wait_set, unpack(few.ids)) or NONE
  for i = 1, #sizes do few.sizes[i] = tonumber(sizes[i]) or math.huge end
  store.remember(64 * #sizes)
  known[wait_set] = few
  return few
end

local function first_among(few, most, free)
  local sizes, orders, oldest, first = few.sizes, few.orders, nil, math.huge
  for i = 1, #sizes do
    if sizes[i] <= most and orders[i] < first then oldest, first = i, orders[i] end
  end
  local left = oldest and free(first) or 0
  if left <= 0 then return nil end
  if sizes[oldest] <= left then return few.ids[oldest], first end
  return first_among(few, left, free)
end

-- Returns a line whose size is at most `free(order)`, and its order. Lines that are older than a
-- hold-back may take more than the rest, so none of those is skipped. Where that takes several looks,
-- the last result is true, and the order is the `cursor` for the next.
function first_fit.find(wait_set, free, cursor)
  local sizes, most = prefix .. 'sizes:' .. wait_set, free(-1)
  if most <= 0 then return nil end
  if known[wait_set] then return first_among(known[wait_set], most, free) end
  local small = call('ZCOUNT', sizes, '-inf', most)
  if small == 0 then return nil end
  local few = read_if_few(wait_set)
  if few then return first_among(few, most, free) end
  local least = free(math.huge)
  while least < most do
    local limit = cursor and SCAN or LOOKAHEAD
    local id, order
    if small <= limit then
      id, order = oldest_of(wait_set, call('ZRANGEBYSCORE', sizes, '-inf', most))
    else
      id, order = next_up_to(wait_set, most, cursor, limit)
    end
    local left = order and free(order) or least
    if left >= most then return id, order, not id end
    most = left
  end
  if least > 0 then return first_up_to(wait_set, least) end
end
