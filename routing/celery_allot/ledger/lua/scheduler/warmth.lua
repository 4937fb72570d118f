-- Calls with an affinity key have a line for each key, and spare themselves set-ups in two ways. A lease that
-- ends passes to its line's next call, ahead of older lines, for a bounded time. And a line that has room
-- elsewhere waits for the busy processes of its key, while they will be done before a new set-up would pay.

-- Until a set-up has been measured; and the most that one counts for.
local FIRST_GUESS, LONGEST_SET_UP = SECOND / 4, 300 * SECOND
-- In set-ups: how long a backlog must be to get another process, and how long a process may pass older lines.
local PAYS, TENURE = 2, 10
local LONGEST_TENURE, RIVALS = 600 * SECOND, 8

local function key_of(line)
  return not line.shape.bundles[1].needs[THREAD_SLOTS] and line.shape.affinity
end

local function wake(key)
  if meta.parked.warm then wakes.add('wait_set', 'warm:' .. key) end
end

timers.on('warm', wake)

local function calls_a_process(line, known)
  return call('ZCARD', lines.key(line.id)) / (known.running or 0)
end

-- Whether a line of another key, which waits for the same room, has more calls for each of its processes.
local function is_needed_more(line, plan, backlog)
  local where = plans.wait_set(plan, line)
  for _, id in ipairs(call('ZRANGE', prefix .. 'wait_set:' .. where.name, 0, RIVALS - 1)) do
    local other = lines.get(id)
    local key = key_of(other)
    if key and key ~= key_of(line) and other.size <= where.size and other.shape.priority == line.shape.priority
      and calls_a_process(other, affinity.of(key)) > backlog then
      return true
    end
  end
end

-- For a line that has room. Returns whether it waits for a warm process instead.
function warmth.parks(line, plan)
  local key = key_of(line)
  local known = key and not line.shape.within and affinity.of(key)
  if not (known and known.running) or known.running < known.processes then return false end
  local set_up = known.cold and known.warm and math.min(known.cold - known.warm, LONGEST_SET_UP) or FIRST_GUESS
  local backlog = calls_a_process(line, known)
  local pays = (known.warm or 0) * backlog >= PAYS * set_up and not is_needed_more(line, plan, backlog)
  -- Those processes may be kept busy by other lines of the key, so one head waits for no longer than a set-up.
  local ends = math.min(known.since, line.warm_since or now) + set_up
  if pays or now >= ends then return false end
  if line.hold then holds.drop(line) end
  line.warm_since = line.warm_since or now
  lines.save(line)
  wait_sets.enter(line, 'warm:' .. key, 0)
  -- Its backlog grows unseen.
  timers.set_by('warm', key, math.ceil(math.min(ends, now + math.max(set_up / 8, FIRST_GUESS))))
  return true
end

-- For a lease with a key, which is about to be closed.
function warmth.note_end(task, began)
  wake(task.affinity)
  local id = began and not task.gang and not task.lender and lines.id_of(task)
  if id and lines.get(id) then wakes.add('warm', id, task.host, store.digits(task.tenure or task.granted)) end
end

local function sent(line)
  return (tasks.get(line.head) or NONE).ready or now
end

-- Whether the lines ahead all have processes of their own, and are no more than `span` behind.
local function are_served(line, rival, span)
  local ahead = call('ZRANGEBYSCORE', prefix .. 'wait_set:' .. (line.wait_set or ''), '-inf',
    '(' .. store.digits(line.order), 'LIMIT', 0, RIVALS)
  for _, id in ipairs(ahead) do
    local other = lines.get(id)
    local is_served = key_of(other) and affinity.of(key_of(other)).running
    if not is_served or sent(line) - sent(other) > span then return false end
  end
  return ahead[1] and #ahead < RIVALS and lines.get(ahead[1]).order <= rival
end

-- Only a line that has a key itself lets another go on in the room that it holds back.
local function may_pass(hold, line)
  local holder = hold and hold.order < line.order and lines.get(hold.line)
  return not holder or key_of(holder) and not (holder.victims or hold.followers)
end

local function may_go_on(line, plan, host, since)
  local known, rival = affinity.of(line.shape.affinity), slots.oldest_rival(line, plan, host.name)
  if rival > line.order or waiting.priority_at(rival) < (line.shape.priority or 0) then return false end
  for _, need in ipairs(plan.needs) do
    if not may_pass(usage.hold(need.id), line) then return false end
  end
  local span = math.min(TENURE * ((known.cold or 0) - (known.warm or 0)), LONGEST_TENURE)
  return may_pass(host.hold, line) and (now - since < span or are_served(line, rival, span))
end

-- A lease of the line has ended on this host. Its process has served the key `since` then.
function warmth.go_on(line, host, since)
  if not key_of(line) or line.victims or line.shape.within then return end
  local first = setmetatable({ order = -1 }, { __index = line })
  for _, plan in ipairs(alternatives.plans_of(line.shape)) do
    local target = placement.target(host, plan, -1, 'now')
    if placement.fits(plan.parts[1], target) and not grants.limit_in_the_way(first, plan)
      and may_go_on(line, plan, host, since) then
      grants.make(line, plan, { target }, since)
      return lines.get(line.id) and wakes.line(line)
    end
  end
end
