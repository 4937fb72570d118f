-- Reads records that may be garbled. A sound one has the fields that the other modules count on.

local STATES = {
  delayed = true, after = true, waiting = true, granted = true, running = true, forming = true,
  member = true, held = true, ending = true, batched = true,
}

local HOLDERS = { bundle = 'reservation', reservation = 'holder_id' }
local USE = { is_out = 'boolean', ran_out = 'table' }

local function overlay(record, layer, ...)
  if layer == nil then return record end
  for field, value in pairs(layer) do record[field] = value end
  return overlay(record, ...)
end

records.overlay = overlay

local function are(kind, record, a, b, c, d)
  return type(record[a]) == kind and (not b or type(record[b]) == kind) and (not c or type(record[c]) == kind)
    and (not d or type(record[d]) == kind)
end

local function are_amounts(amounts)
  for label, amount in pairs(amounts) do
    if type(label) ~= 'string' or type(amount) ~= 'number' then return false end
  end
  return true
end

local is_shape = memos.of(function(raw)
  local shape = store.constant(raw, true)
  for _, bundles in ipairs({ shape.bundles, shape.alternatives }) do
    for i = 1, #bundles do
      if not are_amounts(bundles[i].needs) then return false end
    end
  end
  return shape.bundles[1] ~= nil
end)

-- Each may also raise an error.
local rules = {}

function rules.tasks(task, uid)
  if not (task.uid == uid and type(task.id) == 'string' and STATES[task.state]) then return false end
  if task.needs or task.state == 'granted' or task.state == 'running' or task.kind == 'bundle' then
    if not (are_amounts(task.needs) and are('number', task, 'token', 'granted')) then return false end
    if not are('string', task, 'host', HOLDERS[task.kind] or 'worker') then return false end
  end
  if task.kind == 'bundle' then return true end
  if task.state == 'ending' then return are('string', task, 'name') and are('table', task, 'ending') end
  return are('number', task, 'seq', 'at', task.state == 'delayed' and 'eta')
    and are('string', task, 'shape', not task.kind and 'name', task.state == 'batched' and 'leader')
    and is_shape(task.shape)
    and (task.kind ~= 'gang' or are('table', task, 'members'))
end

function rules.lines(line, id)
  return line.id == id and are('table', line, 'shape') and are('number', line, 'order')
    and are('string', line, 'head')
end

function rules.hosts(host, name)
  return host.name == name and are('table', host, 'workers', 'used', 'declared', 'sizes')
end

function rules.workers(worker, id)
  -- One that has yet to be migrated has these as fields of its own.
  local declared = worker.declared and unpack_one(worker.declared) or worker
  return worker.id == id and are('string', worker, 'host', 'profile')
    and are('number', worker, 'heard', 'period', 'seq')
    and are('table', declared, 'quotas', 'sizes')
end

function rules.use(account)
  for field, value in pairs(account) do
    if type(value) ~= (USE[field] or 'number') then return false end
  end
  return account.level and account.since and (account.lead or not account.turned)
    and are_amounts(account.ran_out or NONE)
end

function rules.affinity(known) return are('number', known, 'processes', 'since') end
function rules.runs(state) return are('number', state, 'total', 'done', 'failed', 'running', 'outcomes') end
function rules.throttles(state) return are('number', state, 'token', 'served', 'running', 'ends_at') end
function rules.usage(usage) return are('number', usage, 'used') end
function rules.profiles(profile) return are('table', profile, 'labels') end
function rules.forming(forming) return are('table', forming, 'members') end
function rules.meta(state) return are('number', state, 'born', 'epoch', 'token', 'turn') end

function records.is_sound(name, record, id)
  return type(record) == 'table' and (not rules[name] or rules[name](record, id))
end

local function decode(name, id, raw)
  local record = overlay(unpack_one(raw))
  return records.is_sound(name, record, id) and record
end

-- Returns the record of the hash `name` that `raw` holds, if it is sound.
function records.decode(name, id, raw)
  if not raw then return nil end
  local ok, record = pcall(decode, name, id, raw)
  return ok and record or nil
end

function records.read(name, id)
  return records.decode(name, id, call('HGET', prefix .. name, id))
end

function records.are_equal(a, b)
  if type(a) ~= 'table' or type(b) ~= 'table' then return a == b end
  for key, value in pairs(a) do
    if not records.are_equal(value, b[key]) then return false end
  end
  for key in pairs(b) do
    if a[key] == nil then return false end
  end
  return true
end

function records.has_any(record, fields)
  for field in pairs(fields) do
    if record[field] then return true end
  end
  return false
end

-- A copy, with one field changed.
function records.with(record, field, value)
  local copy = {}
  for each, old in pairs(record or NONE) do copy[each] = old end
  copy[field] = value
  return copy
end

-- Calls `visit(field, value)` for a page of a hash, or with 'ZSCAN' of a sorted set. A field may
-- come twice. Returns the next cursor, or nil after the last page.
function records.scan(name, cursor, count, visit, command)
  local page = call(command or 'HSCAN', prefix .. name, cursor or '0', 'COUNT', count)
  for i = 1, #page[2], 2 do visit(page[2][i], page[2][i + 1]) end
  return page[1] ~= '0' and page[1] or nil
end

-- The same for the keys that start with `start`: `visit(key, the rest of its name)`.
function records.scan_keys(start, cursor, visit)
  local page = call('SCAN', cursor or '0', 'MATCH', string.gsub(start, '[%[%]*?\\]', '\\%0') .. '*', 'COUNT', 500)
  for _, key in ipairs(page[2]) do visit(key, string.sub(key, #start + 1)) end
  return page[1] ~= '0' and page[1] or nil
end
