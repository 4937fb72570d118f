-- Chooses the fewest and youngest preemptible leases whose end lets calls start. It changes nothing.
--
-- A unit is what stops together: one lease, or a gang's. A trial has scratch accounts, from which its victims
-- are taken off, and the parts of the calls that it has placed so far.

local HOSTS, HOSTS_WITH_ROOM, CAP_HOLDERS, ENOUGH_CHECKS = 32, 4, 16, 400

local function account_of(trial, host)
  trial.accounts[host] = trial.accounts[host] or accounts.copy(host)
  return trial.accounts[host]
end

local function set_stopped(trial, unit, is_stopped)
  unit.is_stopped = is_stopped
  for _, lease in ipairs(unit) do
    local account = account_of(trial, hosts.get(lease.host))
    for label, amount in pairs(lease.needs) do
      accounts.book(account, label, amount, (lease.devices or NONE)[label], is_stopped and -1 or 1)
    end
    trial.stopped[lease] = is_stopped or nil
  end
end

-- A block of `acquire` lends nothing, and ends with its task.
local function lends(lease)
  for uid in pairs(lease.reservations or NONE) do
    if not (tasks.get(uid) or NONE).holder_id then return true end
  end
  return next(lease.children or NONE)
end

local function unit_of(trial, lease)
  local id = lease.gang or lease.uid
  if trial.units[id] then return trial.units[id] end
  local unit, gang = notices.fellows(lease)
  unit.token, unit.is_bound = lease.token, gang and gang.regrouping
  unit.is_free = not (lease.gang and (not gang or gang.cause or gang.regrouping or gang.finished))
  for _, each in ipairs(unit) do
    -- What it has lent would stay, and a request's own sender would only send it again.
    if not each.is_preemptible or each.stop or each.notice or lends(each) or each.uid == trial.line.shape.parent then
      unit.is_free = false
    end
  end
  trial.units[id] = unit
  return unit
end

