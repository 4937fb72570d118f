-- Deletes all that is derived, and builds it again from the tasks and their leases, in stages of
-- bounded steps. Meanwhile `meta.repair` says how far it has come, and other transitions are refused.
-- It ends like a restart of Redis: workers report what they offer and hold before anything is granted.

local PAGE, RELATED_PAGE, MESSAGE_BYTES = 100, 24, 2 ^ 20
local SHORTEST_PAUSE, DAY = 3 * SECOND, 86400 * SECOND
local DEFAULT_PERIOD = 60 * SECOND

local TYPES = {
  tasks = 'hash', messages = 'hash', ids = 'hash', forming = 'hash', labels = 'hash', hosts = 'hash',
  quotas = 'hash', workers = 'hash', counters = 'hash', lines = 'hash', timers = 'zset', drained = 'set',
  history = 'list', throttles = 'hash', failed = 'hash', failed_messages = 'hash', failed_order = 'zset',
  failed_until = 'zset',
}
-- The last line is of format 2.
local DERIVED = [[ ties groups lines line borrowers wait_set sizes index wakes usage names free capacity profiles
  knows queue held unreported outbox outboxes waiting waiting_keys unique holding declared party parties ranks
  preemptible affinity senders
  turns windows shares ]]
local DERIVED_META = {
  'borrowing', 'behind', 'midway', 'workers', 'due', 'revokes', 'outbox', 'outboxes', 'recovery',
  'timer_owner', 'timer_owner_heard', 'counts', 'lines', 'preemptible', 'called',
}

local function is_derived(stem)
  for _, kind in ipairs(limits.kinds) do
    if kind.derived == stem then return true end
  end
  return string.find(DERIVED, ' ' .. stem .. '%s') ~= nil
end

-- The profile of a worker until it reports. It knows no task, and keeps the labels as they are.
repair.UNREPORTED = ''

local state, period, found
local stages = {}

local function key(name)
  return prefix .. 'repair:' .. name
end

