-- What the scheduler keeps for each limit that is measured out, by its id:
--   used, leases   for a kind that keeps its count here
--   last           the order of its latest grant
--   hold           its oldest hold-back: { line, order, amount, yields, followers }
-- A `need` is what a request takes of one limit: { id, kind, label, value, whole, amount }.

local get, put, drop = store.table('usage', { is_counted = true })

function usage.get(id)
  return get(id) or { used = 0 }
end

function usage.save(id, record)
  local is_wanted = record.used ~= 0 or record.hold or record.last and limits.split(id).period
  if is_wanted then put(id, record) else drop(id) end
end

function usage.set(id, field, value)
  local record = usage.get(id)
  record[field] = value
  usage.save(id, record)
end

function usage.hold(id)
  return (get(id) or NONE).hold
end

-- Whether a line of this order may have a hold-back in the place of `hold`. The oldest has it.
function usage.may_hold(hold, order)
  return not hold or hold.order >= order
end

-- A hold-back binds only later lines. One that is exempt passes it while it yields: see scheduler/senders.lua.
function usage.binds(hold, order, is_exempt)
  return hold and hold.order < order and not (is_exempt and hold.yields)
end

-- A hold-back, if there is one, and its `followers`: oldest first.
function usage.with_followers(hold)
  return hold and { hold, unpack(hold.followers or NONE) } or NONE
end

-- Those of them that bind a line of this order.
function usage.binding(hold, order, is_exempt)
  if not hold then return NONE end
  local found = {}
  for _, each in ipairs(usage.with_followers(hold)) do
    if usage.binds(each, order, is_exempt) then found[#found + 1] = each end
  end
  return found
end

-- That of them which is this line's.
function usage.own_hold(hold, id)
  for _, each in ipairs(usage.with_followers(hold)) do
    if each.line == id then return each end
  end
end

-- What a line may take of a limit now.
function usage.free(need, order, is_exempt, is_exact)
  local free, binding = need.whole - need.kind.used(need.label, need.value, is_exact),
    usage.binding(usage.hold(need.id), order, is_exempt)
  for i = 1, #binding do free = free - binding[i].amount end
  return free
end

-- Some of a limit has come free.
function usage.wake(kind, label)
  wakes.limit(kind.name, label)
  wakes.holder(usage.hold(kind.name .. ':' .. label))
end
