-- A reservation waits like a gang. Granted, it has one lease for each bundle, with no worker.
-- It ends with the lease of the task that made it, or else when its holder stops renewing it.

-- Puts one in line, or returns a Refusal.
function reservations.open(given)
  local reservation = {
    kind = 'reservation', uid = given.uid, id = given.uid, holder = given.name, shape = given.shape,
    line = given.line, holder_id = given.holder_id, at = now, seq = tasks.next_seq(),
  }
  local owner = given.owner and tasks.get(given.owner.uid)
  if given.owner then
    if not (owner and owner.token == given.owner.token and owner.state == 'running') then return { why = 'lost' } end
    reservation.owner, owner.reservations = owner.uid, owner.reservations or {}
    owner.reservations[given.uid] = true
    tasks.save(owner)
  else
    timers.set('reservation', given.uid, now + given.period)
  end
  senders.note_block(reservation, owner)
  tasks.create(reservation)
  call('SADD', prefix .. 'groups', given.uid)
  waiting.add(reservation)
end

function reservations.split(reservation, plan)
  reservation.members = {}
  for i = 1, #plan.parts do
    local uid = reservation.uid .. '.' .. i
    reservation.members[i] = uid
    tasks.save({
      kind = 'bundle', uid = uid, id = reservation.id, reservation = reservation.uid, is_sender = reservation.is_sender,
    })
  end
  store.notify(reservation.uid)
end

-- One that holds a lease itself (permits.lua) may have an outcome and a report.
function reservations.close(reservation, outcome, report)
  if not reservation then return end
  states.withdraw(reservation)
  if reservation.needs then
    if not reservation.unstarted then history.add(reservation, outcome or 'lost', report) end
    leases.close(reservation, not reservation.unstarted, outcome == 'success' and NONE or nil)
  end
  shares.finish(reservation, true)
  states.delete(reservation)
  call('SREM', prefix .. 'groups', reservation.uid)
  timers.clear('reservation', reservation.uid)
  local owner = reservation.owner and tasks.get(reservation.owner)
  if owner and owner.reservations then
    owner.reservations[reservation.uid] = nil
    tasks.save(owner)
  end
  for _, uid in ipairs(reservation.members or {}) do
    local bundle = tasks.get(uid)
    leases.close(bundle, not reservation.unstarted)
    states.delete(bundle)
  end
  if reservation.holder_id then return end
  store.notify(reservation.uid)
  wakes.borrowers(reservation.uid)
end

timers.on('reservation', function(uid)
  if meta.grace and meta.grace > now then return timers.set('reservation', uid, meta.grace) end
  reservations.close(tasks.get(uid))
end)

local function is_capped(label)
  local spec = labels.spec(label) or NONE
  for _, kind in ipairs(limits.kinds) do
    if kind.book and spec[kind.setting] then return true end
  end
end

-- Its holder may still be using its caps, so it keeps those until it is closed. It lends nothing more.
local function lose(reservation)
  if not reservation or reservation.is_lost then return end
  for _, uid in ipairs(reservation.members) do
    for label in pairs(tasks.get(uid).needs) do reservation.is_lost = reservation.is_lost or is_capped(label) end
  end
  if not reservation.is_lost then return reservations.close(reservation) end
  tasks.save(reservation)
  for _, uid in ipairs(reservation.members) do
    for label in pairs(records.with(tasks.get(uid).needs, SLOTS, nil)) do
      if not is_capped(label) then amendments.make(tasks.get(uid), { label = label }) end
    end
  end
  store.notify(reservation.uid)
  wakes.borrowers(reservation.uid)
end

local function needs_its_host(bundle)
  for label in pairs(bundle.needs) do
    local spec = labels.spec(label)
    if not spec or spec.host then return true end
  end
end

-- A reservation is all or nothing, so it is lost with any host of which it holds something.
function reservations.lose_host(name)
  for _, uid in ipairs(call('SMEMBERS', workers.held_by('@' .. name))) do
    local bundle = tasks.get(uid)
    if bundle and needs_its_host(bundle) then lose(tasks.get(bundle.reservation)) end
  end
end

-- Whether a plan that has lenders could ever run inside them.
function reservations.covers(plan)
  for label in pairs(plan.shape.within.token and {} or plan.totals) do
    local is_held = (labels.spec(label) or NONE).host or is_capped(label)
    if is_held and label ~= THREAD_SLOTS and labels.family(label) ~= 'one_per_host:*' then return false end
  end
  return search.find(plan, 0, 'ever') ~= nil
end

-- Returns why a request that is about to be submitted could never run inside its lender.
function reservations.refusal(shape)
  local plan = plans.make(shape)
  if not plan.lenders then return not shape.within.token and { why = 'closed' } or nil end
  if reservations.covers(plan) or shape.alternatives and alternatives.options(shape)[1] then return nil end
  local held = {}
  for i, lender in ipairs(plan.lenders) do held[i] = { host = lender.host, needs = lender.needs } end
  return { why = 'outside', held = held }
end

-- Ends a request in line that has been redefined to ask for more than its lender could ever give.
function reservations.recheck(task)
  local shape = task.state == 'waiting' and unpack_one(task.shape)
  local refused = shape and shape.within and reservations.refusal(shape)
  if refused then states.cancel(task, { why = refused.why }) end
end
