-- A lease that lends is an account, its pool. A pool has one hold-back at most: see scheduler/lending.lua.

function pools.of(lender)
  if lender.pool then return lender.pool end
  local quota = { [SLOTS] = UNIT }
  for label, amount in pairs(lender.needs) do quota[label] = amount end
  return { quota = quota, ids = lender.devices or {}, used = {}, busy = {} }
end

-- A scratch copy.
function pools.copy(lender, is_emptied)
  return accounts.copy(pools.of(lender), is_emptied and function() return true end)
end

function pools.binding_hold(lender, plan, order)
  local hold = lender.pool and lender.pool.hold
  return usage.binds(hold, order, plan.shape.within.is_nested) and hold
end

-- A scratch copy of what the lender has for this line: see the modes in placement.lua.
function pools.for_line(lender, plan, order, mode)
  local pool = pools.copy(lender, mode == 'ever')
  if mode == 'ever' then return pool end
  for uid in pairs(mode ~= 'now' and lender.children or NONE) do
    local child = tasks.get(uid)
    -- A nested reservation may last until what it held back has run.
    for label in pairs(child.worker and (child.order or 0) > order and child.borrowed or NONE) do
      accounts.book(pool, label, child.needs[label], (child.devices or NONE)[label], -1)
    end
  end
  local hold = pools.binding_hold(lender, plan, order)
  if hold then accounts.set_aside(pool, hold) end
  return pool
end
