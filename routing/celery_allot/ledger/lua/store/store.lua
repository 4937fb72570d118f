-- Records are read once, and written back once at the end of the call.
--
-- Decoding is most of what the scheduler costs, so a call leaves its records for the next. Every commit
-- changes `meta`, so they are current for as long as Redis has the very bytes of it that were last written
-- from here. Whoever changes a record has to put it.
--
-- Encoding costs as much. So the few fields that change with each pull are written as a layer: a second map
-- behind the bytes that the record last had as a whole.

local MOST_BYTES, RECENT_BYTES, ENTRY_BYTES = 2 ^ 20, 2 ^ 13, 100
local LARGE_FLEET = 512

local META_LAYER = '>c8I8c6I8c7I8c7I8c9I8c19I8'

local hooks, forgetters, changed, layered = {}, {}, {}, {}
local sums, wakeups, meta_raw, stored_seq
local left_key, left_raw, left_mark, left_meta, left_whole, left_due
local remembered, first_born = 0, {}

-- Has `forget` called whenever what a module has kept from earlier calls may be out of date.
function store.on_forget(forget)
  forgetters[#forgetters + 1] = forget
  forget()
end

-- For a module that keeps something of about this size.
function store.remember(bytes)
  remembered = remembered + ENTRY_BYTES + bytes
end

-- If so, what only a worker's next sync would use is forgotten before that comes, and until then slows every call.
function store.is_fleet_large()
  return (meta.workers or 0) > LARGE_FLEET
end

local constants
local recent, recent_bytes = {}, 0
store.on_forget(function() constants = {} end)

-- Decodes bytes that come again and again. Nobody may change the result. Of those that `may_be_rare`, such as
-- the shape of a call whose amounts vary, only the last few are kept, since a large heap slows every call.
function store.constant(raw, may_be_rare)
  local found = constants[raw] or may_be_rare and recent[raw]
  if found then return found end
  found = unpack_one(raw)
  if may_be_rare then
    if recent_bytes > RECENT_BYTES then recent, recent_bytes = {}, 0 end
    recent[raw], recent_bytes = found, recent_bytes + ENTRY_BYTES + #raw
  else
    constants[raw] = found
    store.remember(#raw)
  end
  return found
end

local function read_meta(format)
  for i = 1, #forgetters do forgetters[i]() end
  remembered, changed, layered, sums, wakeups, left_whole = 0, {}, {}, {}, nil, nil
  meta = (format or FORMAT) == FORMAT and stored_seq and records.decode('meta', '', meta_raw)
  if meta then return FORMAT end
  meta = { born = now, epoch = now, token = 0, turn = 1, rev = 0, roster = 0, parked = {} }
  meta_raw, stored_seq = nil, nil
  if format and format ~= FORMAT then return format end
  if call('EXISTS', prefix .. 'tasks', prefix .. 'hosts') == 0 then
    return keys[2] and call('HGET', keys[2], 'format') == '1' and '1' or FORMAT
  end
  meta.repair = { since = now, lost_meta = true }
  return FORMAT
end

-- Reads `meta`, and returns the format that is stored.
function store.open()
  local is_own, mark, raw = left_key == keys[1], left_mark, left_raw
  meta, left_mark, left_raw = left_meta, nil, nil
  if is_own and mark and call('HGET', keys[1], 'journal') == mark then return FORMAT end
  local stored = call('HMGET', keys[1], 'format', 'state', 'seq', 'journal')
  local is_current = is_own and remembered < MOST_BYTES and stored[2] == raw and stored[1] == FORMAT and stored[3]
    and not stored[4]
  meta_raw, stored_seq = stored[2], tonumber(stored[3])
  journal.reset(stored[4])
  local format = is_current and FORMAT or read_meta(stored[1])
  meta.seq = stored_seq or 0
  return format
end

function store.is_empty()
  return not meta_raw
end

-- Whether this library has written to an earlier ledger under the same keys. False proves nothing.
function store.has_had_another()
  return (first_born[keys[1]] or meta.born) ~= meta.born
end

-- Returns a record that may have a layer, and its bytes without that.
function store.read_layered(raw)
  local ends, record = cmsgpack.unpack_one(raw)
  if ends < 0 then return record, raw end
  return records.overlay(record, (select(2, cmsgpack.unpack_one(raw, ends)))), string.sub(raw, 1, ends)
end

-- Returns the records that the hash `name` holds, as get, put and drop functions. The options:
--   is_counted   a lost record would pass for one that is rightly absent, and so let a limit be exceeded
--   is_open      it is also written directly, so what is absent is looked up again
--   read, write  instead of the usual decoding and encoding
--   layer        packs the fields that `store.put_layer` writes. `read` then gives what `store.read_layered` does
--   is_spent     whether a record need not be kept once its layer is written
function store.table(name, options)
  local own = options or {}
  local read = own.read or own.layer and store.read_layered or unpack_one
  own.name = name
  store.on_forget(function() own.cache, own.raws, own.wholes, own.changed, own.layered = {}, {}, {}, nil, nil end)
  local function get(id)
    local record = own.cache[id]
    if record ~= nil then return record or nil end
    local raw = call('HGET', named[name], id)
    if not raw and own.is_counted and meta.counts and meta.counts[name] then
      assert(call('HLEN', prefix .. name) >= meta.counts[name], name .. ' has lost a record')
    end
    if raw and own.layer then record, own.wholes[id] = read(raw, id) else record = raw and read(raw, id) end
    if not record and own.is_open then return nil end
    own.cache[id], own.raws[id], remembered = record, raw, remembered + ENTRY_BYTES + (raw and #raw or 0)
    return record or nil
  end
  local function put(id, record)
    if not own.changed then own.changed, changed[#changed + 1] = {}, own end
    own.cache[id], own.changed[id] = record, true
  end
  local function drop(id)
    put(id, false)
  end
  return get, put, drop, own
end

-- Stands in for `put`, for a record of which only the fields of its layer have changed.
function store.put_layer(own, id)
  if not own.layered then own.layered, layered[#layered + 1] = {}, own end
  own.layered[id] = true
end

local function write_layers(own)
  local written = {}
  for id in pairs(own.layered) do
    if not (own.changed and own.changed[id]) then
      own.raws[id] = own.wholes[id] .. own.layer(own.cache[id])
      written[#written + 1], written[#written + 2] = id, own.raws[id]
      if own.is_spent and own.is_spent(own.cache[id]) then
        own.cache[id], own.raws[id], own.wholes[id] = nil, nil, nil
      end
    end
  end
  store.in_parts('HSET', named[own.name], written)
  own.layered = nil
end

function store.has_changes()
  return changed[1] ~= nil
end

local function write_back(own)
  local key, cache, raws, written, added = named[own.name], own.cache, own.raws, {}, 0
  for id in pairs(own.changed) do
    local raw, was = cache[id] and (own.write or pack)(cache[id]), raws[id]
    if raw ~= was then
      if raw then written[#written + 1], written[#written + 2] = id, raw else added = added - call('HDEL', key, id) end
      raws[id], remembered = raw, remembered + (raw and #raw or 0) - (was and #was or 0)
      if own.layer then own.wholes[id] = raw or nil end
    end
    if own.is_open and not raw then cache[id], raws[id] = nil, nil end
  end
  own.changed = nil
  added = added + store.in_parts('HSET', key, written)
  if own.is_counted and added ~= 0 then
    meta.counts = meta.counts or {}
    meta.counts[own.name] = math.max((meta.counts[own.name] or 0) + added, 0)
  end
end

-- Gives a command any number of items, or pairs of them. Returns the sum of its replies.
function store.in_parts(command, key, items)
  local sum = 0
  for i = 1, #items, 1000 do sum = sum + call(command, key, unpack(items, i, math.min(i + 999, #items))) end
  return sum
end

-- Adds to a field of a hash of numbers. A field that reaches 0 is removed.
function store.add(name, field, amount)
  local fields = sums[name]
  if not fields then
    fields = {}
    sums[name] = fields
  end
  fields[field] = (fields[field] or 0) + amount
end

-- What this call has added so far, by field.
function store.added(name)
  return sums[name] or NONE
end

function store.number(name, field)
  return (tonumber(call('HGET', named[name], field)) or 0) + (store.added(name)[field] or 0)
end

-- Wakes the process that blocks on this name. A wakeup carries nothing, so losing one is safe.
function store.notify(name)
  wakeups = wakeups or {}
  wakeups[name] = true
end

function store.cancel_wakeup(name)
  if wakeups then wakeups[name] = nil end
end

local function send_wakeups()
  for name in next, wakeups do
    local wakeup = prefix .. 'wakeup:' .. name
    if call('RPUSH', wakeup, '1') == 1 then call('EXPIRE', wakeup, '60') else call('LPOP', wakeup) end
  end
  wakeups = nil
end

local digests
store.on_forget(function() digests = {} end)

function store.digest(text)
  if not digests[text] then
    digests[text] = string.sub(redis.sha1hex(text), 1, 20)
    store.remember(#text)
  end
  return digests[text]
end

local SMALL = {}
for number = -64, 256 do SMALL[number] = string.format('%d', number) end

-- Lua's own conversion keeps only 14 digits, and Redis's is slow.
function store.digits(number)
  return SMALL[number] or string.format('%d', number)
end

-- Keeps the last 100 items of a list.
function store.keep_latest(name, item)
  call('LPUSH', prefix .. name, string.sub(item, 1, 4096))
  call('LTRIM', prefix .. name, 0, 99)
end

-- Hooks run in the reverse order of the folders, so that each may still use those below it.
function store.before_commit(hook)
  table.insert(hooks, 1, hook)
end

local function encode_meta(is_brief)
  meta.written = now
  local idlers = meta.idle and pack({ idle = meta.idle }) or ''
  if is_brief then
    return left_whole .. struct.pack(META_LAYER, '\134\165token\207', meta.token, '\164turn\207', meta.turn,
      '\165ended\207', meta.ended, '\165heard\207', meta.heard, '\167written\207', now,
      '\177timer_owner_heard\207', meta.timer_owner_heard) .. idlers
  end
  first_born[keys[1]] = first_born[keys[1]] or meta.born
  local seq, idle = meta.seq, meta.idle
  meta.seq, meta.idle = nil, nil
  left_whole, left_due = pack(meta), meta.due
  meta.seq, meta.idle = seq, idle
  return left_whole .. idlers
end

local function write_meta(is_brief)
  local state = encode_meta(is_brief)
  left_key, left_raw, left_meta = keys[1], not meta.repair and state or nil, meta
  if meta.seq == stored_seq then return call('HSET', keys[1], 'state', state) end
  call('HSET', keys[1], 'state', state, 'seq', store.digits(meta.seq), 'format', FORMAT)
  -- So that a release which knows only format 1 does not start a ledger of its own.
  if keys[2] and not meta_raw then call('HSET', keys[2], 'format', FORMAT) end
  stored_seq = meta.seq
end

-- Writes everything back, and returns `reply` packed for the caller. `is_brief` says that of `meta` only the
-- fields of its layer, `idle` and `due` may have changed.
function store.commit(reply, is_brief)
  is_brief = is_brief and left_whole and meta.ended and meta.heard and meta.timer_owner_heard and meta.due == left_due
  journal.clear()
  for i = 1, #hooks do hooks[i]() end
  for i = #layered, 1, -1 do write_layers(table.remove(layered, i)) end
  for i = #changed, 1, -1 do write_back(table.remove(changed, i)) end
  for name, fields in next, sums do
    for field, amount in next, fields do
      if amount ~= 0 and call('HINCRBY', named[name], field, store.digits(amount)) == 0 then
        call('HDEL', named[name], field)
      end
      fields[field] = nil
    end
  end
  if wakeups then send_wakeups() end
  write_meta(is_brief)
  return pack(reply)
end

-- Stands in for `commit`, for a call whose item is in the journal, which now has this mark.
function store.put_off(reply, mark)
  if wakeups then send_wakeups() end
  left_key, left_mark, left_meta, meta.written = keys[1], mark, meta, now
  return pack(reply)
end
