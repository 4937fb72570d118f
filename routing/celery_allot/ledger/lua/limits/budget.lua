-- A budget: the most that the starts of any period may ask for. Each is listed as <token>:<amount>, and a rise
-- that its task has settled above that as <token>+<since>:<amount>.

local budget = windows.complete({ name = 'budget', setting = 'budget' })

-- Rises that are closer together share an entry, which keeps a task's record small.
local RISES_A_PERIOD = 16

function budget.takes(amount) return amount end

function budget.entry(token, amount, since)
  return since and string.format('%d+%d:%d', token, since, amount) or windows.entry(token, amount)
end

-- Gives a part a new amount. It keeps its time, or stays out of the window, unless `at` is given.
local function replace(lease, label, part, amount, at)
  local key, old = budget.key(label), budget.entry(lease.token, part.amount, part.since)
  at = at or call('ZSCORE', key, old)
  budget.remove(label, old)
  part.amount = amount
  if not at then return end
  call('ZADD', key, at, budget.entry(lease.token, amount, part.since))
  call('ZINCRBY', key, store.digits(-amount), '')
  timers.set_by('budget', label, now + budget.period_of(label))
end

local function raise(lease, label, rises, more)
  local key = budget.key(label)
  while rises[2] and not call('ZSCORE', key, budget.entry(lease.token, rises[2].amount, rises[2].since)) do
    -- Both have left the window, so only their sum still matters.
    rises[2].amount = rises[2].amount + rises[1].amount
    table.remove(rises, 1)
  end
  local last = rises[#rises]
  if not last or now - last.since > budget.period_of(label) / RISES_A_PERIOD then
    last = { since = now, amount = 0 }
    rises[#rises + 1] = last
  end
  replace(lease, label, last, last.amount + more, now)
end

-- Makes a lease's whole charge `amount`, and returns by how much that has risen. A rise counts from now, since
-- the service may only just have seen it. A fall takes back the latest rises first.
function budget.settle(lease, label, amount)
  local id = 'budget:' .. label
  local first, rises = { amount = lease.spends[id] }, (lease.rises or NONE)[id] or {}
  local parts, more = { first, unpack(rises) }, amount
  for _, part in ipairs(parts) do more = more - part.amount end
  if more > 0 then
    raise(lease, label, rises, more)
    lease.rises = records.with(lease.rises, id, rises)
  end
  local excess = -more
  for i = #parts, 1, -1 do
    local less = math.min(excess, parts[i].amount)
    if less > 0 then replace(lease, label, parts[i], parts[i].amount - less) end
    excess = excess - math.max(less, 0)
  end
  lease.spends[id] = first.amount
  if more < 0 then usage.wake(budget, label) end
  return more
end

function budget.reduce(lease, label, by)
  budget.settle(lease, label, lease.spends['budget:' .. label] - by)
end

limits.register(budget)
