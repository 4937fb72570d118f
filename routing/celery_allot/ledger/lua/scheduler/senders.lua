-- A lease whose holder has sent a request may be waiting for it, and so may never end while that is held back. Such
-- a lease is a sender; so from the start is each that belongs with others, in a gang, a reservation or a task.
--
-- A hold-back `yields` while it cannot get what it needs unless a sender ends. The requests of senders then pass it.
-- At any other time it binds them like the rest, so that a task which sends without end starves nobody.
--
-- The hash `senders` sums what they hold: of each limit by its id, and of each quota by <host>\n<label>.

local function on_host(name, label)
  return name .. '\n' .. label
end

-- If a sum has been lost, it is right again once the leases of that time have ended.
local function add(field, amount)
  store.add('senders', field, amount > 0 and amount or math.max(amount, -store.number('senders', field)))
end

-- For each label of a sender's lease that is not borrowed. `sign` is -1 to give it back.
function senders.book(lease, label, sign)
  local amount, ids = lease.needs[label], (lease.devices or NONE)[label]
  if not lease.holder_id then
    -- A fraction may be all that keeps a device from another.
    add(on_host(lease.host, label), sign * (ids and #ids * UNIT or amount))
    if sign > 0 then wakes.holder(hosts.get(lease.host).hold) end
  end
  for _, kind in ipairs(limits.kinds) do
    if kind.book then
      add(kind.name .. ':' .. label, sign * kind.takes(amount))
      if sign > 0 then wakes.holder(usage.hold(kind.name .. ':' .. label)) end
    end
  end
end

-- For the audit.
function senders.is_uncounted(lease)
  for label, amount in pairs(lease.is_sender and lease.needs or NONE) do
    if not (lease.borrowed or NONE)[label] and store.number('senders', 'cap:' .. label) < amount then return true end
  end
end

function senders.mark(uid)
  local task = uid and tasks.get(uid)
  if not task or task.is_sender then return end
  task.is_sender = true
  tasks.save(task)
  for label in pairs(task.needs or NONE) do
    if not (task.borrowed or NONE)[label] then senders.book(task, label, 1) end
  end
end

-- For a new request.
function senders.note(shape)
  senders.mark(shape.parent)
  senders.mark((shape.within or NONE).sub)
  for _, uid in ipairs(shape.around or NONE) do senders.mark(uid) end
end

local function is_blocked(hold)
  for _, id in ipairs(hold.limits) do
    local held, kind, label = store.number('senders', id), limits.split(id)
    local value = (labels.spec(label) or NONE)[kind.setting]
    if held > 0 and value and kind.whole(value) - held < usage.hold(id).amount then return true end
  end
  for _, name in ipairs(hold.hosts) do
    local host = hosts.as_stored(name)
    for label, amount in pairs(host.hold.needs) do
      local held = store.number('senders', on_host(name, label))
      local may_not_add_up = host.hold.parts and accounts.ids(host, label)
      if held > 0 and (may_not_add_up or accounts.quota(host, label) - held < amount) then return true end
    end
  end
end

-- After each look at a line that holds back.
function senders.review(line)
  local yields = is_blocked(line.hold)
  for _, id in ipairs(line.hold.limits) do
    if usage.hold(id).yields ~= yields then
      usage.set(id, 'hold', records.with(usage.hold(id), 'yields', yields))
      local kind, label = limits.split(id)
      if yields then wakes.limit(kind.name, label) end
    end
  end
  for _, name in ipairs(line.hold.hosts) do
    local host = hosts.as_stored(name)
    if host.hold.yields ~= yields then
      host.hold.yields = yields
      hosts.save(host)
      if yields then wakes.host(host) end
    end
  end
end