local function stop_victims_of(trial, line)
  local found = {}
  for uid in pairs(line.victims or NONE) do
    local lease = tasks.get(uid)
    local unit = lease and leases.is_open(lease) and unit_of(trial, lease)
    if unit and not unit.is_stopped then
      set_stopped(trial, unit, true)
      found[#found + 1] = unit
    end
  end
  return found
end

-- An older line's hold-back counts on the room of its own victims.
local function heed(trial, binding)
  for _, hold in ipairs(binding) do
    if not trial.heeded[hold.line] then
      trial.heeded[hold.line] = true
      stop_victims_of(trial, lines.get(hold.line))
    end
  end
  return binding
end

-- Returns a scratch target with all that is placed on the host, if that and `more` fit there.
local function fill(trial, host, plan, more)
  trial.checks = trial.checks + 1
  local binding = heed(trial, placement.binding_holds(host, plan, trial.line.order))
  local target = { host = host, mode = 'now', account = accounts.copy(account_of(trial, host)) }
  for _, hold in ipairs(binding) do accounts.set_aside(target.account, hold) end
  for _, parts in ipairs({ trial.parts[host] or NONE, more or NONE }) do
    for _, part in ipairs(parts) do
      if not placement.fits(part, target) then return nil end
      placement.try(part, target)
    end
  end
  return target
end

-- What would be missing of a limit, with `more` on top of the calls that are placed.
local function lack(trial, need, plan, more)
  heed(trial, usage.binding(usage.hold(need.id), trial.line.order))
  local missing = (trial.taken[need.id] or 0) + more - usage.free(need, trial.line.order, plan.is_exempt)
  for lease in pairs(need.kind.book and trial.stopped or NONE) do
    if lease.needs[need.label] then missing = missing - need.kind.takes(lease.needs[need.label]) end
  end
  return missing
end

local function is_within_limits(trial, plan, is_placed)
  for _, need in ipairs(plan.needs) do
    if lack(trial, need, plan, is_placed and 0 or need.amount) > 0 then return false end
  end
  return true
end

local function youngest_first(a, b)
  return a.token > b.token
end

local function free_units_on(trial, host)
  local found = {}
  for uid in pairs(host.preemptible or NONE) do
    local unit = unit_of(trial, assert(tasks.get(uid), 'a lease has lost its record'))
    if unit.is_free and not unit.is_stopped and not found[unit] then found[#found + 1], found[unit] = unit, true end
  end
  return found
end

local function amount_of(unit, label)
  local sum = 0
  for _, lease in ipairs(unit) do sum = sum + (lease.needs[label] or 0) end
  return sum
end

-- The youngest holders of each limit that is short, with some to spare.
local function holders_of_limits(trial, plan)
  local found, all = {}, nil
  for _, need in ipairs(plan.needs) do
    local missing, spare = need.kind.book and lack(trial, need, plan, need.amount) or 0, CAP_HOLDERS
    if missing > 0 and not all then
      all = {}
      for _, host in ipairs(trial.hosts) do
        for _, unit in ipairs(free_units_on(trial, host)) do all[#all + 1] = unit end
      end
      table.sort(all, youngest_first)
    end
    for _, unit in ipairs(missing > 0 and all or NONE) do
      local amount = not found[unit] and amount_of(unit, need.label) or 0
      if amount > 0 and spare > 0 then
        found[#found + 1], found[unit], missing = unit, true, missing - need.kind.takes(amount)
        spare = spare - (missing <= 0 and 1 or 0)
      end
    end
  end
  return found
end

local function is_better(choice, other)
  if not other or choice.leases ~= other.leases then return not other or choice.leases < other.leases end
  return choice.oldest > other.oldest
end

-- All `units` are stopped, and that is enough. Spares each in turn that it can, and returns the rest.
local function needed_of(trial, units, is_enough)
  local choice = { leases = 0, oldest = math.huge }
  for _, unit in ipairs(units) do
    set_stopped(trial, unit, false)
    if unit.is_bound or not is_enough(unit) then
      set_stopped(trial, unit, true)
      choice[#choice + 1] = unit
      choice.leases, choice.oldest = choice.leases + #unit, math.min(choice.oldest, unit.token)
    end
  end
  return choice
end

local function set_all(trial, units, is_stopped)
  for _, unit in ipairs(units) do
    if (unit.is_stopped or false) ~= is_stopped then set_stopped(trial, unit, is_stopped) end
  end
end

local function oldest_first(a, b)
  return a.token < b.token
end

-- The units to stop for these parts to fit on this host. `holders` is given if the call's limits count too.
local function cheapest_on(trial, host, plan, parts, holders)
  local function is_enough()
    return (not holders or is_within_limits(trial, plan)) and fill(trial, host, plan, parts)
  end
  if is_enough() then return { leases = 0, oldest = math.huge } end
  if trial.is_closed then return nil end
  local units, best = free_units_on(trial, host), nil
  for _, unit in ipairs(holders or NONE) do units[#units + 1] = not units[unit] and unit or nil end
  for _, unit in ipairs(units) do
    unit.worth = 0
    for label, wanted in pairs(plan.totals) do
      unit.worth = unit.worth + math.min(amount_of(unit, label) / wanted, 1) / #unit
    end
  end
  local function least_first(a, b) return a.worth < b.worth or a.worth == b.worth and a.token < b.token end
  -- Sparing the oldest first leaves the youngest, and sparing the smallest first leaves the fewest.
  for _, order in ipairs({ oldest_first, least_first }) do
    set_all(trial, units, true)
    if not (best or units[1] and is_enough()) then break end
    table.sort(units, order)
    local choice = needed_of(trial, units, is_enough)
    if is_better(choice, best) then best = choice end
  end
  set_all(trial, units, false)
  return best
end

local function hosts_for(trial, plan)
  local found, names = { unpack(trial.hosts) }, {}
  for _, part in ipairs(plan.parts) do
    local bundle = part.bundle
    if not names[bundle.key] then
      names[bundle.key] = bundle.on_host and not bundle.pattern and { bundle.on_host }
        or hosts.candidates(part.own, HOSTS_WITH_ROOM + #plan.parts)
      for _, name in ipairs(names[bundle.key]) do
        local host = hosts.get(name)
        if host and not (trial.hosts[host] or found[host]) then found[#found + 1], found[host] = host, true end
      end
    end
  end
  return found
end

local function best_host(trial, plan, parts, among, holders, is_barred)
  local best, where
  for _, host in ipairs(among) do
    if best and (best.leases == 0 or trial.checks > ENOUGH_CHECKS) then break end
    local choice = not is_barred[host] and cheapest_on(trial, host, plan, parts, holders)
    if choice and is_better(choice, best) then best, where = choice, host end
    if not (choice or holders) then is_barred[host] = true end
  end
  return best, where
end

-- The scheduler has to find a layout too.
local function can_be_laid_out(trial, plan, placed)
  local targets = {}
  for _, each in ipairs(placed) do
    if not targets[each.host] then targets[#targets + 1], targets[each.host] = fill(trial, each.host, plan), true end
  end
  return strategies.arrange(plan.shape.strategy, plan.parts, targets) ~= nil
end

-- Finds room for one more call, part by part. Returns whether it has.
function victims.place(trial, plan)
  local strategy, groups = plan.shape.strategy, {}
  for i, at in ipairs((strategies.largest_first(plan.parts))) do groups[i] = { plan.parts[at] } end
  if strategy == 'strict_pack' then groups = { plan.parts } end
  local among, placed, chosen, barred, taken = hosts_for(trial, plan), {}, {}, {}, {}
  for i, parts in ipairs(groups) do
    local key = parts[1].bundle.key
    barred[key] = barred[key] or setmetatable({}, { __index = strategy == 'strict_spread' and taken or nil })
    local holders = i == #groups and holders_of_limits(trial, plan) or nil
    local choice, host = best_host(trial, plan, parts, among, holders, barred[key])
    if not choice then break end
    set_all(trial, choice, true)
    for _, unit in ipairs(choice) do chosen[#chosen + 1] = unit end
    trial.parts[host], taken[host] = trial.parts[host] or {}, true
    for _, part in ipairs(parts) do
      placed[#placed + 1] = { host = host, part = part }
      table.insert(trial.parts[host], part)
    end
  end
  for _, each in ipairs(placed) do table.remove(trial.parts[each.host]) end
  if #placed < #plan.parts or placed[2] and not can_be_laid_out(trial, plan, placed) then
    set_all(trial, chosen, false)
    return false
  end
  for _, each in ipairs(placed) do table.insert(trial.parts[each.host], each.part) end
  for _, need in ipairs(plan.needs) do trial.taken[need.id] = (trial.taken[need.id] or 0) + need.amount end
  for _, unit in ipairs(chosen) do table.insert(trial.victims, unit) end
  table.insert(trial.plans, plan)
  return true
end

-- Starts from the victims that a line has, and a page of the hosts with preemptible leases, youngest first.
function victims.trial(line, skipped)
  local trial = {
    line = line, accounts = {}, stopped = {}, units = {}, heeded = {}, checks = 0,
    hosts = {}, parts = {}, taken = {}, plans = {},
  }
  local function add(name)
    local host = hosts.get(name)
    if not trial.hosts[host] then trial.hosts[#trial.hosts + 1], trial.hosts[host] = host, true end
  end
  trial.victims = stop_victims_of(trial, line)
  table.sort(trial.victims, youngest_first)
  for _, name in ipairs(line.victims and line.hold and line.hold.hosts or NONE) do add(name) end
  for _, unit in ipairs(trial.victims) do
    for _, lease in ipairs(unit) do add(lease.host) end
  end
  local size = HOSTS + #line.shape.bundles
  local page = call('ZREVRANGE', prefix .. 'preemptible', skipped, skipped + size - 1)
  for _, name in ipairs(page) do add(name) end
  trial.next_page = #page == size and skipped + HOSTS or nil
  return trial
end

-- Whether the calls can all be placed anew with no further victim, as when a gang has left room on other hosts.
local function place_anew(trial)
  local parts, taken, placed = trial.parts, trial.taken, trial.plans
  trial.parts, trial.taken, trial.plans, trial.is_closed = {}, {}, {}, true
  for _, plan in ipairs(placed) do
    if not victims.place(trial, plan) then
      trial.parts, trial.taken, trial.plans = parts, taken, placed
      return false
    end
  end
  return true
end

-- Returns the leases that the placed calls cannot do without, by uid.
function victims.needed(trial)
  local function is_enough(unit)
    for _, plan in ipairs(trial.plans) do
      if not is_within_limits(trial, plan, true) then return false end
    end
    for _, lease in ipairs(unit) do
      local host = hosts.get(lease.host)
      if (trial.parts[host] or NONE)[1] and not fill(trial, host, trial.plans[1]) then
        return trial.checks < ENOUGH_CHECKS and place_anew(trial)
      end
    end
    return true
  end
  table.sort(trial.victims, oldest_first)
  local found = {}
  for _, unit in ipairs(trial.plans[1] and needed_of(trial, trial.victims, is_enough) or NONE) do
    for _, lease in ipairs(unit) do found[lease.uid] = lease end
  end
  return found
end

-- For a trial that needs no victim of its own: the uids of those of older lines that it does need, if any.
function victims.awaited(trial)
  local uids = {}
  trial.victims = {}
  for _, unit in pairs(trial.units) do trial.victims[#trial.victims + 1] = unit.is_stopped and unit or nil end
  for uid in pairs(victims.needed(trial)) do uids[#uids + 1] = uid end
  table.sort(uids)
  return uids[1] and uids
end
