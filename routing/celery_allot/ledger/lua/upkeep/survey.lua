-- Finds why hosts refuse a plan, by asking placement and strategies what they would answer if less
-- counted. At level n, the first n of the caller's `causes` count. The answer is the first level that fails.

local LIKELY = 12

-- A plan, with its `line` and `order`, the leases that stay `held`, and `groups`: what a host is asked
-- on its own, which is one part of each kind, or all parts if they must share a host.
function survey.plan(request)
  local plan, seen = plans.make(request.shape), {}
  plan.line, plan.held, plan.groups, plan.roams = request.line and lines.get(request.line), request.held, {}, true
  plan.order = plan.line and waiting.order_now(plan.line) or math.huge
  for i, part in ipairs(plan.parts) do
    part.index = i - 1
    if not seen[part.bundle.key] then table.insert(plan.groups, { part }) end
    seen[part.bundle.key], plan.roams = true, plan.roams and part.roams
    for _, label in ipairs(request.host_bound) do
      if not labels.spec(label) then part.own[label] = part.bundle.needs[label] end
    end
  end
  if plan.shape.strategy == 'strict_pack' then plan.groups = { plan.parts } end
  return plan
end

local function sum(parts, field)
  local sums = {}
  for _, part in ipairs(parts) do
    for label, amount in pairs(part[field]) do sums[label] = (sums[label] or 0) + amount end
  end
  return sums
end

-- Those of these parts' `own` or `borrowed`.
function survey.labels(parts, field)
  return plans.sorted(sum(parts, field))
end

