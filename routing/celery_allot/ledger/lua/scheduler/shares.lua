-- Keys share what is scarce by use, in proportion to their weights.
--
-- A line that is about to be granted, or to hold back, first offers its turn to the rival whose keys have used
-- least of what is short (scarcity.lua). The rival is then called: it keeps the turn until there is a grant, or it
-- waits for something else.
--
-- A call costs amount × time of each cap and quota, and what its start spends. Time is charged as it passes, and the
-- length of the key's last call in advance, so that a key with long calls cannot take all the room before its level
-- shows it.

local SHORTEST = 0.01
local LOOKS, LEAST_ROUND = 4, 8

local function highest_level(resources, line, other)
  local highest
  for _, key in ipairs(line.keys) do
    local is_common = false
    for _, each in ipairs(other.keys) do is_common = is_common or each == key end
    if not is_common then highest = math.max(highest or 0, use.level(key, resources)) end
  end
  return highest
end

-- Keys that both lines have do not count. Levels that differ only by rounding are equal.
local function precedes(line, other, resources)
  local own, others = highest_level(resources, line, other), highest_level(resources, other, line)
  if own and others then return own < others * (1 - 1e-4) - 1e-9 end
  return line.seq < other.seq
end

local function latest_first(a, b)
  return a.order > b.order
end

