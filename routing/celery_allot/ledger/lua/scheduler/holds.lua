-- A line that is short only of what later requests took holds back what its head needs. Each host and
-- limit has one hold-back at most, the oldest. It binds only later lines, so the oldest request is never
-- held back, and hold-backs cannot deadlock. Later lines that preempt must keep their room too, or their victims
-- would take it again. Theirs are the oldest one's `followers`.
--
-- Hosts come first. A limit serves the whole fleet, so a line holds one back only while its hosts are
-- ready, and only one that it has had to wait for. It keeps the hosts that it has had to wait for. A borrower's
-- lender comes in between: see lending.lua.

local function begin(line)
  if not line.hold then
    line.hold = { line = line.id, limits = {}, hosts = {}, since = now, moves = 0 }
    line.hold.lent = line.shape.within and lending.labels(plans.of(line.shape))
    store.add('holding', line.id, 1)
  end
  wakes.recall()
  lines.save(line)
  return line.hold
end

holds.begin = begin

-- Returns the oldest hold-back, once that of the line `id` has gone and `own`, if given, has come.
local function exchanged(oldest, id, own)
  local all = { own }
  for _, each in ipairs(usage.with_followers(oldest)) do
    if each.line ~= id then all[#all + 1], each.followers = each, nil end
  end
  table.sort(all, function(a, b) return a.order < b.order or a.order == b.order and a.line < b.line end)
  if all[2] then all[1].followers = { unpack(all, 2) } end
  return all[1]
end

local function displace(held, line)
  if held and held.order >= line.order and not (lines.get(held.line) or NONE).victims then holds.cancel(held.line) end
end

local function hold_host(line, host, own)
  own.line, own.order = line.id, line.order
  displace(host.hold, line)
  host.hold = exchanged(host.hold, line.id, own)
  hosts.save(host)
  table.insert(begin(line).hosts, host.name)
end

local function hold_limit(line, id, amount)
  displace(usage.hold(id), line)
  usage.set(id, 'hold', exchanged(usage.hold(id), line.id, { line = line.id, order = line.order, amount = amount }))
  table.insert(begin(line).limits, id)
end

local function release_limits(hold)
  for _, id in ipairs(hold.limits) do
    usage.set(id, 'hold', exchanged(usage.hold(id), hold.line))
    local kind, label = limits.split(id)
    wakes.limit(kind.name, label)
  end
  hold.limits, hold.ready = {}, nil
end

function holds.drop(line)
  local hold = line.hold
  line.hold = nil
  lines.save(line)
  store.add('holding', line.id, -1)
  release_limits(hold)
  if hold.lenders then lending.release(line, hold) end
  if hold.lapses then timers.clear('hold', line.id) end
  for _, name in ipairs(hold.hosts) do
    local host = hosts.as_stored(name)
    local needs = usage.own_hold(host.hold, line.id).needs
    host.hold = exchanged(host.hold, line.id)
    hosts.save(host)
    wakes.freed(host, needs, true)
  end
end

-- Drops the hold-back of a line that may no longer fit where it holds, and looks at it again.
function holds.cancel(id)
  local line = lines.get(id)
  if not line then return end
  if line.hold then holds.drop(line) end
  wakes.line(line)
end

-- A worker of a held host is now too near its end of life for the task.
timers.on('hold', holds.cancel)

local function is_short(line, plan, need)
  return need.amount > usage.free(need, line.order, plan.is_exempt)
end

-- Whether later requests took of a limit, so that the line may hold it back. A key that is owed its share of a rate
-- or a budget does not wait for that, or each of its calls would let a smaller one by.
function holds.is_overtaken_at(line, need)
  local record = usage.get(need.id)
  if need.amount > need.whole or not usage.may_hold(record.hold, line.order) then return false end
  local is_owed = line.is_overtaken or line.called_at and need.kind.period
  return is_owed or record.hold and record.hold.line == line.id or (record.last or 0) > line.order
end

-- The same, for every limit that it is short of.
function holds.is_overtaken(line, plan)
  for _, need in ipairs(plan.needs) do
    if is_short(line, plan, need) and not holds.is_overtaken_at(line, need) then return false end
  end
  return true
end

-- For a line that is overtaken at its limits, and would fit on `targets` now.
function holds.take_limits(line, plan, targets)
  if shares.give_way(line, plan, targets[1].host) then return end
  for _, need in ipairs(plan.needs) do
    local held = usage.hold(need.id)
    if not usage.own_hold(held, line.id) and is_short(line, plan, need) then hold_limit(line, need.id, need.amount) end
  end
  if not line.hold then return end
  line.hold.ready = targets[1].host.name
  lines.save(line)
end

function holds.drop_limits(line)
  if not line.hold.hosts[1] then return holds.drop(line) end
  release_limits(line.hold)
  lines.save(line)
end

-- A hold-back stays put for twice the length of the tasks that are overtaking it elsewhere, and
-- twice as long after each move, so that it neither hops about nor sits behind an endless task.
local function has_stayed(hold, since)
  return now - since > (2 * leases.longest_ended() + SECOND) * 2 ^ hold.moves
end

local function may_move(hold, near)
  return near and not (near.hold and near.hold.line == hold.line) and has_stayed(hold, hold.since)
end

-- Whether its limits are all such as starts spend, which always comes back.
function holds.refills(hold)
  local refills = hold.limits[1]
  for _, id in ipairs(hold.limits) do refills = refills and limits.split(id).period end
  return refills
end

-- Whether it has stayed put for that long with no end in sight.
function holds.has_stalled(hold)
  return not holds.refills(hold) and has_stayed(hold, math.max(hold.since, hold.ends or 0))
end

-- Whether a single task that does not fit now has a host or a lender to hold back.
function holds.has_a_place(line, plan, near)
  local target = (search.find(plan, line.order, plan.lenders and 'lent' or 'hold', near, line) or NONE)[1]
  return target and usage.may_hold((target.lender and pools.of(target.lender) or target.host).hold, line.order)
end

local function first_lapse(plan, targets, lapses)
  for i, target in ipairs(targets) do
    for _, listed in pairs(plan.parts[i].bundle.name and target.host.workers or NONE) do
      local at = time_limits.last_start(listed, plan.parts[i].bundle)
      if at and at >= now then lapses = math.min(lapses or math.huge, at + 1) end
    end
  end
  return lapses
end

local function take_hosts(line, plan, near)
  local was = line.hold and line.hold.hosts[1] and line.hold
  if was and not may_move(was, near) then return end
  if near and not usage.may_hold(near.hold, line.order) then near = nil end
  if near and not shortlists.may_gain(line, plan, 'hold', near) then return end
  local targets = search.find(plan, line.order, 'hold', near, line)
  if not targets then return end
  local chosen, parts = {}, {}
  for i, target in ipairs(targets) do
    if not usage.may_hold(target.host.hold, line.order) then return end
    if not parts[target.host] then chosen[#chosen + 1], parts[target.host] = target.host, {} end
    table.insert(parts[target.host], plan.parts[i].own)
  end
  if was and not parts[near] or shares.give_way(line, plan, chosen[1]) then return end
  local wanted, fresh = {}, {}
  for i, host in ipairs(chosen) do wanted[host], fresh[i] = accounts.to_hold(parts[host]), host.name end
  local moves = was and was.moves + 1 or 0
  local kept = was and backfill.worth_keeping(was, wanted)
  local lapses = first_lapse(plan, targets, kept and was.lapses)
  for _, name in ipairs(kept or NONE) do
    local host = hosts.as_stored(name)
    if not wanted[host] then chosen[#chosen + 1], wanted[host] = host, { needs = {}, parts = host.hold.parts } end
    local needs = wanted[host].needs
    if next(needs) then wanted[host].parts = nil end
    for label, amount in pairs(host.hold.needs) do needs[label] = math.max(needs[label] or 0, amount) end
  end
  if line.hold then holds.drop(line) end
  local hold = begin(line)
  hold.moves, hold.lapses, hold.kept, hold.fresh = moves, lapses, kept, kept and fresh
  if lapses then timers.set('hold', line.id, lapses) end
  for _, host in ipairs(chosen) do hold_host(line, host, wanted[host]) end
end

-- For a line that fits on no host now, and holds back no limit.
function holds.take_hosts(line, plan, near)
  if not plan.lenders then return take_hosts(line, plan, near) end
  -- A borrower keeps no host while it waits for a part of its lender's pool that it cannot hold back.
  local function fits(mode) return search.find(plan, line.order, mode, near) end
  local needs_hosts = next(plans.asked_of_hosts(plan))
  local has_hosts = needs_hosts and fits('lent')
  if needs_hosts and not has_hosts then
    if fits('hold') then
      take_hosts(line, plan, near)
    elseif line.hold then
      holds.drop(line)
    end
  end
  lending.hold_back(line, plan, near)
  if has_hosts and line.hold and not line.hold.lenders then holds.drop(line) end
end

-- For a line that preempts: all that the calls of its trial (victims.lua) are to get.
function holds.take_for_victims(line, trial)
  if line.hold then holds.drop(line) end
  for host, parts in pairs(trial.parts) do
    if parts[1] and host.name ~= hosts.NOWHERE then
      local amounts = {}
      for i, part in ipairs(parts) do amounts[i] = part.own end
      hold_host(line, host, accounts.to_hold(amounts))
    end
  end
  for id, amount in pairs(trial.taken) do hold_limit(line, id, amount) end
  if line.hold then table.sort(line.hold.hosts) end
end
