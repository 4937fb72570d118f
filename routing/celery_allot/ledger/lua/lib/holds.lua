-- A line that is short only of what later requests took holds back what its head needs, on the
-- hosts and caps that it needs. Each host and cap has one hold-back at most, the oldest. It binds
-- only later lines, so the oldest request is never held back, and hold-backs cannot deadlock.

-- A gang that fits nowhere must not cost a look at every host on each release.
local SEARCH_PAUSE = SECOND

function holds.may_take(hold, order)
  return not hold or hold.order >= order
end

function holds.drop(line)
  local hold = line.hold
  line.hold = nil
  lines.save(line)
  for _, label in ipairs(hold.caps) do
    local usage = labels.usage(label)
    usage.hold = nil
    labels.save_usage(label, usage)
    wakes.cap(label)
  end
  for _, name in ipairs(hold.hosts) do
    local host = hosts.as_stored(name)
    local needs = host.hold.needs
    host.hold = nil
    hosts.save(host)
    wakes.freed(host, needs, true)
  end
end

-- Drops the hold-back of a line that may no longer fit where it holds, and looks at it again.
function holds.cancel(id)
  local line = lines.get(id)
  if line.hold then holds.drop(line) end
  wakes.line(line)
end

local function caps_would_fit(line, plan)
  for label, amount in pairs(plan.totals) do
    local spec = labels.spec(label)
    if spec.total then
      local usage = labels.usage(label)
      if amount > spec.total or not holds.may_take(usage.hold, line.order) then return false end
      if amount > spec.total - usage.used and (usage.last or 0) <= line.order then return false end
    end
  end
  return true
end

-- A hold-back stays put for twice the length of the tasks that are overtaking it elsewhere, and
-- twice as long after each move, so that it neither hops about nor sits behind an endless task.
local function may_move(hold, near)
  if not near or (near.hold and near.hold.line == hold.line) then return false end
  return now - hold.since > (2 * leases.longest_ended() + SECOND) * 2 ^ hold.moves
end

-- Returns true if the line was overtaken, but no host could take it even so.
function holds.consider(line, plan, near)
  if plan.lenders or not caps_would_fit(line, plan) then return end
  if line.hold and not may_move(line.hold, near) then return end
  if near and not holds.may_take(near.hold, line.order) then near = nil end
  if line.searched and now - line.searched < SEARCH_PAUSE then return not line.hold end
  local spots, _, widely = search.find(plan, line.order, 'hold', near)
  if widely and not spots then
    line.searched = now
    lines.save(line)
  end
  if not spots then return not line.hold end
  local needs = {}
  for i, spot in ipairs(spots) do
    if not holds.may_take(spot.host.hold, line.order) then return end
    local on_host = needs[spot.host] or {}
    needs[spot.host] = on_host
    for label, amount in pairs(plan.parts[i].own) do on_host[label] = (on_host[label] or 0) + amount end
  end
  if line.hold and not needs[near] then return end
  local hold = { line = line.id, caps = {}, hosts = {}, since = now, moves = 0 }
  if line.hold then
    hold.moves = line.hold.moves + 1
    holds.drop(line)
  end
  for label, amount in pairs(plan.totals) do
    if labels.spec(label).total then
      if labels.usage(label).hold then holds.cancel(labels.usage(label).hold.line) end
      local usage = labels.usage(label)
      usage.hold = { line = line.id, order = line.order, amount = amount }
      labels.save_usage(label, usage)
      hold.caps[#hold.caps + 1] = label
    end
  end
  for host, on_host in pairs(needs) do
    if host.hold then holds.cancel(host.hold.line) end
    host.hold = { line = line.id, order = line.order, needs = on_host }
    hosts.save(host)
    hold.hosts[#hold.hosts + 1] = host.name
  end
  line.hold = hold
  lines.save(line)
end
