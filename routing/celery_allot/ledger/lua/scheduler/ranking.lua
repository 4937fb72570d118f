-- Finds, among the lines of a wait set that have keys, the one whose keys have used least.
--
-- Each wait set has a tree for each priority. A line's path in it is its keys, first the one with the most
-- calls waiting: so tenants are ranked within a model that they all call, and documents within their tenant.
--   ranks:<priority>\n<wait set>[\n<key>...]   the next keys, by use.score as it was when last looked at
--   the same, and a last \n                    the lines whose path ends here, by their heads' places
--   ranks:<priority>                           the wait sets for hosts, by the lowest score in each

local REFRESHES, WAIT_SETS = 8, 4
local UNUSED = 2 ^ 52

local function top(line)
  return prefix .. 'ranks:' .. store.digits(line.shape.priority or 0)
end

local function is_for_hosts(line)
  return line.indexes and string.sub(line.wait_set, 1, 7) ~= 'lender:'
end

local function path_of(line)
  if not line.keys[2] then return line.keys end
  local path, counts = { unpack(line.keys) }, {}
  for _, key in ipairs(path) do counts[key] = lines.waiting(key) end
  table.sort(path, function(a, b) return counts[a] > counts[b] or counts[a] == counts[b] and a < b end)
  return path
end

local function node_of(line, depth)
  return table.concat({ top(line), line.wait_set, unpack(line.path, 1, depth) }, '\n')
end

function ranking.remove(line)
  if not line.path then return end
  local depth = #line.path
  local node = node_of(line, depth)
  call('ZREM', node .. '\n', line.id)
  while depth >= 0 and call('EXISTS', node, node .. '\n') == 0 do
    node = depth > 0 and node_of(line, depth - 1) or top(line)
    if depth > 0 or is_for_hosts(line) then call('ZREM', node, line.path[depth] or line.wait_set) end
    depth = depth - 1
  end
  line.path = nil
end

-- Lists a line that waits, or brings its entries up to date. Keys that have used nothing go oldest first.
function ranking.add(line)
  if not (line.keys and line.wait_set) or line.called_at then return end
  scarcity.note(line)
  local path = path_of(line)
  if not records.are_equal(path, line.path) then
    ranking.remove(line)
    line.path = path
    lines.save(line)
  end
  local node, resources = node_of(line, 0), scarcity.resources(line, line.wait_set)
  for depth, key in ipairs(path) do
    local score = store.digits(use.score(key, resources) or math.max(line.seq, 0) - UNUSED)
    call('ZADD', node, score, key)
    if depth == 1 and is_for_hosts(line) then call('ZADD', top(line), 'LT', score, line.wait_set) end
    node = node .. '\n' .. key
  end
  call('ZADD', node .. '\n', store.digits(line.seq), line.id)
end

-- A key's level rises unseen while its tasks run, and when it is served from another wait set.
local function least_used(node, resources)
  local first
  for _ = 1, REFRESHES do
    first = call('ZRANGE', node, '0', '1', 'WITHSCORES')
    local score = first[1] and use.score(first[1], resources)
    if not (first[3] and score and score > first[4] + 1) then return first[1], score or first[2] end
    call('ZADD', node, store.digits(score), first[1])
  end
  return first[3], first[4]
end

local function first_under(node, resources, is_top)
  local key, score = least_used(node, resources)
  local id = not is_top and call('ZRANGE', node .. '\n', '0', '0')[1]
  local own = id and assert(lines.get(id), 'a ranking lists a line that has no record')
  local below = key and first_under(node .. '\n' .. key, resources)
  return own and not (below and below.seq < own.seq) and own or below, score
end

-- The first line of a wait set, at the priority of `line`. `is_listed` says that it is one of the below.
function ranking.first(line, wait_set, is_listed)
  local first, score = first_under(top(line) .. '\n' .. wait_set, scarcity.resources(line, wait_set), true)
  if first and is_listed then call('ZADD', top(line), store.digits(score), wait_set) end
  return first
end

-- The first of the lines that wait with this one, and whose paths start with the same key.
function ranking.first_of_kin(line)
  return line.path and (first_under(node_of(line, 1), scarcity.resources(line, line.wait_set)))
end

-- The wait sets for hosts that have the least used keys.
function ranking.wait_sets(line)
  return call('ZRANGE', top(line), '0', store.digits(WAIT_SETS - 1))
end
