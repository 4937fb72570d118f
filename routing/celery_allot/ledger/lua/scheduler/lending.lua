-- Hold-backs inside a reservation or a lent lease. A borrower that would fit once the later ones that
-- overtook it have ended holds back what it needs of each lender's pool. A pool has one hold-back at
-- most, the oldest. It keeps the hosts that it holds back for what it does not borrow.
-- What a running borrower sends passes it while it yields: see senders.lua.

-- Returns lender -> what to hold back of it, and those lenders' submissions in order.
local function wanted(line, plan, near)
  local is_overtaken = false
  for _, lender in ipairs(plan.lenders) do
    is_overtaken = is_overtaken or ((lender.pool or NONE).last or 0) > line.order
  end
  local targets = is_overtaken and search.find(plan, line.order, 'lent', near)
  local parts, found, uids = {}, {}, {}
  for i, target in ipairs(targets or NONE) do
    local lender = target.lender
    if not usage.may_hold((lender.pool or NONE).hold, line.order) then return NONE, NONE end
    if not parts[lender] then parts[lender], uids[#uids + 1] = {}, lender.uid end
    table.insert(parts[lender], plan.parts[i].borrowed)
  end
  for lender, each in pairs(parts) do found[lender] = accounts.to_hold(each) end
  return found, uids
end

local function is_unchanged(hold, found, uids)
  if not records.are_equal(hold.lenders or NONE, uids) then return false end
  for lender, each in pairs(found) do
    if not records.are_equal(lender.pool.hold.needs, each.needs) then return false end
  end
  return true
end

-- The labels that its lenders hold, as text. A hold-back is made anew when they change.
function lending.labels(plan)
  local held = {}
  for _, lender in ipairs(plan.lenders or NONE) do
    for label in pairs(lender.needs) do held[label] = true end
  end
  return plan.lenders and table.concat(plans.sorted(held), '\n')
end

-- For a borrower that does not fit now.
function lending.hold_back(line, plan, near)
  local found, uids = wanted(line, plan, near)
  if is_unchanged(line.hold or NONE, found, uids) then return end
  if line.hold and line.hold.hosts[1] then
    lending.release(line, line.hold)
  elseif line.hold then
    holds.drop(line)
  end
  if not uids[1] then return end
  holds.begin(line).lenders = uids
  for _, uid in ipairs(uids) do
    local lender = tasks.get(uid)
    lender.pool = pools.of(lender)
    if lender.pool.hold then holds.cancel(lender.pool.hold.line) end
    lender.pool.hold, found[lender].line, found[lender].order = found[lender], line.id, line.order
    tasks.save(lender)
  end
end

-- The lenders whose pools still have this hold-back.
function lending.held_back(hold)
  local found = {}
  for _, uid in ipairs(hold.lenders or NONE) do
    local lender = tasks.get(uid)
    if lender and lender.pool and (lender.pool.hold or NONE).line == hold.line then found[#found + 1] = lender end
  end
  return found
end

function lending.release(line, hold)
  for _, lender in ipairs(lending.held_back(hold)) do
    lender.pool.hold = nil
    tasks.save(lender)
  end
  hold.lenders = nil
  lines.save(line)
  wakes.borrowers(line.shape.within.sub)
end