-- The ranking leaves it out, but it may yet want the turn of an earlier line. So `meta.called` has the latest such.
local function call_up(line)
  ranking.remove(line)
  line.called_at = meta.token
  lines.save(line)
  local called = { line }
  for _, id in ipairs(meta.called or NONE) do
    local other = lines.get(id)
    called[#called + 1] = other and other ~= line and other.called_at and other or nil
  end
  table.sort(called, latest_first)
  meta.called = {}
  for i = 1, math.min(#called, LOOKS) do meta.called[i] = called[i].id end
end

-- Returns `best`, or a line of the wait set that precedes it. `host` is given if that may not suit the rival.
local function rival_in(wait_set, line, best, host)
  local function is_owed(rival)
    return precedes(rival, best, scarcity.resources(line, wait_set, rival))
      and (not host or placement.suits(host, plans.of(rival.shape), rival.order, 'ever'))
  end
  for _, id in ipairs(meta.called or NONE) do
    local rival = lines.get(id)
    if rival and rival.called_at and rival.wait_set == wait_set and rival.order > line.order
      and rival.shape.priority == line.shape.priority and is_owed(rival) then
      best = rival
    end
  end
  for _ = 1, LOOKS do
    local rival = ranking.first(line, wait_set, host)
    if not rival or rival == line or not is_owed(rival) then break end
    if rival.order > line.order then return rival end
    -- It has had its look already, and must not hide those behind it.
    call_up(rival)
  end
  return best
end

-- Keys that have used nothing could keep coming for ever. So a head lets one round of later ones by, and no more.
local function has_patience(line, rival)
  if rival.seq < line.seq then return true end
  if highest_level(scarcity.resources(line, rival.wait_set, rival), rival, line) ~= 0 then return true end
  line.patience = (line.patience or math.max(meta.keyed, LEAST_ROUND)) - 1
  lines.save(line)
  return line.patience >= 0
end

local function end_call(line)
  line.called_at = nil
  ranking.add(line)
  lines.save(line)
end

-- Returns whether the line has passed its turn on. `host` is where it would go, and `is_due` says that it would now.
--
-- While a line held back a rate or a budget, its keys may have been served from other lines. So it offers its turn
-- again, which wastes nothing. A head passes it on only once in this way, or it could starve.
function shares.give_way(line, plan, host, is_due)
  if not line.keys or line.victims or meta.keyed == 1 or not line.hold and line.called_at == meta.token then
    return false
  end
  local hold = line.hold
  if hold and (not is_due or line.has_passed or hold.hosts[1] or not holds.refills(hold)) then return false end
  scarcity.note_room(line, plan, host)
  if line.called_at then end_call(line) end
  local best, seen = line, {}
  local function look_in(wait_set, suiting)
    if not seen[wait_set] then seen[wait_set], best = true, rival_in(wait_set, line, best, suiting) end
  end
  local kin = line.keys[2] and ranking.first_of_kin(line)
  if kin and kin.order > line.order and precedes(kin, line, scarcity.resources(line, line.wait_set, kin)) then
    best = kin
  end
  if line.wait_set then look_in(line.wait_set) end
  for _, need in ipairs(plan.needs) do
    if meta.parked[need.kind.name] then look_in(need.id) end
    if meta.parked.exempt then look_in(wait_sets.of_limit(need.id, true)) end
  end
  if meta.parked.host or meta.parked.named_host or meta.parked.group then
    if plan.simple then look_in(plans.wait_set(plan, line).name) end
    for _, wait_set in ipairs(ranking.wait_sets(line)) do look_in(wait_set, host) end
  end
  if best == line or not has_patience(line, best) then return false end
  line.turn, best.turn = best.turn, line.turn
  call_up(best)
  line.has_passed = line.has_passed or hold and true
  waiting.reorder(line)
  waiting.reorder(best)
  return true
end

-- The weights of a call's keys multiply, or a second key would undo its tenant's. But a key that is mostly other
-- tenants', such as a model's, takes on the weight of none.
local function weight_of(key, line)
  local weight = 1
  for _, each in ipairs(line.keys) do
    local its = (labels.spec(each) or NONE).weight
    if its and (each == key or 2 * lines.waiting(each) > lines.waiting(key)) then weight = weight * its / UNIT end
  end
  return weight
end

-- Returns an entry of `task.use`. `start` is what a start costs, and `rate` what a second does.
local function charge(resource, key, start, rate, line)
  local name, priority = resource .. key, line.shape.priority or 0
  local account, entry = use.of(name), { account = name, start = start, rate = rate }
  entry.ahead = entry.rate * (account.length or SHORTEST)
  -- A key banks nothing while it is idle or held up: it starts about two calls below those that were served.
  local served = use.add(resource .. priority .. '\n' .. labels.family(key), 0)
  served.call = math.max(0.9 * (served.call or 0), entry.start + entry.ahead)
  account.level = math.max(account.level, served.level - 2 * served.call)
  served.level = math.max(served.level, account.level)
  use.add(name, entry.start + entry.ahead)
  account.rate, account.running = (account.rate or 0) + entry.rate, (account.running or 0) + 1
  return entry
end

-- A key shares no limit of its own, nor the lock on another key for which nobody waits.
local function is_shared(need, key, line)
  if need.label == key then return false end
  return need.amount < need.whole or need.kind.period or labels.family(need.label) == need.label
    or line.wait_set == need.id or wait_sets.first(need.id)
end

-- Charges a grant, and notes in `task.use` what its end has to undo.
function shares.begin(task, line, plan)
  local on_hosts, entries = plans.asked_of_hosts(plan), {}
  for _, key in ipairs(line.keys) do
    local weight = weight_of(key, line)
    local function hold(resource, label, share)
      local entry = charge(resource, key, 0, share / weight, line)
      entries[#entries + 1], entry.label, entry.each = entry, label, entry.rate / plan.totals[label]
    end
    for label, amount in pairs(on_hosts) do
      local capacity = label ~= key and store.number('capacity', label) or 0
      if capacity > 0 then hold(scarcity.of_quota(label), label, amount / capacity) end
    end
    for _, need in ipairs(plan.needs) do
      local resource, share = is_shared(need, key, line) and need.id .. '\n', need.amount / need.whole
      if resource and need.kind.period then
        local entry = charge(resource, key, share * need.kind.period(need.value) / SECOND / weight, 0, line)
        entries[#entries + 1], entry.limit, entry.each = entry, need.id, entry.start / need.amount
      elseif resource then
        hold(resource, need.label, share)
      end
    end
  end
  task.use = entries[1] and { line = line.id, entries = entries }
end

-- A running task has found that it spends `more` of a limit.
function shares.settle(task, id, more)
  for _, entry in ipairs(task.use and task.use.entries or NONE) do
    if entry.limit == id then use.add(entry.account, more * entry.each) end
  end
end

local function rank_again(id)
  local line = lines.get(id)
  if line then ranking.add(line) end
end

-- Before a running task gives a label back. Its gang, if it has one, is charged for it.
function shares.give_back(task, label)
  local holder = task.gang and tasks.get(task.gang) or task
  if not holder.use or (task.borrowed or NONE)[label] then return end
  for _, entry in ipairs(holder.use.entries) do
    if entry.label == label and entry.rate > 0 then
      local freed = math.min(task.needs[label] * entry.each / entry.rate, 1)
      local account = use.add(entry.account, -freed * entry.ahead)
      account.rate = account.rate and math.max(account.rate - freed * entry.rate, 0)
      entry.rate, entry.ahead = entry.rate * (1 - freed), entry.ahead * (1 - freed)
    end
  end
  tasks.save(holder)
  rank_again(holder.use.line)
end

-- For the end of a lease, a gang or a reservation.
function shares.finish(task, began)
  if not task.use then return end
  local calls, since = slots.run_of(task)
  local length, has_fallen = (now - since) / SECOND / calls, false
  for _, entry in ipairs(task.use.entries) do
    local short = math.max(SHORTEST - length, 0) * calls * entry.rate
    local unpaid = began and (calls - 1) * entry.start + short or -entry.start
    local account = use.add(entry.account, unpaid - entry.ahead)
    account.running = (account.running or 0) > 1 and account.running - 1 or nil
    account.rate = account.running and math.max(account.rate - entry.rate, 0)
    account.length = began and math.max(length, SHORTEST) or account.length
    has_fallen = has_fallen or not began or entry.ahead > 2 * math.max(length, SHORTEST) * entry.rate
  end
  if has_fallen or calls > 1 then rank_again(task.use.line) end
  task.use = nil
end
