-- Hosts: their quotas, and the indexes that find one with room without looking at them all.

local get, put, drop = store.table('hosts')
local get_live, put_live, drop_live = store.table('quotas', { is_counted = true })
local unindexed = {}
on_each_call(function() unindexed = next(unindexed) and {} or unindexed end)

local PATTERNS = ''
local FORGET_AFTER = 86400 * SECOND
local LOAD_STEP = 2 ^ 40
hosts.FULL = 1000 * LOAD_STEP

-- Stands in for the host of a lease that has none. It has no record, and nothing is booked on it.
hosts.NOWHERE = '@'
local nowhere = {
  name = hosts.NOWHERE, open = true, online = true, workers = NONE, declared = NONE,
  quota = { [SLOTS] = UNIT }, ids = NONE, used = NONE, busy = NONE, last = NONE,
}

function hosts.save(host)
  if host == nowhere then return end
  put(host.name, host)
  unindexed[host.name] = host
end

local function amount_of(quota)
  return type(quota) == 'table' and #quota * UNIT or quota
end

-- Fills in what the host's workers declare. Where they disagree, the lowest amount wins, and the tag of the one that
-- started last.
local function gather(host)
  local declared, smallest, sizes, tags, since = {}, {}, {}, {}, {}
  local ids = {}
  for id in pairs(host.workers) do ids[#ids + 1] = id end
  table.sort(ids)
  for _, id in ipairs(ids) do
    local worker = workers.get(id)
    local own = workers.declared(worker)
    for label, quota in pairs(own.quotas) do
      if not declared[label] or amount_of(quota) < amount_of(declared[label]) then
        declared[label] = quota
      end
    end
    for label, amount in pairs(own.smallest or NONE) do
      smallest[label] = math.min(smallest[label] or UNIT, amount)
    end
    for _, label in ipairs(own.sizes) do sizes[label] = true end
    for tag, value in pairs(own.tags or NONE) do
      if worker.since >= (since[tag] or 0) then tags[tag], since[tag] = value, worker.since end
    end
  end
  host.declared, host.smallest, host.sizes, host.tags = declared, smallest, sizes, next(tags) and tags or nil
end

-- Lua's patterns have no "or", so a list or a range is several, one on each line.
function hosts.matches(name, patterns)
  for pattern in string.gmatch(patterns, '[^\n]+') do
    if string.find(name, pattern) then return true end
  end
  return false
end

local function live_quotas(name)
  local live = {}
  for _, entry in ipairs(get_live(PATTERNS) or NONE) do
    if hosts.matches(name, entry.pattern) then live[entry.label] = entry.quota end
  end
  for label, quota in pairs(get_live(name) or NONE) do live[label] = quota end
  return live
end

-- The slots of a host that is given none.
function hosts.usual_slots(host, quota)
  local slots = 0
  for label, amount in pairs(quota) do
    local is_size = host.sizes[label] or host.sizes[labels.family(label)]
    if not (is_size or label == SLOTS or label == THREAD_SLOTS or label == 'one_per_host:*') then
      -- Lowering one quota must not take slots from the other labels.
      local most = math.max(amount, amount_of(host.declared[label] or 0))
      slots = slots + math.floor(most / (host.smallest[label] or UNIT))
    end
  end
  return math.max(slots, 1) * UNIT
end

local function apply_quotas(host)
  local quota, ids = {}, {}
  for label, declared in pairs(host.declared) do
    quota[label] = amount_of(declared)
    if type(declared) == 'table' then ids[label] = declared end
  end
  for label, live in pairs(live_quotas(host.name)) do
    local devices = ids[label] or ids[labels.family(label)]
    if type(live) == 'table' then
      ids[label] = live
    elseif devices then
      -- A count cannot invent devices: it keeps the first of those that the host has.
      ids[label] = { unpack(devices, 1, math.min(#devices, math.floor(live / UNIT))) }
    end
    quota[label] = amount_of(ids[label] or live)
  end
  quota[SLOTS] = quota[SLOTS] or hosts.usual_slots(host, quota)
  host.quota, host.ids = quota, ids
end

-- `capacity` sums the quotas of the open hosts.
function hosts.set_open(host, is_open)
  for label, quota in pairs(is_open ~= (host.open or false) and host.quota or NONE) do
    store.add('capacity', label, is_open and quota or -quota)
  end
  host.open = is_open
end

-- Lists a worker on its host, with these fields; or with none, takes it off.
function hosts.list(host, id, listed)
  host.workers[id] = listed
  hosts.save(host)
end

function hosts.note(host, id, field, value)
  host.workers[id][field] = value
  hosts.save(host)
end

-- Works out a host's quotas and state anew, after anything that they depend on has changed.
-- `is_as_before` says that a worker has only repeated its offer, so that a hold-back may stay.
function hosts.refresh(host, is_as_before)
  local keeps_hold = is_as_before and host.rev == meta.rev
  hosts.set_open(host, false)
  host.rev, host.online = meta.rev, false
  if next(host.workers) then gather(host) end
  apply_quotas(host)
  local starts = false
  for _, worker in pairs(host.workers) do
    host.online = host.online or not worker.closing
    starts = starts or not (worker.closing or worker.fault)
  end
  host.drained = call('SISMEMBER', prefix .. 'drained', host.name) == 1
  hosts.set_open(host, starts and not host.drained)
  hosts.save(host)
  if not keeps_hold then wakes.unhold(host.hold) end
  wakes.recall()
  wakes.host(host)
end

hosts.as_stored = get

function hosts.get(name)
  if name == hosts.NOWHERE then return nowhere end
  local host = get(name)
  if host and host.rev ~= meta.rev then hosts.refresh(host) end
  return host
end

function hosts.add(name)
  local host = get(name) or { name = name, workers = {}, used = {}, busy = {}, last = {}, indexed = {} }
  host.offline_since, host.gone = nil, nil
  call('ZADD', prefix .. 'names', 0, name)
  timers.clear('host', name)
  return host
end

-- The last worker has left. Tasks pinned here wait until `gone_at`, in case it is a restart.
function hosts.go_offline(host, gone_at)
  host.offline_since = now
  timers.set('host', host.name, gone_at)
end

timers.on('host', function(name)
  local host = get(name)
  if host.gone and not next(host.used) then
    call('ZREM', prefix .. 'names', name)
    unindexed[name] = nil
    drop(name)
  else
    host.gone = true
    put(name, host)
    timers.set('host', name, now + FORGET_AFTER)
    wakes.host(host)
  end
end)

-- As in model/host_patterns.py: the most plain characters, then the most of `[...]` and `?`.
local function specificity(glob)
  local shape, sets = string.gsub(string.gsub(glob, '[\128-\191]', ''), '%[!?.[^%]]*%]', '?')
  local fixed = #string.gsub(shape, '%*', '')
  return #string.gsub(shape, '[*?]', '') * 1000 + fixed + sets
end

-- Stores the quotas of patterns weakest first. Equals keep their order.
function hosts.rank_patterns(entries)
  entries = entries or get_live(PATTERNS) or {}
  local rank = {}
  for i, entry in ipairs(entries) do rank[entry] = specificity(entry.glob) * #entries + i end
  table.sort(entries, function(a, b) return rank[a] < rank[b] end)
  if entries[1] then put_live(PATTERNS, entries) else drop_live(PATTERNS) end
end

-- Sets or removes a live quota, for one host or (with a Lua `pattern`) for all that match.
function hosts.set_live(name, pattern, label, quota)
  if not pattern then
    local live = get_live(name) or {}
    if records.are_equal(live[label], quota) then return end
    live[label] = quota
    if next(live) then put_live(name, live) else drop_live(name) end
    local host = get(name)
    if host then hosts.refresh(host) end
    return
  end
  local entries, at = get_live(PATTERNS) or {}, nil
  for i, entry in ipairs(entries) do
    if entry.glob == name and entry.label == label then at = i end
  end
  if records.are_equal(at and entries[at].quota, quota) then return end
  if not at then
    table.insert(entries, 1, { glob = name, pattern = pattern, label = label, quota = quota })
  elseif quota then
    entries[at].quota = quota
  else
    table.remove(entries, at)
  end
  hosts.rank_patterns(entries)
  meta.rev = meta.rev + 1
  wakes.recall()
  wakes.sweep()
end

-- Whether it has no slot left of a kind that any line waits for.
function hosts.is_full(host)
  return accounts.free(host, SLOTS) < UNIT
    and not (meta.parked.thread and accounts.free(host, THREAD_SLOTS) >= UNIT)
end

-- Thousandths of the host's slots in use. Among equals, the one granted to longest ago is lowest.
function hosts.load(host)
  local slots, used = host.quota[SLOTS], host.used[SLOTS] or 0
  local load = slots - used < UNIT and 1000 or math.floor(1000 * used / slots)
  return load * LOAD_STEP + (host.turn or 0) % LOAD_STEP
end

function hosts.reindex()
  for name, host in pairs(unindexed) do
    local indexed = host.indexed
    for label in pairs(indexed) do
      if not host.open or (label ~= SLOTS and (host.quota[label] or 0) == 0) then
        call('ZREM', prefix .. 'free:' .. label, name)
        indexed[label] = nil
      end
    end
    for label, quota in pairs(host.open and host.quota or NONE) do
      if label == SLOTS or (quota > 0 and not string.find(label, ':', 1, true)) then
        local score = label == SLOTS and hosts.load(host) or accounts.free(host, label)
        if indexed[label] ~= score then
          call('ZADD', prefix .. 'free:' .. label, store.digits(score), name)
          indexed[label] = score
        end
      end
    end
    unindexed[name] = nil
  end
end

store.before_commit(hosts.reindex)

-- Names up to `limit` open hosts that may fit `needs`, from the index that leaves the fewest.
-- With `full_too`, hosts that have the labels but no room count as well.
function hosts.candidates(needs, limit, full_too)
  hosts.reindex()
  local top = needs[SLOTS] and not full_too and '(' .. store.digits(hosts.FULL) or '+inf'
  local fewest, best = call('ZCOUNT', prefix .. 'free:' .. SLOTS, '-inf', top), nil
  for label, amount in pairs(needs) do
    if fewest > 0 and label ~= SLOTS and not string.find(label, ':', 1, true) then
      local count = call('ZCOUNT', prefix .. 'free:' .. label, full_too and '-inf' or store.digits(amount), '+inf')
      if count < fewest then fewest, best = count, label end
    end
  end
  if fewest == 0 then return NONE, 0 end
  local last = store.digits(math.min(fewest, limit) - 1)
  if best then return call('ZREVRANGE', prefix .. 'free:' .. best, '0', last), fewest end
  return call('ZRANGE', prefix .. 'free:' .. SLOTS, '0', last), fewest
end
