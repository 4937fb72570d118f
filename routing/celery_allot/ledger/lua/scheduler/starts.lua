-- What pulls spend of rates and budgets, from the pull until it is written (pulls.lua).

-- By need: the tokens of the calls that have ended, each with that time, by which it has begun. They are `listed` if
-- the call was written as running, and else `unlisted`. And by limit, how much is left.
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

local written_at, time

-- The call with this token ends, and another starts in its slot.
function starts.pass_on(spent, token, is_listed)
  if written_at ~= now then written_at, time = now, store.digits(now) end
  for i = 1, #spent do
    local need = spent[i]
    by_need[need] = by_need[need] or { listed = { {}, {} }, unlisted = { {}, {} }, running = {} }
    local own = by_need[need][is_listed and 'listed' or 'unlisted']
    local place = #own[1] + 1
    own[1][place], own[2][place], left[need.id] = token, time, left[need.id] and left[need.id] - need.amount
  end
end

-- `moved` are the slots that have pulled.
function starts.write(moved)
  if not (next(by_need) or next(left)) then return end
  for _, slot in ipairs(moved) do
    for _, need in ipairs(slot.spent) do table.insert(by_need[need].running, slot.token) end
  end
  for need, own in pairs(by_need) do
    local kind, label, amount = need.kind, need.label, need.amount
    if own.listed[1][1] then kind.begin(label, amount, unpack(own.listed)) end
    if own.unlisted[1][1] then kind.take(label, amount, unpack(own.unlisted)) end
    if own.running[1] then kind.take(label, amount, own.running) end
  end
  forget()
end
