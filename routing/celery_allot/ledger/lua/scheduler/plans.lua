-- A plan is a shape read against the labels and lenders of this moment:
--   parts       one for each bundle: { bundle, own, borrowed }, where `own` comes from the host
--   totals      label -> what the whole request has of it, and does not borrow
--   needs       what it takes of each limit that is measured out (see limits/usage.lua)
--   gates       the other limits on its labels: { kind, label, value, is_borrowed }
--   undeclared  a label that no worker declares
--   prepaid     what its reservation has paid of `needs`, and is left out of them
--   lenders     the leases that it draws on, if any
--   is_exempt   from hold-backs that yield, since its sender may be waiting for it
--   is_hostless see permits.lua

local ANY = { 'any' }
-- The priorities from here on are those of preemptible requests.
local SPARE = 32

function plans.is_preemptible(shape)
  return (shape.priority or 0) >= SPARE
end

local function lenders_of(within)
  local lender = within and tasks.get(within.sub)
  if not lender then return nil end
  if within.token then
    return lender.token == within.token and lender.state == 'running' and { lender } or nil
  end
  if lender.state ~= 'held' or lender.is_lost then return nil end
  local bundles = {}
  for i, uid in ipairs(lender.members) do bundles[i] = tasks.get(uid) end
  return bundles
end

local function lent(lenders, label)
  for i = 1, #lenders do
    if lenders[i].needs[label] then return true end
  end
  return false
end

-- Adds what one bundle's amount of a label comes to under each limit. A batch spends its `sum`.
local function add_limits(plan, seen, label, amount, is_borrowed, sum)
  local spec = labels.spec(label)
  if not spec then
    plan.undeclared = plan.undeclared or not is_borrowed and label or nil
    return
  end
  for _, kind in ipairs(limits.kinds) do
    local value, id = spec[kind.setting], kind.name .. ':' .. label
    if value and not seen[id] and not (is_borrowed and kind.book) then
      seen[id] = { id = id, kind = kind, label = label, value = value, is_borrowed = is_borrowed, amount = 0 }
      seen[id].whole = kind.whole and kind.whole(value)
      table.insert(kind.whole and plan.needs or plan.gates, seen[id])
      plan.is_per_call = plan.is_per_call or kind.is_per_call
    end
    if value and kind.whole and seen[id] then
      seen[id].amount = seen[id].amount + kind.takes(kind.period and sum or amount)
    end
  end
end

local function by_id(a, b)
  return a.id < b.id
end

local function is_awaited(shape)
  for _, uid in ipairs(shape.around or NONE) do
    if (tasks.get(uid) or NONE).state == 'held' then return true end
  end
  return shape.is_awaited or tasks.running_parent(shape) ~= nil
end

function plans.make(shape)
  local lenders, totals, seen = lenders_of(shape.within), {}, {}
  local plan = {
    shape = shape, parts = {}, totals = totals, needs = {}, gates = {}, lenders = lenders,
    is_exempt = lenders ~= nil or is_awaited(shape),
    simple = shape.kind == 'task' and not lenders, is_hostless = shape.bundles[1].on_host == hosts.NOWHERE,
  }
  for i, bundle in ipairs(shape.bundles) do
    local own, borrowed, roams = {}, {}, true
    for label, amount in pairs(bundle.needs) do
      local on_host = not plan.is_hostless and (labels.spec(label) or NONE).host
      if lenders and label ~= THREAD_SLOTS and lent(lenders, label) then
        borrowed[label] = amount
        roams = roams and not on_host
      else
        totals[label] = (totals[label] or 0) + amount
        if on_host then own[label] = amount end
      end
      add_limits(plan, seen, label, amount, borrowed[label], (bundle.sums or NONE)[label])
    end
    local takes_slot = shape.kind ~= 'reservation' and not bundle.needs[THREAD_SLOTS]
    if takes_slot and not lenders then
      own[SLOTS] = UNIT
      totals[SLOTS] = (totals[SLOTS] or 0) + UNIT
      add_limits(plan, seen, SLOTS, UNIT)
    elseif takes_slot and not next(borrowed) then
      -- Something has to bound how many such borrowers run at once.
      borrowed[SLOTS] = UNIT
    end
    plan.parts[i] = {
      bundle = bundle, own = own, borrowed = borrowed, roams = roams, is_preemptible = plans.is_preemptible(shape),
    }
  end
  table.sort(plan.needs, by_id)
  table.sort(plan.gates, by_id)
  if lenders then prepayments.deduct(plan) end
  return plan
end

local of_shape = memos.of(plans.make)

-- Labels do not change once a script has begun to grant, but lenders and parents may.
function plans.of(shape)
  return (shape.within or shape.parent or shape.around) and plans.make(shape) or of_shape(shape)
end

-- By label, for all its parts together.
function plans.asked_of_hosts(plan)
  if not plan.parts[2] then return plan.parts[1].own end
  local amounts = {}
  for _, part in ipairs(plan.parts) do
    for label, amount in pairs(part.own) do amounts[label] = (amounts[label] or 0) + amount end
  end
  return amounts
end

-- The labels of some amounts, by name, with slots last.
function plans.sorted(amounts)
  local sorted = {}
  for label in pairs(amounts) do sorted[#sorted + 1] = label ~= SLOTS and label or nil end
  table.sort(sorted)
  sorted[#sorted + 1] = amounts[SLOTS] and SLOTS or nil
  return sorted
end

-- Returns where the line waits for a host: { name, indexes, size, sized }, the last being the label
-- that gives the size.
local function wait_set_for(plan, line)
  if not plan.simple then
    local kind = plan.lenders and 'lender:' or plan.is_exempt and 'group_exempt:' or 'group:'
    return { name = kind .. line.id, indexes = ANY, size = 0 }
  end
  local bundle, own = plan.parts[1].bundle, plan.parts[1].own
  local key = { bundle.name, bundle.queue or '', bundle.on_host or '', bundle.pinned or false }
  key[5] = bundle.requires
  local indexes, sized = { SLOTS }, nil
  for _, label in ipairs(bundle.labels) do
    if own[label] then
      sized = sized or label
      key[#key + 1] = label
      key[#key + 1] = label ~= sized and own[label] or 0
      indexes[#indexes + 1] = label
    end
  end
  for _, tag in ipairs(bundle.where and plans.sorted(bundle.where) or NONE) do
    key[#key + 1] = { tag, bundle.where[tag] }
  end
  key[#key + 1] = bundle.time_limit
  key[#key + 1] = bundle.grace and { bundle.grace }
  for _, options in ipairs(bundle['then'] or NONE) do
    for _, each in ipairs(options) do key[#key + 1] = each.key end
  end
  if bundle.on_host and not bundle.pattern then indexes = { '@' .. bundle.on_host } end
  local name = (plan.is_exempt and 'host_exempt:' or 'host:') .. store.digest(pack(key))
  return { name = name, indexes = indexes, size = sized and own[sized] or 0, sized = sized }
end

function plans.wait_set(plan, line)
  if not plan.simple then return wait_set_for(plan, line) end
  plan.wait_set = plan.wait_set or wait_set_for(plan, line)
  return plan.wait_set
end

-- Returns why the request can never be granted, if it cannot.
function plans.dead_end(plan)
  local within = plan.shape.within
  if within and not within.token and not plan.lenders then return { why = 'closed' } end
  for _, part in ipairs(plan.parts) do
    if part.bundle.pinned then
      local host = hosts.get(part.bundle.on_host)
      if not host or host.gone then return { why = 'gone', host = part.bundle.on_host } end
    end
  end
end
