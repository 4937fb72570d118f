-- Finds damage. Each rule holds between any two scripts and is checked within
-- one, so a busy ledger raises no false alarm.

local PAGE, HOSTS_PAGE, MOST_HOSTS_SUMMED = 50, 8, 100

local rules = {}

local function has(command, name, member)
  local reply = call(command, prefix .. name, member)
  return reply and (reply ~= 0 or command == 'LPOS')
end

function audit.describe(task)
  return task.name and task.name .. '[' .. task.id .. ']' or task.kind .. ' ' .. task.uid
end

-- Whether a request that holds no lease is where its state says.
function audit.is_filed(task)
  if task.state == 'waiting' then return has('ZSCORE', 'line:' .. lines.id_of(task), task.uid) end
  if task.state == 'delayed' then return has('ZSCORE', 'timers', 'eta:' .. task.uid) end
  if task.state ~= 'ending' then return true end
  return has('ZSCORE', 'outbox', task.uid) or has('ZSCORE', 'outbox:' .. task.name, task.uid)
end

function audit.lacks_message(task)
  return task.name and not task.needs and task.state ~= 'ending' and not has('HEXISTS', 'messages', task.uid)
end

local function fault_of(task)
  if audit.lacks_message(task) then return 'has no message' end
  if not audit.is_filed(task) then return 'is ' .. task.state .. ', but is not listed as such' end
  if task.state == 'waiting' and not has('HEXISTS', 'lines', lines.id_of(task)) then
    return 'waits in a line that has no record'
  end
  if task.state == 'forming' and not has('HEXISTS', 'forming', task.forming) then
    return 'is in a gang that has no record'
  end
  if task.leader and not batches.has(task) then return 'is in a batch that is gone' end
  if duplicates.is_unlisted(task) then return 'is not listed under its unique key' end
  local astray = limits.ask('audit_task', task) or parties.fault_of(task)
  if astray or not task.needs then return astray end
  if not (task.holder_id or has('HEXISTS', 'hosts', task.host)) then
    return 'holds a lease on a host that has no record'
  end
  if senders.is_uncounted(task) then return 'is not counted among the senders' end
  if task.worker and not has('HEXISTS', 'workers', task.worker) then return 'has a worker that has no record' end
  if not has('SISMEMBER', 'held:' .. (task.worker or '@' .. task.host), task.uid)
    or task.state == 'granted' and not has('LPOS', 'queue:' .. task.worker, task.uid) then
    return 'holds a lease that is not listed'
  end
end

function rules.tasks(task)
  local fault = fault_of(task)
  return fault and audit.describe(task) .. ' ' .. fault
end

function rules.lines(line, id)
  local length = call('ZCARD', prefix .. 'line:' .. id)
  if length == 0 then return 'line ' .. id .. ' lists no task' end
  if length > store.number('waiting', line.families) then return 'the count of waiting tasks is too low' end
  local is_found = meta.behind
  if line.wait_set then
    is_found = has('ZSCORE', 'wait_set:' .. line.wait_set, id) and has('ZSCORE', 'sizes:' .. line.wait_set, id)
    for _, index in ipairs(line.indexes or NONE) do
      is_found = is_found and has('ZSCORE', 'index:' .. index, line.wait_set)
    end
  end
  return not is_found and 'nothing would wake line ' .. id or limits.ask('audit_line', line)
end

local function first_difference(a, b)
  for label, amount in pairs(a) do
    if amount ~= (b[label] or 0) then return label end
  end
  for label, amount in pairs(b) do
    if amount ~= (a[label] or 0) then return label end
  end
end

