-- A line that is short only of what later requests took holds back what its head needs. Each host and
-- limit has one hold-back at most, the oldest. It binds only later lines, so the oldest request is never
-- held back, and hold-backs cannot deadlock. A later line that preempts must keep its room too, or its victims would
-- take that again. It becomes one of the hold-back's `followers`, which go when that does.
--
-- Hosts come first. A limit serves the whole fleet, so a line holds one back only while its hosts are
-- ready, and only one that it has had to wait for. It keeps the hosts that it has had to wait for.

local function begin(line)
  if not line.hold then
    line.hold = { line = line.id, limits = {}, hosts = {}, since = now, moves = 0 }
    store.add('holding', line.id, 1)
  end
  wakes.recall()
  lines.save(line)
  return line.hold
end

holds.begin = begin

local function cancel_followers(hold)
  for _, follower in ipairs({ unpack(hold.followers or NONE) }) do holds.cancel(follower.line) end
end

local function follow(hold, follower)
  hold.followers = hold.followers or {}
  table.insert(hold.followers, follower)
  table.sort(hold.followers, function(a, b) return a.order < b.order end)
end

local function unfollow(hold, id)
  for i, follower in ipairs(hold.followers) do
    if follower.line == id then
      table.remove(hold.followers, i)
      hold.followers = hold.followers[1] and hold.followers
      return follower
    end
  end
end

local function release_limits(hold)
  for _, id in ipairs(hold.limits) do
    cancel_followers(usage.hold(id))
    usage.set(id, 'hold', nil)
    usage.wake(limits.split(id))
  end
  hold.limits, hold.ready = {}, nil
end

function holds.drop(line)
  local hold = line.hold
  line.hold = nil
  lines.save(line)
  store.add('holding', line.id, -1)
  for _, id in ipairs(hold.follows_limits or NONE) do
    local held = usage.hold(id)
    unfollow(held, line.id)
    usage.set(id, 'hold', held)
    local kind, label = limits.split(id)
    wakes.limit(kind.name, label)
  end
  for _, name in ipairs(hold.follows_hosts or NONE) do
    local host = hosts.as_stored(name)
    wakes.freed(host, unfollow(host.hold, line.id).needs, true)
    hosts.save(host)
  end
  release_limits(hold)
  if hold.lenders then lending.release(line, hold) end
  if hold.lapses then timers.clear('hold', line.id) end
  for _, name in ipairs(hold.hosts) do
    local host = hosts.as_stored(name)
    local needs = host.hold.needs
    cancel_followers(host.hold)
    host.hold = nil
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
  if plan.lenders then return false end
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
    if not (held and held.line == line.id) and is_short(line, plan, need) then
      if held then holds.cancel(held.line) end
      usage.set(need.id, 'hold', { line = line.id, order = line.order, amount = need.amount })
      table.insert(begin(line).limits, need.id)
    end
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

-- For a line that fits on no host now, and holds back no limit.
function holds.take_hosts(line, plan, near)
  if plan.lenders then return lending.hold_back(line, plan, near) end
  if line.hold and not may_move(line.hold, near) then return end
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
  if line.hold and not parts[near] or shares.give_way(line, plan, chosen[1]) then return end
  local wanted, fresh = {}, {}
  for i, host in ipairs(chosen) do wanted[host], fresh[i] = accounts.to_hold(parts[host]), host.name end
  local moves = line.hold and line.hold.moves + 1 or 0
  local kept = line.hold and backfill.worth_keeping(line.hold, wanted)
  local lapses = first_lapse(plan, targets, kept and line.hold.lapses)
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
  for i, host in ipairs(chosen) do
    if host.hold then holds.cancel(host.hold.line) end
    host.hold, hold.hosts[i] = wanted[host], host.name
    host.hold.line, host.hold.order = line.id, line.order
    hosts.save(host)
  end
end

local function list_in(line, field, name)
  local hold = begin(line)
  hold[field] = hold[field] or {}
  table.insert(hold[field], name)
  table.sort(hold[field])
end

-- For a line that preempts: all that the calls of its trial (victims.lua) are to get.
function holds.take_for_victims(line, trial)
  if line.hold then holds.drop(line) end
  for host, parts in pairs(trial.parts) do
    if parts[1] and host.name ~= hosts.NOWHERE then
      local amounts = {}
      for i, part in ipairs(parts) do amounts[i] = part.own end
      local own, is_oldest = accounts.to_hold(amounts), usage.may_hold(host.hold, line.order)
      own.line, own.order = line.id, line.order
      if is_oldest and host.hold then holds.cancel(host.hold.line) end
      if is_oldest then host.hold = own else follow(host.hold, own) end
      hosts.save(host)
      list_in(line, is_oldest and 'hosts' or 'follows_hosts', host.name)
    end
  end
  for id, amount in pairs(trial.taken) do
    local own, held = { line = line.id, order = line.order, amount = amount }, usage.hold(id)
    local is_oldest = usage.may_hold(held, line.order)
    if is_oldest and held then holds.cancel(held.line) end
    if not is_oldest then follow(held, own) end
    usage.set(id, 'hold', is_oldest and own or held)
    list_in(line, is_oldest and 'limits' or 'follows_limits', id)
  end
end
