-- Makes the records of new calls, and files them.

-- As labels.refusal. `within` is the packed shape of a borrower, which takes none of a cap that it borrows.
function submissions.above_limits(over, within)
  local own, totals = {}, over and within and plans.make(unpack_one(within)).totals
  for id, entry in pairs(over or NONE) do
    local kind, label = limits.split(id)
    own[id] = not (totals and kind.book and not totals[label]) and entry or nil
  end
  return labels.refusal(own)
end

function submissions.refusal(given, is_refusable)
  local refused = given.over and submissions.above_limits(given.over, given.within)
    or given.within and reservations.refusal(unpack_one(given.within))
  if refused or not is_refusable or given.after or given.continues then return refused end
  local shape = store.constant(given.shape, given.line)
  for _, gate in ipairs((given.line and plans.make(shape) or plans.of(shape)).gates) do
    refused = refused or gate.kind.refuses and gate.kind.refuses(gate.label, gate.value)
  end
  return refused
end

local function take_place(task, given, before)
  local replaced = not given.gang and limits.ask('succeeds', task, before)
    or before and given.keep_place and (before.state == 'running' or before.state == 'ending') and before
  if not replaced then return end
  limits.tell('forget', replaced)
  task.seq, replaced.seq = replaced.seq, task.seq
  tasks.save(replaced)
end

-- Returns a Refusal, if a limit refuses the call or another call stands for it.
function submissions.add(given, is_refusable)
  local task = {
    uid = given.uid, id = given.id, name = given.name, shape = given.shape, sizes = given.sizes,
    line = not given.gang and given.line or nil, ordered = not given.gang and given.ordered or nil,
    keep = given.keep and math.max(given.keep, 1), handover = given.handover, at = given.at or now,
    eta = given.delay and now + given.delay, expires = given.expires and now + given.expires,
    time_limit = given.time_limit, affinity = given.affinity, keep_warm = given.keep_warm, shadow = given.shadow,
    run = given.run, lane = given.lane,
  }
  local before = given.after and tasks.get(given.after)
  local shape = store.constant(given.shape, given.line)
  senders.note_call(shape.parent)
  senders.note_call((shape.within or NONE).sub)
  for _, uid in ipairs(given.senders or NONE) do senders.note_call(uid) end
  duplicates.describe(task, given, before)
  local refused = submissions.refusal(given, is_refusable and not (given.gang and given.gang.rank > 0))
  -- A duplicate adds nothing to a backlog.
  if refused and refused.why == 'backlog' and task.unique and duplicates.has_rival(task) then refused = nil end
  local first = not refused and given.is_anonymous and task.unique and duplicates.absorb(task)
  if first or refused then return first and { why = 'duplicate', first = first } or refused end
  task.seq = tasks.next_seq()
  task.origin = before and failures.length_for(task) and (before.origin or before.seq)
    or given.replays and failures.place_of(task.id) or nil
  task.first_at = before and before.id == task.id and (before.first_at or before.at) or nil
  take_place(task, given, before)
  tasks.create(task)
  parties.inherit(task, before and before.party or given.party)
  if task.expires then timers.set('expiry', task.uid, task.expires) end
  if given.gang then
    gangs.join(task, given.gang)
  elseif before and (before.state == 'running' or before.state == 'batched') then
    task.state, before.successors = 'after', before.successors or {}
    table.insert(before.successors, task.uid)
    limits.tell('file', task)
    tasks.save(before)
  else
    states.enqueue(task)
  end
  if tasks.is_revoked(task.id) then states.cancel(task, { why = 'revoked' }) end
end

-- Takes the calls that follow the first item, and grants what has room. Returns a Verdict, and whether the
-- scheduler had nothing to do.
function submissions.take(items, is_refusable)
  local reply, added, replayed, i = {}, {}, nil, entries.append(items, 2)
  while items[i] and not reply.refused do
    local given = unpack_one(items[i + 1])
    local made = tasks.was_made(given.uid)
    given.at = entries.sent_at(items[i])
    if made then
      reply.repeated = reply.repeated or made ~= given.handover or nil
    elseif given.replays and not failures.has(given) then
      reply.gone = (reply.gone or 0) + 1
    elseif meta.idle and pulls.resume(items[i], items[i + 1], items[i + 2]) then
      pulls.write()
    else
      reply.refused = submissions.add(given, is_refusable)
      added[given.uid] = not reply.refused and i or nil
      if given.replays and not reply.refused then replayed = records.with(replayed, given.id, true) end
    end
    i = i + entries.ITEMS
    if items[i] and not reply.refused then i = entries.append(items, i) end
  end
  local is_brief = not (wakes.are_pending() or store.has_changes())
  if wakes.are_pending() then scheduler.start() end
  -- Last, so that a call that meets damage leaves no message behind, and can be made again.
  for uid, first in pairs(added) do
    local task = tasks.get(uid)
    if task then
      call('HSET', named.messages, uid, items[first + 2])
      entries.keep(task, items[first], items[first + 1])
    end
  end
  for id in pairs(replayed or NONE) do failures.drop(id) end
  return reply, is_brief
end

-- Writes what the journal and the inbox have. Returns whether the scheduler had nothing to do, and whether the inbox
-- had any calls.
function submissions.catch_up()
  local items = inbox.take()
  assert(not items or #items % entries.ITEMS == 1, 'the inbox is lost or garbled')
  pulls.write()
  if not (items and items[2]) then return true, false end
  return select(2, submissions.take(items)), true
end
