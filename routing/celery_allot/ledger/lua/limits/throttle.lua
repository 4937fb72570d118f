-- A label whose service has refused a call is paused, and then reopens with one call. Each success lets one more
-- run at once. If the service refuses again, its starts are also paced: a little below what it was seen to
-- take, then at that, then ever faster, until the throttle is forgotten. A record of `throttles` has
--   token                    only what happens to later leases is news
--   refusals, closed_at      in a row, and since when
--   opened_at, served        the first start since then, and how many have succeeded
--   running, gap, last_at    of those that have started: how many run, and about how far apart they were
--   before                   the same, of the time before: { served, open, closed, pace }
--   ceiling, span, paced_at  starts a second; how long it takes to get back to that, from when
--   has_sent                 one of those has sent a call
--   next_at, ends_at

local kind = { name = 'throttle', setting = 'throttle', is_per_call = true }

local LONGEST_PAUSE, UNHEARD = 300 * SECOND, 600 * SECOND
-- A refusal costs a pause, so the next one is risked only after ten times as long.
local SPANS, SHORTEST_SPAN, LONGEST_SPAN = 10, 10 * SECOND, 60 * SECOND
local ANCESTORS = 8
local MARGIN, CATCH_UP = 0.08, SECOND / 50

local get, put, drop = store.table('throttles', {
  read = function(raw, label) return records.decode('throttles', label, raw) end,
})

local function pace_of(state)
  if not state.ceiling then return nil end
  local past = math.min((now - state.paced_at) / state.span - 1, 2)
  return state.ceiling * (past <= 0 and 1 + MARGIN * past or 2 ^ (2 * past * past))
end

local function save(label, state)
  put(label, state)
  timers.set('throttle', label, state.next_at and state.next_at > now and state.next_at or state.ends_at)
end

local function close(label, state)
  local closed = { refusals = 0, closed_at = now }
  if state and state.served > 0 then
    local open, pace = now - state.opened_at, pace_of(state)
    closed.before = {
      served = state.served, open = open, closed = state.opened_at - state.closed_at,
      pace = pace and state.gap and math.min(pace, SECOND / state.gap),
    }
  elseif state then
    closed.refusals, closed.closed_at, closed.before = state.refusals, state.closed_at, state.before
  end
  closed.token, closed.refusals, closed.served, closed.running = meta.token, closed.refusals + 1, 0, 0
  labels.set_live(kind, label, true)
  return closed
end

-- The lease with this token was refused. `length` is for how long, if the service has said.
function throttle.note(label, token, length)
  local state = get(label)
  if not state or token > state.token then
    state = close(label, state)
    length = length or math.min(2 ^ (state.refusals - 1) * SECOND, LONGEST_PAUSE)
  end
  if not length then return end
  state.ends_at = math.max(state.ends_at or 0, now + length + UNHEARD)
  pause.begin(label, 'throttle:' .. store.digits(token), length)
  meta.throttles = true
  save(label, state)
end

local function under(label)
  local set_on = (labels.spec(label) or NONE).set_on
  return set_on and set_on.throttle
end

local function is_probe(uid, label, state)
  local task = uid and tasks.get(uid) or NONE
  for _, member in ipairs(task.members or NONE) do
    if member ~= uid and is_probe(member, label, state) then return true end
  end
  return (task.probes or NONE)[label] == state.token
end

-- Whether something that the throttle has let through may be waiting for a request of this shape.
local function is_awaited(shape, label, state)
  for _ = 1, ANCESTORS do
    if shape.is_awaited and state.has_sent then return true end
    for _, uid in ipairs(shape.around or NONE) do
      if is_probe(uid, label, state) then return true end
    end
    if is_probe(shape.parent, label, state) or is_probe((shape.within or NONE).sub, label, state) then return true end
    local parent = tasks.running_parent(shape)
    if not parent then return false end
    shape = store.constant(parent.shape)
  end
end

function kind.stops(label, _, line)
  local state = get(under(label))
  if state and line and is_awaited(line.shape, under(label), state) then return nil end
  return state and (state.running > state.served or (state.next_at or 0) > now) and under(label) or nil
end

function kind.open(task)
  for label in pairs(meta.throttles and task.needs or NONE) do
    local state = under(label) and get(under(label))
    if state then
      local pace, gap = pace_of(state), state.last_at and math.max(now - state.last_at, 1)
      state.gap = gap and (state.gap and (3 * state.gap + gap) / 4 or gap)
      state.opened_at, state.last_at, state.running = state.opened_at or now, now, state.running + 1
      state.next_at = pace and math.max(state.next_at or 0, now - CATCH_UP) + math.floor(SECOND / pace)
      task.probes = records.with(task.probes, under(label), state.token)
      state.has_sent = state.has_sent or task.has_sent
      save(under(label), state)
    end
  end
end

function kind.send(task)
  for label, token in pairs(task.probes or NONE) do
    local state = get(label)
    if state and state.token == token and not state.has_sent then
      state.has_sent = true
      save(label, state)
      wakes.limit('throttle', label)
    end
  end
end

local function reopen(state)
  local before = state.before
  state.span, state.paced_at = SHORTEST_SPAN, now
  if before then
    -- One long outage says nothing of what the service takes.
    local closed = math.min(before.closed, state.opened_at - state.closed_at)
    state.ceiling = before.open > closed and before.pace or before.served * SECOND / math.max(before.open, closed, 1)
    state.span = math.min(math.max(SPANS * closed, SHORTEST_SPAN), LONGEST_SPAN)
    state.next_at = state.opened_at + math.floor(SECOND / pace_of(state))
  end
  state.ends_at = now + 3 * state.span
end

function kind.close(task, has_succeeded)
  for label, token in pairs(task.probes or NONE) do
    local state = get(label)
    if state and state.token == token and state.running > 0 then
      if has_succeeded and state.served == 0 then reopen(state) end
      state.running, state.served = state.running - 1, state.served + (has_succeeded and 1 or 0)
      save(label, state)
      wakes.limit('throttle', label)
    end
  end
  task.probes = nil
end

function kind.on_timer(label)
  local state = get(label)
  wakes.limit('throttle', label)
  if state and state.ends_at > now then return save(label, state) end
  meta.throttles = call('HLEN', prefix .. 'throttles') > (state and 1 or 0) or nil
  drop(label)
  labels.set_live(kind, label, nil)
end

function kind.on_change(label)
  if not labels.live(label, 'throttle') then return end
  meta.throttles = true
  timers.set('throttle', label, now)
end

function kind.explain_stop(label, _, _, found)
  local state = get(under(label))
  if not (state and (kind.stops(label) or labels.spec(label).pause)) then return end
  found[#found + 1] = {
    cause = 'throttled', label = under(label), amount = state.refusals, total = state.served + 1,
    value = pace_of(state), ends = state.next_at and state.next_at > now and state.next_at or nil,
  }
end

limits.register(kind)
