-- A blocked line waits in a wait set: that of the limit in its way, or one shared by lines that ask the
-- same of a host apart from the amount of one label, their size. Wait sets for hosts are listed in
-- indexes, so that a release finds the wait sets it can help, oldest first.
--
--   <kind>:<label>  undeclared:<label>  host:<digest>   for tasks
--   group:<line>  lender:<line>     for one gang or reservation, or one line that borrows
--   either:<digest>                 for tasks with a list of requests
--   preempting:<line>  warm:<key>   for a line that waits for its victims; for a process with its set-up
--   batch:<line>                    for a line that waits for more calls
-- Lines that may pass hold-backs wait apart, in exempt:<kind>:<label>, host_exempt: and group_exempt:.
--
-- What makes this cheap: no host fits a line in a host wait set, unless a wake for it is pending.

local LOOKAHEAD, SCAN = 32, 96
-- A wait set of so few lines is searched sooner in memory than through Redis.
local FEW = 128
local stale = {}
on_each_call(function() stale = next(stale) and {} or stale end)

-- By wait set: the `count` of its lines, and their `sizes` and `orders` by id.
local known
store.on_forget(function() known = {} end)

-- With no `size`, the line is leaving.
local function note(line, size)
  local few, id = known[line.wait_set], line.id
  if not few then return end
  few.count = few.count + (size and 1 or 0) - (few.sizes[id] and 1 or 0)
  few.sizes[id], few.orders[id] = size, size and line.order
  if few.count > FEW then known[line.wait_set] = nil end
end

function wait_sets.of_limit(id, is_exempt)
  return is_exempt and 'exempt:' .. id or id
end

-- Whether its lines are single tasks, each of which takes a slot of its host.
function wait_sets.takes_slots(wait_set)
  return string.sub(wait_set, 1, 4) == 'host'
end

-- `meta.parked` counts the lines by what wakes them, so that a release skips the kinds that have none.
local function add(kind, amount)
  local sum = (meta.parked[kind] or 0) + amount
  meta.parked[kind] = sum > 0 and sum or nil
end

local function count(line, amount)
  local index = line.indexes and line.indexes[1]
  local kind = not index and string.match(line.wait_set, '^[^:]*')
    or index == SLOTS and 'host' or index == 'any' and 'group' or 'named_host'
  add(kind, amount)
  ties.count_line(line, amount)
  if index and line.shape.alternatives then add('either', amount) end
  if kind == 'host' and line.shape.bundles[1].needs[THREAD_SLOTS] then add('thread', amount) end
end

function wait_sets.leave(line)
  if not line.wait_set then return end
  count(line, -1)
  note(line, nil)
  ranking.remove(line)
  call('ZREM', prefix .. 'wait_set:' .. line.wait_set, line.id)
  call('ZREM', prefix .. 'sizes:' .. line.wait_set, line.id)
  stale[line.wait_set] = line.indexes
  line.wait_set, line.size, line.indexes = nil, nil, nil
end

-- Records a change of the line's order. One that is `earlier` may move its wait set up the indexes.
function wait_sets.reorder(line, earlier)
  if not line.wait_set then return end
  if earlier and line.indexes and wakes.may_skip(line.order) then
    local id, order = wait_sets.first(line.wait_set)
    if id and order > line.order then wakes.revisit(line.wait_set) end
  end
  call('ZADD', prefix .. 'wait_set:' .. line.wait_set, store.digits(line.order), line.id)
  note(line, line.size)
  stale[line.wait_set] = line.indexes
end

function wait_sets.enter(line, wait_set, size, indexes)
  if line.wait_set == wait_set and line.size == size then return end
  wait_sets.leave(line)
  causes.change(line, wait_set)
  line.wait_set, line.size, line.indexes = wait_set, size, indexes
  count(line, 1)
  call('ZADD', prefix .. 'sizes:' .. wait_set, store.digits(size), line.id)
  wait_sets.reorder(line, true)
  line.called_at = nil
  ranking.add(line)
  lines.save(line)
end

function wait_sets.line(id)
  return (assert(lines.get(id), 'a wait set lists a line that has no record'))
end

-- Returns the id and order of the wait set's oldest line.
function wait_sets.first(wait_set)
  local first = call('ZRANGE', prefix .. 'wait_set:' .. wait_set, '0', '0', 'WITHSCORES')
  return first[1], tonumber(first[2])
end

-- Whether an older line that is no bigger already waits here, which proves that no host fits.
function wait_sets.proves_full(wait_set, line, size)
  local id, order = wait_sets.first(wait_set)
  return id and order < line.order and tonumber(call('ZSCORE', prefix .. 'sizes:' .. wait_set, id)) <= size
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

local function scores(key)
  local listed, found = call('ZRANGE', key, '0', '-1', 'WITHSCORES'), {}
  for i = 1, #listed, 2 do found[listed[i]] = tonumber(listed[i + 1]) end
  return found
end

local function read_if_few(wait_set)
  local orders = prefix .. 'wait_set:' .. wait_set
  local length = call('ZCARD', orders)
  if length > FEW then return nil end
  known[wait_set] = { count = length, orders = scores(orders), sizes = scores(prefix .. 'sizes:' .. wait_set) }
  store.remember(64 * length)
  return known[wait_set]
end

local function first_among(few, most, free)
  local orders, oldest, first = few.orders, nil, math.huge
  for id, size in next, few.sizes do
    if size <= most and orders[id] < first then oldest, first = id, orders[id] end
  end
  local left = oldest and free(first) or 0
  if left <= 0 then return nil end
  if few.sizes[oldest] <= left then return oldest, first end
  return first_among(few, left, free)
end

-- Returns a line whose size is at most `free(order)`, and its order. Lines that are older than a
-- hold-back may take more than the rest, so none of those is skipped. Where that takes several looks,
-- the last result is true, and the order is the `cursor` for the next.
function wait_sets.first_fitting(wait_set, free, cursor)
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

function wait_sets.reindex()
  for wait_set, indexes in pairs(stale) do
    local order = call('ZRANGE', prefix .. 'wait_set:' .. wait_set, '0', '0', 'WITHSCORES')[2]
    for i = 1, #indexes do
      local index = prefix .. 'index:' .. indexes[i]
      if order then call('ZADD', index, order, wait_set) else call('ZREM', index, wait_set) end
    end
    stale[wait_set] = nil
  end
end

store.before_commit(wait_sets.reindex)