function rules.hosts(host, name)
  local used = {}
  local function count_leases(holder)
    for _, uid in ipairs(call('SMEMBERS', workers.held_by(holder))) do
      local lease = records.read('tasks', uid) or NONE
      for label, amount in pairs(lease.needs or NONE) do
        if not (lease.borrowed or NONE)[label] then used[label] = (used[label] or 0) + amount end
      end
    end
  end
  count_leases('@' .. name)
  for id in pairs(host.workers) do
    if not has('HEXISTS', 'workers', id) then return 'worker ' .. id .. ' of ' .. name .. ' has no record' end
    count_leases(id)
  end
  -- A dead worker is off its host's list, but its leases are freed only in steps.
  local is_reaping = call('HLEN', prefix .. 'workers') > (meta.workers or 0)
  local label = not is_reaping and first_difference(used, host.used)
  if label then return 'the use of ' .. label .. ' on ' .. name .. ' is not the sum of its leases' end
  for each, amount in pairs(host.used) do
    if amount > (records.read('usage', 'cap:' .. each) or { used = 0 }).used then
      return 'the usage of ' .. each .. ' is less than its leases hold'
    end
  end
  if host.drained and not has('SISMEMBER', 'drained', name) then return name .. ' has lost its drain' end
  local is_listed = has('ZSCORE', 'names', name) and (not host.open or has('ZSCORE', 'free:' .. SLOTS, name))
  return not is_listed and 'host ' .. name .. ' is missing from an index'
end

function rules.workers(worker, id)
  if not has('ZSCORE', 'timers', 'worker:' .. id) then return 'worker ' .. id .. ' would never time out' end
  if worker.dead then return nil end
  if not has('HEXISTS', 'hosts', worker.host) then return 'host ' .. worker.host .. ' has no record' end
  if (meta.workers or 0) > call('HLEN', prefix .. 'workers') then return 'a worker has lost its record' end
  if not has('HEXISTS', 'profiles', worker.profile) then return 'worker ' .. id .. ' has no profile' end
end

function rules.profiles(profile, id)
  if id == repair.UNREPORTED then return nil end
  if call('EXISTS', prefix .. 'knows:' .. id) == 0 then return 'profile ' .. id .. ' lists no task' end
  for label in pairs(profile.labels) do
    if not (records.read('labels', label) or NONE).spec then return 'label ' .. label .. ' has no record' end
  end
end

function rules.labels(record, label)
  if record.spec and not has('SISMEMBER', 'declared', label) then return label .. ' is not listed as declared' end
  for _, kind in ipairs(limits.kinds) do
    local value = kind.audit and (record.live or NONE)[kind.setting]
    local fault = value and kind.audit(label, value)
    if fault then return fault end
  end
end

local totals
on_each_call(function() totals = nil end)

function rules.usage(record, id)
  local label = string.match(id, '^cap:(.*)')
  if not label or call('HLEN', prefix .. 'hosts') > MOST_HOSTS_SUMMED then return nil end
  if not totals then
    totals = permits.used(MOST_HOSTS_SUMMED)
    if not totals then return nil end
    for _, name in ipairs(call('HKEYS', prefix .. 'hosts')) do
      for each, amount in pairs((records.read('hosts', name) or NONE).used or NONE) do
        totals[each] = (totals[each] or 0) + amount
      end
    end
  end
  return record.used ~= (totals[label] or 0) and 'the usage of ' .. label .. ' is not the sum of its leases'
end

local HASHES = { 'ids', 'tasks', 'lines', 'hosts', 'workers', 'profiles', 'usage', 'labels', 'quotas', 'forming' }

local function fault_in(name, id, raw)
  local record = name ~= 'ids' and records.decode(name, id, raw)
  if name == 'ids' and has('HEXISTS', 'tasks', raw) then return nil end
  if args.mend and not record and (name == 'ids' or name == 'tasks') then
    return strays.suspect(name == 'ids' and raw or id)
  end
  if name == 'ids' then return 'task ' .. id .. ' has no record' end
  if not record then return 'the record ' .. id .. ' of ' .. name .. ' is garbled' end
  return rules[name] and rules[name](record, id)
end

-- Looks at a page of each hash that has a cursor, or with `restart` of every one. Returns what is
-- damaged, and the cursors of the hashes that have more.
function audit.step(cursors, restart)
  local found, left = {}, {}
  for _, name in ipairs(HASHES) do
    if restart or cursors[name] then
      local counted = (meta.counts or NONE)[name]
      if counted and (tonumber(redis.pcall('HLEN', prefix .. name)) or 0) < counted then
        found[#found + 1] = name .. ' has lost a record'
      end
      local function visit(id, raw) found[#found + 1] = fault_in(name, id, raw) or nil end
      local ok, result = pcall(records.scan, name, cursors[name], name == 'hosts' and HOSTS_PAGE or PAGE, visit)
      if ok then left[name] = result else found[#found + 1] = name .. ' cannot be read: ' .. tostring(result) end
    end
  end
  return found, left
end
