-- What pulls spend of rates and budgets, from the pull until it is written (pulls.lua).

-- A call has begun by its end at the latest. By need:
--   tokens, times   of the ended calls that were written as running
--   past            the other ended calls, summed for each sync
-- And by limit, how much is left.
local by_need, left
local function forget() by_need, left = {}, {} end
store.on_forget(forget)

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

-- The call with this token ends, and another starts in its slot.
function starts.pass_on(spent, token, is_written)
  for i = 1, #spent do
    local need = spent[i]
    local own = by_need[need] or { tokens = {}, times = {}, past = {}, running = {} }
    local last = own.past[#own.past]
    by_need[need], left[need.id] = own, left[need.id] and left[need.id] - need.amount
    if is_written then
      table.insert(own.tokens, token)
      table.insert(own.times, now)
    elseif last and last.at == now then
      last.amount = last.amount + need.amount
    else
      own.past[#own.past + 1] = { at = now, token = token, amount = need.amount }
    end
  end
end

-- `moved` are the slots that have pulled.
function starts.write(moved)
  if not (next(by_need) or next(left)) then return end
  for _, slot in ipairs(moved) do
    for _, need in ipairs(slot.spent) do table.insert(by_need[need].running, slot.token) end
  end
  for need, own in pairs(by_need) do
    if own.tokens[1] then need.kind.begin(need.label, need.amount, own.tokens, own.times) end
    if own.past[1] then need.kind.add_past(need.label, own.past) end
    if own.running[1] then need.kind.take(need.label, need.amount, own.running) end
  end
  forget()
end
