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

local stale = {}
on_each_call(function() stale = next(stale) and {} or stale end)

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
  first_fit.note(line, nil)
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
  first_fit.note(line, line.size)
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
