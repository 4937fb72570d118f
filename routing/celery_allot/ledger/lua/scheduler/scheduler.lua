-- Works through the wakes, always taking the oldest line that any of them points to, for a bounded
-- number of steps. Each open wake has `order`, and `next`: the line or wait set that it is at.

local STEPS, OPEN, PAGE = 24, 40, 8

local peek, step = {}, {}

function peek.line(wake)
  local line = not wake.done and lines.get(wake.name)
  return line and line.id, line and line.order
end

function step.line(wake, line)
  wake.done = true
  grants.examine(line)
end

function peek.unhold(wake)
  return not wake.done and '' or nil, -1
end

function step.unhold(wake)
  wake.done = true
  holds.cancel(wake.name)
end

peek.warm = peek.unhold

function step.warm(wake)
  wake.done = true
  local line, host = lines.get(wake.name), hosts.get(wake.host)
  if line and host then warmth.go_on(line, host, tonumber(wake.cursor)) end
end

function peek.wait_set(wake)
  if wake.done then return nil end
  local id, order
  if wake.free then
    local is_cut_short
    id, order, is_cut_short = first_fit.find(wake.name, wake.free, wake.cursor)
    if is_cut_short then
      wake.cursor = store.digits(order)
      return '', order
    end
  else
    id, order = wait_sets.first(wake.name)
  end
  return id and wait_sets.line(id).id, order
end

-- Returns true if it has only learnt what would fit, which is not kept for another call.
function step.wait_set(wake, line)
  if line.wait_set ~= wake.name then return end
  local host = wake.host and hosts.get(wake.host)
  local result = grants.examine(line, host, true)
  if result == 'moved' then
    -- With no slot left, looking at the next line could only confirm it.
    wake.done = host and host.open and wait_sets.takes_slots(wake.name) and hosts.is_full(host)
  elseif result then
    wake.free = result
    return true
  else
    wake.done = true
  end
end

local function exhausted(wake)
  if not wake.host or wake.name == 'any' or string.sub(wake.name, 1, 1) == '@' then return false end
  local host = hosts.get(wake.host)
  return not host or not host.open or hosts.is_full(host)
    or (wake.name ~= SLOTS and accounts.free(host, wake.name) <= 0)
end

function peek.index(wake)
  if exhausted(wake) then return nil end
  if not wake.page or (wake.at > #wake.page and #wake.page == 2 * PAGE) then
    wait_sets.reindex()
    wake.page, wake.at = call('ZRANGEBYSCORE', prefix .. 'index:' .. wake.name,
      wake.cursor and '(' .. wake.cursor or '-inf', '+inf', 'WITHSCORES', 'LIMIT', '0', store.digits(PAGE)), 1
    if wake.page[1] and wake.host then wakes.passed(wake.host, tonumber(wake.page[#wake.page])) end
  end
  return wake.page[wake.at], tonumber(wake.page[wake.at + 1])
end

function step.index(wake)
  if not exhausted(wake) then wakes.add('wait_set', wake.next, wake.host) end
  wake.cursor, wake.at = wake.page[wake.at + 1], wake.at + 2
end

-- Sweeps come last: what they find is rare, and what they cost must not delay the rest.
function peek.sweep(wake)
  if wake.done or (wake.name ~= '' and not wait_sets.first(wake.name)) then return nil end
  return '', math.huge
end

function step.sweep(wake)
  local names = call('ZRANGEBYLEX', prefix .. 'names', wake.cursor and '(' .. wake.cursor or '-', '+',
    'LIMIT', 0, 1)
  wake.cursor, wake.done = names[1], not names[1]
  local host = names[1] and hosts.get(names[1])
  if host and wake.name ~= '' then wakes.add('wait_set', wake.name, host.name) end
end

function peek.all(wake)
  return not wake.done and '' or nil, math.huge
end

function step.all(wake)
  local page = call('HSCAN', prefix .. 'lines', wake.cursor or '0', 'COUNT', PAGE)
  wake.cursor, wake.done = page[1], page[1] == '0'
  for i = 1, #page[2], 2 do
    local line = lines.get(page[2][i])
    if line then
      if line.hold then holds.drop(line) end
      wait_sets.leave(line)
      lines.save(line)
      wakes.line(line)
    end
  end
end

-- Wakes a page of the lines that a hash or a set lists, once those of the page before have had their look.
local function wake_listed(wake, command, key, stride)
  local page = call(command, prefix .. key, wake.cursor or '0', 'COUNT', 2 * PAGE)
  wake.cursor, wake.done = page[1], page[1] == '0'
  for i = 1, #page[2], stride do
    local line = lines.get(page[2][i])
    if line then wakes.line(line) end
  end
end

function peek.borrowers(wake)
  return not wake.done and '' or nil, wake.cursor and math.huge or -1
end

function step.borrowers(wake)
  wake_listed(wake, 'SSCAN', 'borrowers:' .. wake.name, 1)
end

peek.holders = peek.borrowers

function step.holders(wake)
  wake_listed(wake, 'HSCAN', 'holding', 2)
end

local function advance(wake)
  wake.next, wake.order = peek[wake.kind](wake)
  return wake.next
end

local function admit(open)
  local used = 0
  while #open < OPEN and used < STEPS do
    local wake = wakes.take(#open < PAGE)
    if not wake then break end
    if advance(wake) then open[#open + 1] = wake end
    used = used + 1 / 8
  end
  return used
end

-- Returns whether work is left for another call.
function scheduler.run()
  -- A call that gains nothing would be repeated for ever, so it may take some more steps.
  local open, steps, spare_looks = {}, 0, 2 * OPEN
  idle.close()
  while not meta.recovery and (steps + search.effort() < STEPS or spare_looks > 0) do
    steps = steps + admit(open)
    local at = 1
    for i = 2, #open do
      if open[i].order < open[at].order then at = i end
    end
    local wake = open[at]
    if not wake then break end
    if wake.kind == 'line' or wake.kind == 'wait_set' then
      local line = lines.get(wake.next)
      local has_only_looked = line and line.order == wake.order and step[wake.kind](wake, line)
      steps, spare_looks = steps + 1, has_only_looked and spare_looks - 1 or 0
    else
      step[wake.kind](wake)
      steps, spare_looks = steps + 1 / 2, 0
    end
    if not advance(wake) then table.remove(open, at) end
  end
  for _, wake in ipairs(open) do
    wakes.add(wake.kind, wake.name, wake.host, wake.cursor, wake.kind == 'unhold' and -1
      or wake.kind == 'line' and wake.order or nil)
  end
  wakes.keep()
  return meta.behind and not meta.recovery or false
end

-- For callers that are not workers: they leave what is left to the timer owner.
function scheduler.start()
  if scheduler.run() then timers.nudge() end
end
