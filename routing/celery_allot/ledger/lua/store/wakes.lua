-- A wake says where something may now fit: { kind, name, host, cursor }. It is how the folders below the
-- scheduler speak to it.
--   line       one line                       wait_set  the lines of one, on `host` or anywhere
--   index      the wait sets of an index      sweep     every host, for the wait set `name` or for all
--   all        every line                     holders   every line that holds back
--   borrowers  the lines that draw on a lender   unhold    a line that is to drop its hold-back
--   warm       a line that may go on in a process of `host`, which has served it since `cursor`
-- Wakes that a script has no time for are kept in Redis for the next one.

local fresh, known, taken, walking, furthest = {}, {}, 0, {}, -1
on_each_call(function()
  if fresh[1] or furthest >= 0 then fresh, known, taken, walking, furthest = {}, {}, 0, {}, -1 end
end)

-- No name has a line break.
local function key_of(kind, name, host, cursor)
  return kind .. '\n' .. name .. '\n' .. (host or '') .. '\n' .. (cursor or '')
end

local function add(kind, name, host, cursor, rank)
  local key = key_of(kind, name, host, cursor)
  if known[key] then return end
  known[key] = true
  fresh[#fresh + 1] = { kind = kind, name = name, host = host, cursor = cursor, key = key, rank = rank }
end

wakes.add = add

function wakes.are_pending()
  return taken < #fresh
end

-- No slot that is granted by now takes another call without the scheduler: see scheduler/slots.lua.
function wakes.recall()
  meta.recalled = meta.token
end

function wakes.line(line)
  add('line', line.id, nil, nil, line.order)
end

-- The line of a hold-back, if there is one, and those of its followers that no victim of their own will wake.
function wakes.holder(hold)
  if not hold then return end
  add('line', hold.line, nil, nil, hold.order)
  for _, follower in ipairs(hold.followers or NONE) do
    if (lines.get(follower.line) or NONE).awaits then wakes.holder(follower) end
  end
end

-- The same, with all its followers, for lines that may no longer fit where they hold back.
function wakes.unhold(hold)
  if not hold then return end
  add('unhold', hold.line, nil, nil, -1)
  for _, follower in ipairs(hold.followers or NONE) do wakes.unhold(follower) end
end

-- The lines that wait for one kind of limit on a label. Those that are exempt from hold-backs wait apart,
-- and those with a list of requests are found through an index.
function wakes.limit(kind, label)
  if meta.parked[kind] then add('wait_set', kind .. ':' .. label) end
  if meta.parked.exempt then add('wait_set', 'exempt:' .. kind .. ':' .. label) end
  if meta.parked.either then add('index', string.sub(label, -2) == ':*' and 'any' or '@@' .. label) end
end

local function whatever_the_labels(host)
  if meta.parked.named_host then add('index', '@' .. host.name, host.name) end
  if meta.parked.group then add('index', 'any', host.name) end
end

-- Some of a host's quotas were given back. `slots_too` says that slots may have been the limit.
function wakes.freed(host, needs, slots_too)
  -- The index of slots lists every wait set that those of the other labels do.
  if slots_too and needs[SLOTS] or known[key_of('index', SLOTS, host.name)] then
    return wakes.host(host)
  end
  for label in pairs(meta.parked.host and needs or NONE) do
    if label ~= SLOTS then add('index', label, host.name) end
  end
  whatever_the_labels(host)
end

function wakes.host(host)
  if meta.parked.host then add('index', SLOTS, host.name) end
  whatever_the_labels(host)
end

-- A walk through an index goes by order, so it would miss a wait set that moves to where it has been.
function wakes.passed(host, order)
  walking[host], furthest = true, math.max(furthest, order)
end

function wakes.may_skip(order)
  return meta.midway or order <= furthest
end

function wakes.revisit(wait_set)
  if meta.midway then return wakes.sweep(wait_set) end
  for host in pairs(walking) do add('wait_set', wait_set, host) end
end

-- A lender has ended: the lines that would draw on it fail, or go on without it.
function wakes.borrowers(uid)
  if meta.borrowing and call('EXISTS', prefix .. 'borrowers:' .. uid) == 1 then add('borrowers', uid) end
end

-- A limit has changed, and some lines may now wait for more than what they hold back.
function wakes.holders()
  if call('EXISTS', prefix .. 'holding') == 1 then add('holders', '') end
end

function wakes.sweep(wait_set)
  add('sweep', wait_set or '')
end

function wakes.everything()
  add('all', '')
end

-- Returns the next wake: this script's own first, then (if `kept_too`) those kept in Redis.
function wakes.take(kept_too)
  if taken < #fresh then
    taken = taken + 1
    known[fresh[taken].key] = nil
    return fresh[taken]
  end
  if not (kept_too and meta.behind) then return nil end
  local kept = call('ZPOPMIN', prefix .. 'wakes')[1]
  if kept then return unpack_one(kept) end
  meta.behind = nil
end

function wakes.keep()
  for i = taken + 1, #fresh do
    local wake = fresh[i]
    call('ZADD', prefix .. 'wakes', wake.rank or 0,
      pack({ kind = wake.kind, name = wake.name, host = wake.host, cursor = wake.cursor }))
    meta.behind = true
    if wake.kind == 'index' and wake.cursor then meta.midway = true end
  end
  if not meta.behind then meta.midway = nil end
  if fresh[1] then fresh, known, taken = {}, {}, 0 end
end

store.before_commit(wakes.keep)
