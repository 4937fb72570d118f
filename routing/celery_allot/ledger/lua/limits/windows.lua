-- What a rate and a budget share. A window lists the starts of one period, under the limit's id. A start
-- counts from when its task really began, so that slow delivery of one cannot bunch it with later ones.
--
-- Starts that have left the window are removed when a line is short of it, and otherwise now and then.

-- The latest time that Redis still keeps as a whole number.
local PENDING = '4503599627370495'
local PAGE = 200
local TIDY = SECOND

local function slower(a, b)
  return b[1] / b[2] < a[1] / a[2] and b or a
end

-- Fills in a kind whose value is { amount, period }. It must have:
--   entry(token, amount), amount_of(entry)   the name of a start, and what that one counts for
--   sum(key), add_to_sum(key, amount)        of all that is listed
--   sum_by(key, time), trim(key, time, most) of the starts up to then; removes some of them, and says how many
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

  function kind.used(label, _, is_exact)
    local key = kind.key(label)
    return kind.sum(key) - (is_exact and kind.sum_by(key, store.digits(now - kind.period_of(label))) or 0)
  end

  local function scored(at, amount, tokens, times)
    local items = {}
    for i = 1, #tokens do items[2 * i - 1], items[2 * i] = times and times[i] or at, kind.entry(tokens[i], amount) end
    return unpack(items)
  end

  -- Returns whether it was listed.
  function kind.remove(label, entry)
    if call('ZREM', kind.key(label), entry) == 0 then return false end
    kind.add_to_sum(kind.key(label), -kind.amount_of(entry))
    return true
  end

  local function expect_refill(label, times)
    timers.set_by(name, label, (times and tonumber(times[1]) or now) + kind.period_of(label))
  end

  function kind.take(label, amount, tokens, times)
    kind.add_to_sum(kind.key(label), amount * call('ZADD', kind.key(label), scored(PENDING, amount, tokens, times)))
    if times then expect_refill(label, times) end
  end

  function kind.begin(label, amount, tokens, times)
    if call('ZADD', kind.key(label), 'XX', 'LT', 'CH', scored(store.digits(now), amount, tokens, times)) > 0 then
      expect_refill(label, times)
    end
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
    local key = kind.key(label)
    local count = kind.trim(key, store.digits(now - kind.period_of(label)), PAGE)
    if count > 0 then usage.wake(kind, label) end
    local oldest = call('ZRANGEBYSCORE', key, '1', '(' .. PENDING, 'WITHSCORES', 'LIMIT', '0', '1')[2]
    if oldest then
      timers.set_by(name, label, count == PAGE and now or math.max(oldest + kind.period_of(label), earliest))
    elseif call('EXISTS', key) == 0 then
      usage.set(name .. ':' .. label, 'last', nil)
    end
    return count > 0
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
    for _, entry in ipairs(call('ZRANGEBYSCORE', key, PENDING, '+inf')) do call('ZADD', key, now, entry) end
    timers.set(name, label, now)
  end

  -- It ends when enough starts have left; or, behind many small ones, not before the last of a page has.
  function kind.explain(obstacle, need)
    local from, short = '(' .. store.digits(now - need.value[2]), obstacle.short
    local page = call('ZRANGEBYSCORE', kind.key(need.label), from, '+inf', 'WITHSCORES', 'LIMIT', '0', PAGE)
    for i = 1, #page, 2 do
      short = short - kind.amount_of(page[i])
      if short <= 0 or i + 1 == #page then
        obstacle.ends = tonumber(page[i + 1]) < tonumber(PENDING) and page[i + 1] + need.value[2] or nil
        return
      end
    end
  end

  return kind
end