function survey.likely_hosts(plan)
  local part, names = plan.parts[1], {}
  if part.bundle.on_host and not part.bundle.pattern then return { part.bundle.on_host } end
  for _, lender in ipairs(plan.lenders or NONE) do names[#names + 1] = lender.host end
  for _, full_too in ipairs(plan.roams and { false, true } or NONE) do
    local some = hosts.candidates(part.own, math.ceil(LIKELY / #plan.groups), full_too)
    for _, name in ipairs(some) do names[#names + 1] = name end
  end
  return names
end

-- The larger of each quota as it is declared and as it is set live, so that a pause is no lack.
function survey.ceiling(host)
  local usual = { quota = {}, ids = {} }
  for label, declared in pairs(host.declared) do
    local ids = type(declared) == 'table' and declared or nil
    usual.quota[label], usual.ids[label] = ids and #ids * UNIT or declared, ids
  end
  usual.quota[SLOTS] = usual.quota[SLOTS] or hosts.usual_slots(host, host.quota)
  for label, quota in pairs(host.quota) do
    if quota > accounts.quota(usual, label) then usual.quota[label], usual.ids[label] = quota, host.ids[label] end
  end
  return usual
end

-- The line whose hold-back, with the older ones, leaves too little there for a part; or else the oldest.
local function holder_in_the_way(host, plan)
  local binding, account = placement.binding_holds(host, plan, plan.order), accounts.copy(host)
  for _, hold in ipairs(binding) do
    accounts.set_aside(account, hold)
    for _, part in ipairs(plan.parts) do
      if not placement.fits(part, { host = host, account = account }) then return hold.line end
    end
  end
  return (binding[1] or NONE).line
end

local function account_of(host, plan, checks)
  if checks.hold_back then return placement.target(host, plan, plan.order, 'now').account end
  if checks.hosts_full then return accounts.copy(host) end
  local limits = checks.lowered and host or plan.ceilings[host] or survey.ceiling(host)
  if not checks.lowered then plan.ceilings[host] = limits end
  local account = { quota = limits.quota, ids = limits.ids, used = {}, busy = {} }
  for _, lease in ipairs(checks.parent and plan.held or NONE) do
    if lease.host == host.name then placement.try({ own = lease.needs }, { account = account }) end
  end
  return account
end

local function targets_at(level, plan, some)
  local targets, lent, checks = {}, {}, plan.checks[level]
  for _, host in ipairs(some) do
    local account = account_of(host, plan, checks)
    for i, lender in ipairs(plan.lenders or { false }) do
      if plan.roams or lender.host == host.name then
        lent[i] = lent[i] or lender and (checks.hold_back and pools.for_line(lender, plan, plan.order, 'now')
          or pools.copy(lender, not checks.lender))
        targets[#targets + 1] = { host = host, account = account, lender = lender, pool = lent[i], checks = checks }
      end
    end
  end
  return targets
end

local function fits(plan, parts, targets)
  return strategies.arrange(plan.shape.strategy, parts, targets, plan.lenders and plan.roams)
end

-- The first of 1 to `last` that fails, if `last` does.
local function first_failing(last, passes)
  if passes(last) then return nil end
  local low = 0
  while low + 1 < last do
    local middle = math.ceil((low + last) / 2)
    if passes(middle) then low = middle else last = middle end
  end
  return last
end

local function offers(parts, targets)
  local found = {}
  for field, source in pairs({ own = 'account', borrowed = 'pool' }) do
    for label, amount in pairs(sum(parts, field)) do
      for _, target in ipairs(targets) do
        local account, free = target[source], accounts.free(target[source], label)
        if not found[label] or free > found[label].free then
          local quota, ids = accounts.quota(account, label), accounts.ids(account, label)
          found[label] = { amount = amount, free = free, quota = quota, has_devices = ids ~= nil }
        end
      end
    end
  end
  return found
end

-- Slots, if all else is free. Or the labels that are too few even alone; or those without which it fits.
local function labels_in_the_way(plan, field, passes)
  local function passes_with(label, is_alone)
    local parts = {}
    for i, part in ipairs(plan.parts) do
      local kept = {}
      for other, amount in pairs(part[field]) do kept[other] = (other == label) == is_alone and amount or nil end
      parts[i] = setmetatable({ [field] = kept }, { __index = part })
    end
    return passes(parts)
  end
  if passes_with(SLOTS, false) then return { SLOTS } end
  local all, too_few, decisive = survey.labels(plan.parts, field), {}, {}
  for _, label in ipairs(all) do
    if not passes_with(label, true) then too_few[#too_few + 1] = label end
    if not too_few[1] and passes_with(label, false) then decisive[#decisive + 1] = label end
  end
  return too_few[1] and too_few or decisive[1] and decisive or all
end

local function in_the_schedulers_order(names)
  local found, ranks = {}, {}
  for _, name in ipairs(names) do
    local declared = args.configured[name]
    local host = hosts.get(name)
      or declared and { name = name, declared = declared, quota = NONE, ids = NONE, used = NONE, workers = NONE }
    if host and not ranks[name] then found[#found + 1], ranks[name] = host, host.open and hosts.load(host) or 0 end
  end
  table.sort(found, function(a, b)
    return ranks[a.name] < ranks[b.name] or ranks[a.name] == ranks[b.name] and a.name < b.name
  end)
  return found
end

function survey.ask(plan, names)
  plan.checks, plan.ceilings = {}, {}
  for level = 1, #args.causes do
    plan.checks[level] = {}
    for i = 1, level do plan.checks[level][args.causes[i]] = true end
  end
  local some, answers, reached = in_the_schedulers_order(names), {}, {}
  for _, host in ipairs(some) do
    local targets = {}
    for _, parts in ipairs(plan.groups) do
      local level = first_failing(#args.causes, function(at)
        targets[at] = targets[at] or targets_at(at, plan, { host })
        return fits(plan, parts, targets[at])
      end)
      reached[host] = math.max(reached[host] or 0, level or math.huge)
      answers[#answers + 1] = {
        name = host.name, part = parts[1].index, cause = args.causes[level],
        offers = offers(parts, targets[level or #args.causes]),
      }
    end
  end
  local level = first_failing(#args.causes, function(at)
    return fits(plan, plan.parts, targets_at(at, plan, some))
  end)
  local reply, closest = { hosts = answers, cause = args.causes[level] }, {}
  if not level then return reply end
  for _, host in ipairs(some) do
    if reached[host] >= level then
      closest[#closest + 1] = host
      reply.line = reply.line or holder_in_the_way(host, plan)
    end
  end
  for _, lender in ipairs(plan.lenders or NONE) do
    reply.line = reply.line or (pools.binding_hold(lender, plan, plan.order) or NONE).line
  end
  local function passes(parts) return fits(plan, parts, targets_at(level, plan, closest)) end
  reply.labels = labels_in_the_way(plan, reply.cause == 'lender' and 'borrowed' or 'own', passes)
  local too_many = first_failing(#plan.parts, function(count) return passes({ unpack(plan.parts, 1, count) }) end)
  reply.room = too_many and too_many - 1
  return reply
end
