-- What the scheduler keeps for each limit that is measured out, by its id:
--   used, leases   for a kind that keeps its count here
--   last           the order of its latest grant
--   hold           its one hold-back: { line, order, amount, yields }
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

-- Those of a hold-back and its `followers` that bind a line of this order, oldest first.
function usage.binding(hold, order, is_exempt)
  if not hold or hold.order >= order then return NONE end
  local found = { usage.binds(hold, order, is_exempt) and hold or nil }
  for _, follower in ipairs(hold.followers or NONE) do
    if follower.order < order then found[#found + 1] = follower end
  end
  return found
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
