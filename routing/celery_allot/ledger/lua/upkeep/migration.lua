-- From formats 1 and 2. What cannot be derived is converted where it differs, and moved if it is of
-- format 1, whose keys had no hash tag. A repair then builds the rest.

local WORKERS_PAGE, TASKS_PAGE = 10, 200

local MOVED = {
  tasks = 'tasks', messages = 'messages', ids = 'ids', forming = 'forming', labels = 'labels', hosts = 'hosts',
  quotas = 'quotas', drained = 'drained', workers = 'workers', corrupt = 'corrupt', history = 'history',
  counters = 'counters', lines = 'repair:lines', timers = 'repair:timers',
}
local DROPPED = { 'groups', 'wakes', 'usage', 'names', 'profiles', 'unreported', 'outbox', 'waiting' }

-- The keys that have an id in their name: their type, the id's pattern, and whether they are moved.
local HEX = string.rep('%x', 16)
local FAMILIES = {
  done = { 'string', HEX, true }, dead = { 'string', HEX, true }, rate = { 'zset', '.', true },
  line = { 'zset', HEX }, room = { 'zset', '%l' }, sizes = { 'zset', '%l' }, index = { 'zset', '.' },
  free = { 'zset', '.' }, borrowers = { 'set', HEX }, knows = { 'set', HEX }, held = { 'set', '[@%x]' },
  queue = { 'list', HEX }, bell = { 'list', HEX },
}

local function outer()
  return string.sub(keys[2], 1, -#'meta' - 1)
end

function migration.reads(format)
  return format == '1' or format == '2'
end

-- Returns the older format that is stored, if any; its `meta`; and what its keys start with.
function migration.due()
  if not store.is_empty() or meta.repair then return nil end
  local key = call('EXISTS', keys[1]) == 1 and keys[1] or keys[2]
  local stored = key and call('HMGET', key, 'format', 'state') or NONE
  if not migration.reads(stored[1]) then return nil end
  return stored[1], records.decode('meta', '', stored[2]) or NONE, string.sub(key, 1, -#'meta' - 1)
end

-- Names some of the old workers, for as long as any may be alive. A server that is not the one they
-- spoke to may have lost their last words, so the caller has to have `waited` a period itself.
function migration.old_workers(run, waited)
  local _, old, start = migration.due()
  if not old.heard then return nil end
  local is_silent = now > math.max(old.heard + old.period, old.grace or 0)
  if is_silent and (old.run == run or waited > old.period) then return nil end
  local some, names = call('HRANDFIELD', start .. 'workers', 5, 'WITHVALUES'), {}
  for i = 2, #some, 2 do names[#names + 1] = (records.decode('', '', some[i]) or NONE).name end
  return names
end

-- From this step on, the old release refuses the ledger.
function migration.begin(run)
  local format, old = migration.due()
  for _, field in ipairs({ 'born', 'epoch', 'seq', 'token', 'turn', 'roster', 'history', 'rev' }) do
    meta[field] = old[field] or meta[field]
  end
  meta.run, meta.doubt = run, old.run and old.run ~= run and now or old.doubt
  -- The last release may have left its own migration half done.
  meta.repair = { since = now, migrating = (old.repair or NONE).migrating and '1' or format }
  if call('EXISTS', prefix .. 'fleet') == 1 then call('RENAME', prefix .. 'fleet', prefix .. 'job_prefix') end
  if format ~= '1' then return end
  for name, new_name in pairs(MOVED) do
    if call('EXISTS', outer() .. name) == 1 then call('RENAME', outer() .. name, prefix .. new_name) end
  end
  for _, name in ipairs(DROPPED) do call('UNLINK', outer() .. name) end
  call('HDEL', keys[2], 'state')
end

function migration.move_keys(cursor)
  return records.scan_keys(outer(), cursor, function(key, name)
    local stem, id = string.match(name, '^(%l+):(.+)')
    local family = FAMILIES[stem]
    if not (family and string.find(id, '^' .. family[2]) and call('TYPE', key).ok == family[1]) then return end
    -- Another namespace may start with this one.
    for colon in string.gmatch(name, '():') do
      if call('TYPE', outer() .. string.sub(name, 1, colon) .. 'meta').ok == 'hash' then return end
    end
    if family[3] then call('RENAME', key, prefix .. name) else call('UNLINK', key) end
  end)
end

function migration.convert_host(host)
  host.smallest, host.grain = host.smallest or host.grain or {}, nil
  return host
end

function migration.convert_worker(worker)
  if not worker.quotas then return worker end
  worker.declared = workers.declare(records.with(worker, 'smallest', worker.smallest or worker.grain))
  worker.quotas, worker.sizes, worker.smallest, worker.grain, worker.tags = nil, nil, nil, nil, nil
  return worker
end

-- The starts that a lease had yet to make count from the migration.
function migration.convert_tasks(cursor)
  return records.scan('tasks', cursor, TASKS_PAGE, function(uid, raw)
    local task = records.decode('', '', raw)
    if not (task and task.sub) then return end
    task.uid, task.sub, task.tickets, task.charges, task.deadline = task.sub, nil, nil, nil, nil
    call('HSET', prefix .. 'tasks', uid, pack(task))
  end)
end

-- Each limit was a field of its own.
function migration.convert_label(name, label)
  local spec = label.spec or {}
  for _, setting in ipairs({ 'total', 'rate', 'budget', 'ordered', 'weight' }) do
    if spec[setting] then spec.limits, spec[setting] = records.with(spec.limits, setting, spec[setting]), nil end
  end
  local live = type(label.live) == 'table' and label.live
    or { total = label.live, rate = label.live_rate, budget = label.live_budget, pause = label.pause }
  label.live, label.live_rate, label.live_budget, label.pause = next(live) and live or nil, nil, nil, nil
  call('HSET', prefix .. 'labels', name, pack(label))
end

-- They have been silent for a period, so the first sync ends their leases as lost.
function migration.retire_workers(cursor)
  return records.scan('workers', cursor, WORKERS_PAGE, function(id)
    local worker = workers.get(id)
    if not worker.dead then roster.retire(worker, nil, now) end
    timers.set('worker', id, now)
  end)
end
