-- What pulls spend of rates and budgets, from the pull until it is written (pulls.lua).

-- A call has begun by its end at the latest. By need:
--   tokens, times   of the ended calls that were written as running
--   past            the other ended calls, summed for each sync
-- And by limit, how much is left.
local by_need, left
local function forget() by_need, left = {}, {} end
store.on_forget(forget)
store.before_commit(function() left = next(left) and {} or left end)

-- The needs of a shape that each start spends.
starts.spent_by = memos.of(function(shape)
  local spent = {}
  for _, need in ipairs(plans.of(shape).needs) do spent[#spent + 1] = need.kind.period and need or nil end
  return spent
end)

-- How many more calls may start, up to `most`.
function starts.left(spent, most)
  for i = 1, #spent do
    local need = spent[i]
    left[need.id] = left[need.id] or usage.free(need, -math.huge)
    if left[need.id] < most * need.amount then most = math.floor(left[need.id] / need.amount) end
  end
  return most
end

-- For a slot's first pull since the last write, which ends the call with this token.
function starts.end_written(spent, token)
  for _, need in ipairs(spent) do
    by_need[need] = by_need[need] or { tokens = {}, times = {}, past = {}, running = {} }
    table.insert(by_need[need].tokens, token)
    table.insert(by_need[need].times, now)
  end
end

-- For `count` pulls, of which `unwritten` have ended calls that were never written. One of those had the token.
function starts.add(spent, count, unwritten, token)
  for i = 1, #spent do
    local need = spent[i]
    local past = by_need[need].past
    past[#past + 1] = unwritten > 0 and { at = now, token = token, amount = unwritten * need.amount } or nil
    left[need.id] = left[need.id] and left[need.id] - count * need.amount
  end
end

-- `moved` are the slots that have pulled.
function starts.write(moved)
  if not (next(by_need) or next(left)) then return end
  for _, slot in ipairs(moved) do
    for _, need in ipairs(slot.spent) do table.insert(by_need[need].running, slot.token) end
  end
  for need, own in pairs(by_need) do
    need.kind.begin(need.label, need.amount, own.tokens, own.times)
    if own.past[1] then need.kind.add_past(need.label, own.past) end
    need.kind.take(need.label, need.amount, own.running)
  end
  forget()
end