local function note(text)
  found[#found + 1] = text
  strays.report(text)
end

-- Visits the sound records of a page, and sets the others aside.
local function scan(name, cursor, visit)
  return records.scan(name, cursor, PAGE, function(id, raw)
    local record = records.decode(name, id, raw)
    if record then return visit(record, id) end
    store.keep_latest('corrupt', raw)
    call('HDEL', prefix .. name, id)
  end)
end

-- Visits some of the tasks that an earlier stage has put off.
local function take(name, visit)
  local uids = call('SRANDMEMBER', key(name), RELATED_PAGE)
  for _, uid in ipairs(uids) do
    if tasks.get(uid) then visit(tasks.get(uid)) end
  end
  -- Last, so that a step that fails leaves no lease uncharged.
  return uids[1] and call('SREM', key(name), unpack(uids)) and ''
end

-- Names the damage, as far as the first that it finds.
function stages.diagnose(cursor)
  local damage, cursors = audit.step(cursor and unpack_one(cursor) or NONE, not cursor)
  for i = 1, math.min(#damage, 10) do note(damage[i]) end
  return not damage[1] and next(cursors) and pack(cursors) or nil
end

-- The lines have the turns of their keys, and the timers have the revokes.
function stages.reset()
  for name, kind in pairs(TYPES) do
    if call('TYPE', prefix .. name).ok ~= kind then call('UNLINK', prefix .. name) end
  end
  for _, name in ipairs({ 'lines', 'timers' }) do
    if call('EXISTS', prefix .. name) == 1 then call('RENAMENX', prefix .. name, key(name)) end
  end
  call('UNLINK', prefix .. 'timers', key('leases'), key('related'), key('successors'))
  local counters = call('HGETALL', prefix .. 'counters')
  for i = 1, #counters, 2 do
    local is_kept = counters[i] ~= 'delayed' and string.find(counters[i + 1], '^%-?%d+$')
    if not is_kept then call('HDEL', prefix .. 'counters', counters[i]) end
  end
  -- If the count was lost, the totals may have any of these.
  if not (meta.ended or state.migrating) then
    meta.ended = call('LLEN', prefix .. 'history')
    meta.folded = meta.ended
  end
  for _, field in ipairs(DERIVED_META) do meta[field] = nil end
  if call('EXISTS', prefix .. 'failed_until') == 1 then timers.set('failures', '', now) end
  limits.tell('undeclare')
  -- While any line has a key, a new line leaves `turn` as it is.
  meta.keyed, meta.parked, meta.workers = 1, {}, 0
  state.labels, state.messages, state.turn = {}, 0, meta.turn
end

function stages.clear(cursor)
  return records.scan_keys(prefix, cursor, function(whole, name)
    local stem, rest = string.match(name, '^([%l_]*):?(.*)')
    if is_derived(stem) then return call('UNLINK', whole) end
    if stem == 'use' then return use.rest(rest) end
    if stem == 'items' then return timers.set('mend', rest .. ' ', now) end
    if stem == 'inbox' then return inbox.adopt(rest) end
    if stem == 'outcome' then parties.doubt_outcome(whole) end
    local kind = limits.by_name[stem]
    if kind and kind.rebuild and rest ~= '' then kind.rebuild(rest) end
  end)
end

function stages.revokes(cursor)
  return records.scan('repair:timers', cursor, PAGE, function(timer, at)
    local id = string.match(timer, state.migrating == '1' and '^k(.*)' or '^revoke:(.*)')
    if id then tasks.note_revoke(id, tonumber(at)) end
  end, 'ZSCAN')
end

function stages.labels(cursor)
  return scan('labels', cursor, function(label, name)
    if state.migrating then migration.convert_label(name, label) end
    state.labels[name] = not label.is_offered and label.spec or nil
    limits.tell('declare', name, (label.spec or NONE).limits or NONE)
    if label.spec then call('SADD', prefix .. 'declared', name) end
    for _, kind in ipairs(label.live and limits.kinds or NONE) do
      if kind.on_change and label.live[kind.setting] then kind.on_change(name) end
    end
  end)
end

function stages.quotas(cursor)
  cursor = scan('quotas', cursor, function() end)
  -- Format 1 ranked them by length.
  if state.migrating == '1' and not cursor then hosts.rank_patterns() end
  return cursor
end

local function host_named(name)
  local host = hosts.as_stored(name)
  if not host then
    host = hosts.add(name)
    host.declared, host.smallest, host.sizes = {}, {}, {}
  end
  hosts.save(host)
  return host
end

function stages.hosts(cursor)
  return scan('hosts', cursor, function(stored, name)
    local host = migration.convert_host(hosts.add(name))
    if host.drained then call('SADD', prefix .. 'drained', name) end
    host.offline_since, host.gone = stored.offline_since, stored.gone
    host.workers, host.used, host.busy, host.indexed = {}, {}, {}, {}
    host.last = type(host.last) == 'table' and host.last or {}
    host.hold, host.open, host.rev, host.deadlines, host.preemptible = nil, false, nil, nil, nil
    hosts.save(host)
  end)
end

local function enlist(worker)
  local host = host_named(worker.host)
  worker.profile, worker.offered, worker.stops, worker.claimed = repair.UNREPORTED, nil, nil, nil
  workers.put(worker.id, migration.convert_worker(worker))
  timers.set('worker', worker.id, now)
  if worker.dead or host.workers[worker.id] then return end
  local listed = { profile = worker.profile, closing = worker.closing, fault = worker.fault, stall = worker.stall }
  hosts.list(host, worker.id, listed)
  host.offline_since, host.gone, host.rev = nil, nil, nil
  meta.workers, meta.period = meta.workers + 1, math.max(meta.period or 0, worker.period)
  store.notify(worker.id)
end

function stages.workers(cursor)
  return scan('workers', cursor, enlist)
end

-- A key gets its former turn back. New turns come after all of those, so no two are the same.
local function return_to_line(task)
  local id = lines.id_of(task)
  local turn = not lines.get(id) and tonumber((records.read('repair:lines', id) or NONE).turn)
  if meta.turn == 1 and task.seq > 0 then meta.turn = task.seq - 1 end
  waiting.add(task, turn and turn <= state.turn and turn or nil)
end

-- This reads no other task, since those may still be garbled.
local function file(task, uid)
  local lacks_message = audit.lacks_message(task)
  meta.seq, meta.token = math.max(meta.seq, task.seq or 0), math.max(meta.token, task.token or 0)
  if task.name and call('HEXISTS', prefix .. 'messages', uid) == 1 then state.messages = state.messages + 1 end
  local latest = call('HGET', named.ids, task.id)
  if not latest and task.kind ~= 'bundle' then call('HSET', named.ids, task.id, uid) end
  if latest and latest ~= uid then
    task.is_superseded = true
    tasks.save(task)
  end
  if task.kind and task.kind ~= 'bundle' then call('SADD', prefix .. 'groups', uid) end
  if task.expires then timers.set('expiry', uid, task.expires) end
  limits.tell('restore', task)
  duplicates.list(task)
  parties.rebuild(task)
  if task.needs or task.use then
    task.pool, task.children, task.slot, task.use = nil, nil, nil, nil
    -- Its line gives that notice again.
    if task.notice then task.notice = notices.without_line(task.notice) end
    tasks.save(task)
  end
  for _, successor in ipairs((task.needs or task.leader) and task.successors or NONE) do
    call('SADD', key('successors'), successor)
  end
  if task.needs then
    call('SADD', key('leases'), uid)
  elseif not audit.is_filed(task) then
    if task.state == 'waiting' then return_to_line(task) end
    if task.state == 'ending' then outbox.add(task) end
    if task.state == 'delayed' then
      timers.set('eta', uid, task.eta)
      store.add('counters', 'delayed', 1)
      ties.count_delayed(task, 1)
    end
  end
  if lacks_message or task.kind or task.gang or task.forming or task.leader or task.state == 'after' then
    call('SADD', key('related'), uid)
  end
end

function stages.tasks(cursor)
  return scan('tasks', cursor, file)
end

local function charge(task)
  if not task.holder_id then host_named(task.host) end
  if task.worker and not workers.get(task.worker) then
    -- It has a period to report in.
    enlist({
      id = task.worker, name = task.worker, host = task.host, address = '', period = meta.period or period,
      declared = workers.declare({ quotas = {}, sizes = {} }), since = now, heard = now, seq = 0,
    })
  end
  if task.lender and not (tasks.get(task.lender) or NONE).needs then recovery.forget_lender(task) end
  local is_unstarted = task.state == 'granted' or task.unstarted
    or task.reservation and (tasks.get(task.reservation) or NONE).unstarted
  if is_unstarted then leases.spend(task, 'take') end
  leases.charge(task)
  if task.state == 'granted' then workers.deliver(task) end
  if task.state == 'running' and task.stop or task.notice then workers.tell(task) end
end

function stages.leases()
  local cursor = take('leases', charge)
  if not cursor and meta.workers > 0 then
    call('HSET', prefix .. 'profiles', repair.UNREPORTED, pack({ workers = meta.workers, labels = state.labels }))
  end
  return cursor
end

local function damaged(task)
  note(audit.describe(task) .. ' was set aside')
  return { why = 'damaged' }
end

local function relate_gang(gang)
  local live, waiting = 0, 0
  for _, uid in ipairs(gang.members) do
    local member = tasks.get(uid) or NONE
    if member.needs then live = live + 1 elseif member.state == 'member' then waiting = waiting + 1 end
  end
  if gang.state ~= 'held' and waiting == #gang.members or gang.state == 'held' and live == gang.live then return end
  if gang.state == 'held' and live == 0 then gang.state, gang.cause = 'after', nil end
  gang.live = live
  tasks.save(gang)
  gangs.fail(gang, damaged(gang))
end

local function relate_reservation(reservation)
  local bundles = {}
  for _, uid in ipairs(reservation.members or NONE) do bundles[#bundles + 1] = tasks.get(uid) and uid or nil end
  if not reservation.owner then timers.set('reservation', reservation.uid, now + period) end
  local is_orphan = reservation.owner and not (tasks.get(reservation.owner) or NONE).needs
  if #bundles == #(reservation.members or NONE) and not is_orphan then return end
  reservation.members = bundles
  damaged(reservation)
  reservations.close(reservation)
end

-- Ends what has lost something that it cannot do without.
local function relate(task)
  if task.kind == 'gang' then return relate_gang(task) end
  if task.kind == 'reservation' then return relate_reservation(task) end
  if task.kind == 'bundle' then
    if tasks.get(task.reservation) then return end
    leases.close(task, true)
    states.delete(task)
  elseif task.state == 'member' and not tasks.get(task.gang)
    or task.state == 'forming' and not records.read('forming', task.forming) then
    states.condemn(task, damaged(task))
  elseif task.gang and task.needs and not tasks.get(task.gang) then
    states.cancel(task, damaged(task))
  elseif task.leader then
    if batches.has(task) then return end
    task.leader = nil
    states.requeue(task)
  elseif audit.lacks_message(task) then
    if task.gang or task.forming or not tasks.tombstone(task.uid) then
      return states.cancel(task, damaged(task))
    end
    -- A script failed halfway through discarding it.
    states.withdraw(task)
    states.delete(task)
  elseif parties.is_follower(task) then
    parties.relate(task)
  elseif task.state == 'after' and call('SISMEMBER', key('successors'), task.uid) == 0 then
    states.enqueue(task)
  end
end

function stages.forming(cursor)
  return scan('forming', cursor, function(forming, id)
    timers.set('forming', id, now + DEFAULT_PERIOD)
    for _, uid in pairs(forming.members) do
      if not tasks.get(uid) then return gangs.fail_forming(id, { why = 'damaged' }) end
    end
  end)
end

function stages.related()
  return take('related', relate)
end

function stages.inbox()
  if not meta.inbox then return end
  local is_read, items = pcall(inbox.take)
  if not (is_read and #items % entries.ITEMS == 1) then note('the inbox was lost or garbled') end
  for i = 2, is_read and #items - entries.ITEMS + 1 or 0, entries.ITEMS do
    local uid, message = entries.names_in(items[i]), items[i + 2]
    if not tasks.was_made(uid) then
      local task = records.decode('tasks', uid, (lines.stamped(items[i + 1], entries.sent_at(items[i]))))
      call('HSET', named.messages, uid, message)
      if task then
        tasks.create(task)
        return_to_line(task)
        if tasks.is_revoked(task.id) then states.cancel(task, { why = 'revoked' }) end
      else
        found[#found + 1] = strays.fail(uid, message)
      end
    end
  end
  inbox.close()
end

-- Messages can be large, so they are read only if some have no record.
function stages.messages(cursor)
  if not cursor and state.messages == call('HLEN', prefix .. 'messages') then return nil end
  local bytes = 0
  repeat
    cursor = records.scan('messages', cursor, 1, function(uid, message)
      bytes = bytes + math.max(#message, MESSAGE_BYTES / PAGE)
      if not tasks.get(uid) then found[#found + 1] = strays.fail(uid, message) end
    end)
  until not cursor or bytes >= MESSAGE_BYTES
  return cursor
end

function stages.ids(cursor)
  return records.scan('ids', cursor, 2 * PAGE, function(id, uid)
    if call('HEXISTS', prefix .. 'tasks', uid) == 0 then call('HDEL', prefix .. 'ids', id) end
  end)
end

-- Each repair ends with a period of grace, so repair after repair would keep a dead worker's leases for ever.
function stages.retire_silent(cursor)
  return records.scan('workers', cursor, RELATED_PAGE, function(id)
    local worker = workers.get(id)
    if not worker.dead and state.since - worker.heard > 2 * worker.period then roster.retire(worker, nil, now) end
  end)
end

-- Each opens again when a worker of it reports.
function stages.close_hosts(cursor)
  return records.scan('hosts', cursor, RELATED_PAGE, function(name)
    local host = hosts.get(name)
    hosts.set_open(host, false)
    -- By `last`, a line that had been overtaken here holds back again before a later one takes the room.
    for label, order in pairs(host.last) do host.last[label] = host.used[label] and tonumber(order) or nil end
    hosts.save(host)
    if next(host.workers) then return end
    host.offline_since = host.offline_since or now
    timers.set('host', name, now + (host.gone and DAY or period))
  end)
end

-- With no host open, each line goes to a wait set, which lines leave in their order.
function stages.park()
  meta.recovery = nil
  return scheduler.run() and '' or nil
end

function stages.finish()
  call('UNLINK', key('lines'), key('timers'), key('successors'), prefix .. 'unreported')
  meta.keyed, meta.repair = meta.keyed > 1 and meta.keyed - 1 or nil, nil
  meta.counts = meta.counts or {}
  for _, name in ipairs({ 'labels', 'quotas' }) do meta.counts[name] = call('HLEN', prefix .. name) end
  if keys[2] then call('HSET', keys[2], 'format', FORMAT) end
  if state.migrating then return end
  meta.repair_pause = now + math.max(SHORTEST_PAUSE, 4 * (now - state.since))
  -- No write was lost, so no task or gang has to be doubted.
  local doubt = meta.doubt
  recovery.begin(period)
  meta.doubt = doubt
end

function stages.move_keys(cursor) return state.migrating == '1' and migration.move_keys(cursor) or nil end
function stages.convert_tasks(cursor) return migration.convert_tasks(cursor) end
function stages.retire_workers(cursor) return migration.retire_workers(cursor) end

local REBUILD = 'reset clear revokes labels quotas hosts workers tasks leases messages forming related '
local REPAIR = ' diagnose ' .. REBUILD .. 'inbox ids retire_silent close_hosts park finish'
local MIGRATION = ' move_keys convert_tasks ' .. REBUILD .. 'retire_workers close_hosts park finish'

-- Returns the damage that this step has found. `lease_period` is the caller's.
function repair.step(lease_period)
  state, period, found = meta.repair, lease_period or meta.period or DEFAULT_PERIOD, {}
  local order = state.migrating and MIGRATION or REPAIR
  if state.lost_meta then note('the record meta was lost or garbled') end
  -- A cursor means nothing to another server.
  if not stages[state.stage] or state.run ~= meta.run then
    state.stage = state.stage and not state.migrating and 'reset' or string.match(order, '%S+')
    state.cursor, state.run, state.lost_meta = nil, meta.run, nil
  end
  state.cursor = stages[state.stage](state.cursor)
  if not state.cursor then state.stage = string.match(order, ' ' .. state.stage .. ' (%S+)') end
  return found
end

-- What a call gets in place of its reply, while the ledger is of another `format` or under repair.
function repair.stand_in(name, format)
  if format == FORMAT or migration.reads(format) then
    if name == 'repair' or name == 'note_server' then return nil end
    -- Its sender does not try again, and the task must not run.
    if name == 'revoke' then return call('RPUSH', key('revokes'), argv[1]) and pack({}) end
  end
  if format ~= FORMAT then return redis.error_reply('ALLOTFORMAT ' .. format) end
  return redis.error_reply('ALLOTREPAIR ' .. (meta.repair.migrating and 'migration' or 'repair'))
end
