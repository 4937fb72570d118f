-- What a rate and a budget share. A window lists the starts of one period, under the limit's id. A start
-- counts from when its task really began, so that slow delivery of one cannot bunch it with later ones.
--
-- Starts that have left the window are removed when a line is short of it, and otherwise now and then.
-- An entry's name ends with what it counts for, unless that is 1. The entry '' has their sum, below 0.

-- The latest time that Redis still keeps as a whole number.
local PENDING = '4503599627370495'
local PAGE, MOST_SUMMED = 200, 2000
local TIDY = SECOND

local function slower(a, b)
  return b[1] / b[2] < a[1] / a[2] and b or a
end

function windows.entry(token, amount)
  return string.format('%d:%d', token, amount)
end

local function amount_of(entry)
  return tonumber(string.match(entry, ':(%d+)$')) or 1
end

local function sum_of(entries)
  local sum = 0
  for i = 1, #entries do sum = sum + amount_of(entries[i]) end
  return sum
end

local function add_to_sum(key, amount)
  if amount <= 0 and call('ZCARD', key) <= 1 then return call('DEL', key) end
  if amount ~= 0 then call('ZINCRBY', key, store.digits(-amount), '') end
end

-- Fills in a kind whose value is { amount, period }. It must have `entry(token, amount)`, the name of a start.
function windows.complete(kind)
  local name = kind.name
  kind.stricter, kind.needs_declaring = slower, true

  function kind.whole(value) return value[1] end
  function kind.period(value) return value[2] end

  function kind.key(label)
    return prefix .. name .. ':' .. label
  end

  function kind.period_of(label)
    return ((labels.spec(label) or NONE)[kind.setting] or NONE)[2] or 0
  end

  local function left_by(label, most)
    return call('ZRANGEBYSCORE', kind.key(label), '1', store.digits(now - kind.period_of(label)), 'LIMIT', '0', most)
  end

  function kind.used(label, _, is_exact)
    return -tonumber(call('ZSCORE', kind.key(label), '') or 0) - (is_exact and sum_of(left_by(label, MOST_SUMMED)) or 0)
  end

  local function scored(at, amount, tokens, times)
    local items = {}
    for i = 1, #tokens do
      items[2 * i - 1], items[2 * i] = times and store.digits(times[i]) or at, kind.entry(tokens[i], amount)
    end
    return unpack(items)
  end

  -- Returns whether it was listed.
  function kind.remove(label, entry)
    if call('ZREM', kind.key(label), entry) == 0 then return false end
    add_to_sum(kind.key(label), -amount_of(entry))
    return true
  end

  function kind.take(label, amount, tokens)
    add_to_sum(kind.key(label), amount * call('ZADD', kind.key(label), scored(PENDING, amount, tokens)))
  end

  function kind.begin(label, amount, tokens, times)
    if call('ZADD', kind.key(label), 'XX', 'LT', 'CH', scored(store.digits(now), amount, tokens, times)) > 0 then
      timers.set_by(name, label, (times and times[1] or now) + kind.period_of(label))
    end
  end

  function kind.add_past(label, past)
    local items, sum = {}, 0
    for i, each in ipairs(past) do
      items[2 * i - 1], items[2 * i] = store.digits(each.at), kind.entry(each.token, each.amount)
      sum = sum + each.amount
    end
    call('ZADD', kind.key(label), unpack(items))
    add_to_sum(kind.key(label), sum)
    timers.set_by(name, label, past[1].at + kind.period_of(label))
  end

  function kind.give_back(label, amount, tokens)
    if kind.remove(label, kind.entry(tokens[1], amount)) then timers.set_by(name, label, now) end
    usage.wake(kind, label)
  end

  function kind.listed(lease, label)
    local amount = lease.spends[name .. ':' .. label]
    return amount and call('ZSCORE', kind.key(label), kind.entry(lease.token, amount)) and amount or 0
  end

  -- Removes some of the starts that have left, and sets the timer for the next, at `earliest` or later.
  local function refill(label, earliest)
    local key, left = kind.key(label), left_by(label, PAGE)
    if left[1] then
      call('ZREM', key, unpack(left))
      add_to_sum(key, -sum_of(left))
      usage.wake(kind, label)
    end
    local oldest = call('ZRANGEBYSCORE', key, '1', '(' .. PENDING, 'WITHSCORES', 'LIMIT', '0', '1')[2]
    if oldest then
      timers.set_by(name, label, #left == PAGE and now or math.max(oldest + kind.period_of(label), earliest))
    elseif call('EXISTS', key) == 0 then
      usage.set(name .. ':' .. label, 'last', nil)
    end
    return left[1] ~= nil
  end

  function kind.on_short(label)
    return refill(label, now)
  end

  -- The lines that it wakes ask for an earlier timer, if they are still short.
  function kind.on_timer(label)
    refill(label, now + math.min(TIDY, kind.period_of(label)))
    usage.wake(kind, label)
  end

  -- A start that is still to come counts from now, unless its lease lists it again.
  function kind.rebuild(label)
    local key = kind.key(label)
    if call('TYPE', key).ok ~= 'zset' then return call('UNLINK', key) end
    -- Up to format 2, a rate had no sum.
    call('ZADD', key, 'NX', -call('ZCARD', key), '')
    for _, entry in ipairs(call('ZRANGEBYSCORE', key, PENDING, '+inf')) do call('ZADD', key, now, entry) end
    timers.set(name, label, now)
  end

  -- It ends when enough starts have left; or, behind many small ones, not before the last of a page has.
  function kind.explain(obstacle, need)
    local from, short = '(' .. store.digits(now - need.value[2]), obstacle.short
    local page = call('ZRANGEBYSCORE', kind.key(need.label), from, '+inf', 'WITHSCORES', 'LIMIT', '0', PAGE)
    for i = 1, #page, 2 do
      short = short - amount_of(page[i])
      if short <= 0 or i + 1 == #page then
        obstacle.ends = tonumber(page[i + 1]) < tonumber(PENDING) and page[i + 1] + need.value[2] or nil
        return
      end
    end
  end

  return kind
end
