-- The requests that have an ordered label stand in its sequence, by their places, from when they are sent
-- until they have ended for good. Only the first may be granted. Places are shared by all sequences, so
-- requests with several cannot wait for each other. A gang stands there as one request.

local order = { name = 'order', setting = 'ordered', is_per_call = true, derived = 'sequence' }

function order.stricter() return true end

local function key(label)
  return prefix .. 'sequence:' .. label
end

local function at(label, rank)
  local found = call('ZRANGE', key(label), rank, rank, 'WITHSCORES')
  return found[1], tonumber(found[2])
end

-- `uid` has become the first, or has stopped being that. Its wait set is never woken as a whole.
local function wake(uid)
  local task = not meta.repair and assert(tasks.get(uid), 'a sequence lists a task that has no record')
  local line = task and task.state == 'waiting' and lines.get(lines.id_of(task))
  if line then wakes.line(line) end
end

local function remove(label, uid)
  local was_first = at(label, '0') == uid
  call('ZREM', key(label), uid)
  local first = was_first and at(label, '0')
  if first then wake(first) end
end

function order.forget(task, only)
  for label in pairs(task.ordered or NONE) do
    if (only or label) == label then
      remove(label, task.uid)
      task.ordered[label] = nil
      tasks.save(task)
    end
  end
  task.ordered = next(task.ordered or NONE) and task.ordered or nil
end

function order.lose(uid, line)
  for _, bundle in ipairs(line.shape.bundles) do
    for label in pairs(bundle.needs) do remove(label, uid) end
  end
end

-- `meta.ordered` has what the names of ordered labels start with.
function order.undeclare()
  meta.ordered = nil
end

function order.declare(label, settings)
  if settings.ordered then meta.ordered = records.with(meta.ordered, string.match(label, '^[^:]*:?'), true) end
end

local function may_be_ordered(task)
  for stem in pairs(meta.ordered or NONE) do
    if string.find(task.shape, stem, 1, true) then return true end
  end
  return task.ordered
end

local function ordered_labels(task)
  local found, known = {}, task.ordered or NONE
  for _, bundle in ipairs(store.constant(task.shape, task.line).bundles) do
    for label in pairs(bundle.needs) do
      found[label] = known[label] or (labels.spec(label) or NONE).ordered or nil
    end
  end
  return next(found) and found or nil
end

-- Lists a request in the sequences that it says it stands in.
function order.restore(task)
  for label in pairs(task.ordered or NONE) do
    local is_new = call('ZADD', key(label), task.seq, task.uid) == 1
    local second = is_new and at(label, '0') == task.uid and at(label, '1')
    if second then wake(second) end
  end
end

-- Puts a request in the sequences of the labels that it has now, and in no others.
function order.file(task)
  if not may_be_ordered(task) then return end
  local wanted = ordered_labels(task)
  for label in pairs(task.ordered or NONE) do
    if not (wanted or NONE)[label] then order.forget(task, label) end
  end
  task.ordered = wanted
  order.restore(task)
  tasks.save(task)
end

-- A retry or a replacement takes the place of its attempt. The retry of a lost task, and one that has come
-- through the broker, are known only by their id.
function order.succeeds(task, before)
  if not may_be_ordered(task) then return nil end
  local uid = not before and call('HGET', prefix .. 'ids', task.id)
  local found = before or uid and tasks.get(uid) or NONE
  local is_replaced = found.state == 'ending' or found.state == 'running' and (before or task.handover)
  return is_replaced and found.ordered and ordered_labels(task) and found or nil
end

-- A call may take the place of one that it replaces only if it is new, and so passes none in its sequences.
function order.bars_swap(task, other)
  for label in pairs(ordered_labels(task) or NONE) do
    if at(label, '-1') ~= other.uid or call('ZSCORE', key(label), task.uid) then return true end
  end
end

local function ahead_of(label, seq)
  local uid, first = at(label, '0')
  return uid and first < seq and uid or nil
end

-- A borrower has the turn of its lender.
function order.stops(label, _, line, is_borrowed)
  if is_borrowed then return nil end
  -- It may have been sent before the label was ordered.
  local head = tasks.get(line.head)
  if head and not (head.ordered or NONE)[label] then order.file(head) end
  return ahead_of(label, line.seq) and label
end

-- Its cap is no news while another call is ahead.
function order.explain_stop(label, _, plan, found)
  local ahead = plan.totals[label] and ahead_of(label, plan.line and plan.line.seq or math.huge)
  if not ahead then return end
  local place = #found + 1
  for i = #found, 1, -1 do
    local cause = found[i].label == label and found[i].cause
    if cause == 'parent' then return end
    if cause and cause ~= 'pause' then place = i end
    if cause == 'cap' or cause == 'hold_back' then table.remove(found, i) end
  end
  table.insert(found, place, { cause = 'ordered', label = label, amount = plan.totals[label], ahead = ahead })
end

function order.audit_task(task)
  for label in pairs(task.ordered or NONE) do
    if not call('ZSCORE', key(label), task.uid) then return 'has lost its place in ' .. label end
  end
end

function order.audit_line(line)
  local label = string.match(line.wait_set or '', '^order:(.*)')
  local first = label and at(label, '0')
  return first and call('HEXISTS', prefix .. 'tasks', first) == 0 and 'sequence:' .. label .. ' lists a lost task'
end

limits.register(order)
