-- Requests of one shape wait in one line, and only its head is looked at. A line's order is its
-- priority, then its head's place in time. A line with a key has a turn instead, a new one after each grant,
-- which it may pass to a key that has used less (shares.lua). Places are even and turns are odd, so no two
-- lines have the same order. New turns come after each call with no key that a later call with a key has passed,
-- and no further, so that neither kind of line starves the other.

local PRIORITY_STEP = 2 ^ 47

local function next_turn(count)
  meta.turn = meta.turn + 2 * (count or 1)
  meta.seq = math.max(meta.seq, meta.turn - 1)
  return meta.turn
end

local function add_to(field, amount)
  local sum = (meta[field] or 0) + amount
  meta[field] = sum > 0 and sum or nil
end

local function create(id, task, turn)
  local line = { id = id, shape = store.constant(task.shape), head = task.uid, seq = task.seq }
  local families, seen = {}, {}
  for _, bundle in ipairs(line.shape.bundles) do
    for label in pairs(bundle.needs) do
      local family = labels.family(label)
      if family ~= label and not seen[label] then
        line.counted = line.counted or {}
        table.insert(line.counted, label)
        line.keys = line.keys or family ~= 'one_per_host:*' and {} or nil
        if family ~= 'one_per_host:*' then table.insert(line.keys, label) end
      end
      if not seen[family] then families[#families + 1] = family end
      seen[family], seen[label] = true, true
    end
  end
  table.sort(families)
  line.families, line.varies, meta.newest = table.concat(families, '\n'), task.line and true, meta.token
  if line.shape.within then
    call('SADD', prefix .. 'borrowers:' .. line.shape.within.sub, id)
    add_to('borrowing', 1)
  end
  local priority = line.shape.priority or 0
  meta.top = meta.lines and math.min(meta.top or 0, priority) or priority
  add_to('lines', 1)
  if line.keys then
    table.sort(line.keys)
    if not meta.keyed and line.seq > 0 then meta.turn = line.seq - 1 end
    add_to('keyed', 1)
    line.turn = turn or next_turn()
  end
  return line
end

local function close(line)
  if line.hold then holds.drop(line) end
  if line.keys then add_to('keyed', -1) end
  if line.shape.within then
    call('SREM', prefix .. 'borrowers:' .. line.shape.within.sub, line.id)
    add_to('borrowing', -1)
  end
  add_to('lines', -1)
  local wait_set = line.wait_set
  wait_sets.leave(line)
  preemption.leave(line, wait_set)
  lines.drop(line)
end

-- The order that a line with no key has when a call of this place is its head.
function waiting.order_of(line, seq)
  return (line.shape.priority or 0) * PRIORITY_STEP + seq
end

-- The order that its head or its turn gives a line. After a pull, `line.order` may be earlier.
function waiting.order_now(line)
  return waiting.order_of(line, line.turn or line.seq)
end

function waiting.priority_at(order)
  return math.floor((order + PRIORITY_STEP / 2) / PRIORITY_STEP)
end

-- After a change of the line's head or turn.
function waiting.reorder(line)
  if line.hold then holds.drop(line) end
  local was = line.order
  line.order = waiting.order_now(line)
  local is_earlier = not was or line.order < was
  if is_earlier then line.shortlists = nil end
  wait_sets.reorder(line, is_earlier)
  if is_earlier or not line.wait_set or line.victims then wakes.line(line) end
  lines.save(line)
end

-- Returns whether pulls had left the line's order behind.
function waiting.catch_up(line)
  if line.keys or line.order == waiting.order_now(line) then return false end
  waiting.reorder(line)
  return true
end

local function set_head(line, uid, seq)
  line.head, line.seq = uid, seq
  line.is_overtaken, line.patience, line.has_passed, line.warm_since = nil, nil, nil, nil
  waiting.reorder(line)
  ranking.add(line)
end

-- A new line with a key may be given its `turn`. Returns the line.
function waiting.add(task, turn)
  limits.tell('file', task)
  if task.line then varying.choose_line(task) end
  local id = lines.id_of(task)
  local line = lines.get(id)
  if not line then
    line = create(id, task, turn)
    waiting.reorder(line)
  else
    if line.varies then varying.lower_amounts(line, task) end
    if batches.is_filling(line) then wakes.line(line) end
    if task.seq < line.seq then
      set_head(line, task.uid, task.seq)
      wakes.line(line)
    end
  end
  call('ZADD', lines.key(id), store.digits(task.seq), task.uid)
  lines.count(line, 1)
  task.state, task.ready = 'waiting', task.ready or now
  tasks.save(task)
  return line
end

-- For a line whose first `count` calls have been taken off its list. `uid` is next, at `seq`, if any is.
-- `served` is the place of the last of them, if they were granted. After a pull, a line keeps its order, which
-- is then too early, until `catch_up`.
function waiting.advance(line, count, uid, seq, served, is_pulled)
  lines.count(line, -count)
  if not uid then return close(line) end
  if is_pulled and line.keys then next_turn(count) end
  if is_pulled and (line.keys or not (line.hold or line.victims or line.is_overtaken)) then
    line.head, line.seq = uid, seq
    return lines.save_head(line)
  end
  if served and line.keys then line.turn, line.called_at = next_turn(), nil end
  set_head(line, uid, seq)
end

local function take_off(line, uid, served)
  if call('ZREM', lines.key(line.id), uid) == 0 and line.head ~= uid then return end
  if line.victims then wakes.line(line) end
  if line.head ~= uid then return lines.count(line, -1) end
  local first = call('ZRANGE', lines.key(line.id), '0', '0', 'WITHSCORES')
  waiting.advance(line, 1, first[1], tonumber(first[2]), served)
end

-- Before the head of a line with keys is granted on this host.
function waiting.note_pass(line, plan, host)
  if meta.lines == meta.keyed or line.seq < meta.turn then return end
  local latest_turn = waiting.order_of(line, meta.turn)
  local passed = slots.oldest_rival(line, plan, host, store.digits(latest_turn + 1))
  if passed < waiting.order_of(line, line.seq) then meta.turn = meta.turn + passed - latest_turn - 1 end
end

-- Takes a request out of its line. `served` is that line, if the request is being granted.
function waiting.remove(task, served)
  local line = served or lines.get(lines.id_of(task))
  task.waited_for = line and causes.of_call(line, task.ready)
  take_off(line, task.uid, served and task.seq)
end

-- Returns the record of the line's head. If that is lost or garbled, the line goes on without it.
function waiting.head(line)
  local uid = line.head
  local task = tasks.get(uid)
  if task and task.state == 'waiting' then return task end
  limits.tell('lose', uid, line)
  tasks.note_stray(uid)
  take_off(line, uid)
end

-- Gives a request that is in no line the shape that its task's definition now makes.
function waiting.redefine(task, redefined)
  task.shape, task.sizes, task.line, task.grain = redefined.shape, redefined.sizes, redefined.line, nil
end

-- Takes a call from `line` to the one that it now names, and returns that. A head takes the line's turn along.
function waiting.move(task, line)
  local turn = line.head == task.uid and line.turn
  if turn then line.turn, line.called_at = next_turn(), nil end
  take_off(line, task.uid)
  return waiting.add(task, turn)
end
