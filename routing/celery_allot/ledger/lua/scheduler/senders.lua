-- A lease whose holder has sent a request may be waiting for it, and so may never end while that is held back. Such
-- a lease is a sender. So are the others of its gang or its reservation, and the blocks of a task that has sent a call.
--
-- A hold-back `yields` while it cannot get what it needs unless a sender ends. The requests of senders then pass it.
-- At any other time it binds them like the rest, so that a task which sends without end starves nobody.
--
-- The hash `senders` sums what they hold: of each limit by its id, and of each quota by <host>\n<label>.

local function on_host(name, label)
  return name .. '\n' .. label
end

-- A fraction may be all that keeps a device from another.
local function taken(lease, label)
  local ids = (lease.devices or NONE)[label]
  return ids and #ids * UNIT or lease.needs[label]
end

-- If a sum has been lost, it is right again once the leases of that time have ended.
local function add(field, amount)
  store.add('senders', field, amount > 0 and amount or math.max(amount, -store.number('senders', field)))
end

-- For each label of a sender's lease that is not borrowed. `sign` is -1 to give it back.
function senders.book(lease, label, sign)
  if not lease.holder_id then
    add(on_host(lease.host, label), sign * taken(lease, label))
    if sign > 0 then wakes.holder(hosts.get(lease.host).hold) end
  end
  for _, kind in ipairs(limits.kinds) do
    if kind.book then
      add(kind.name .. ':' .. label, sign * kind.takes(lease.needs[label]))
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

local function mark(task)
  if not task or task.is_sender then return end
  task.is_sender = true
  tasks.save(task)
  for label in pairs(task.needs or NONE) do
    if not (task.borrowed or NONE)[label] then senders.book(task, label, 1) end
  end
  if task.lender then wakes.holder(((tasks.get(task.lender) or NONE).pool or NONE).hold) end
  if task.gang then mark(tasks.get(task.gang)) end
  for _, uid in ipairs(task.members or NONE) do mark(tasks.get(uid)) end
end

-- For a task or a block that has sent a call.
function senders.note_call(uid)
  local task = uid and tasks.get(uid)
  if not task or task.has_sent then return end
  task.has_sent = true
  tasks.save(task)
  mark(task)
  limits.tell('send', task)
  for block in pairs(task.reservations or NONE) do senders.note_call(block) end
  senders.note_call(task.gang)
  for _, member in ipairs(task.members or NONE) do senders.note_call(member) end
end

-- For a new block of `acquire` or `reserve`.
function senders.note_block(block, owner)
  local shape = unpack_one(block.shape)
  block.is_sender = owner and owner.has_sent
  for _, uid in pairs({ shape.parent, (shape.within or NONE).sub, unpack(shape.around or NONE) }) do
    mark(tasks.get(uid))
  end
end

-- For a host or a pool. `held_of` gives what senders have of a label there.
local function is_in_the_way(account, hold, held_of)
  for label, amount in pairs(hold.needs) do
    local held, may_not_add_up = held_of(label), hold.parts and accounts.ids(account, label)
    if held > 0 and (may_not_add_up or accounts.quota(account, label) - held < amount) then return true end
  end
end

local function blocks_pool(lender)
  local held = {}
  for uid in pairs(lender.children or NONE) do
    local child = tasks.get(uid)
    for label in pairs(child.is_sender and child.borrowed or NONE) do
      held[label] = (held[label] or 0) + taken(child, label)
    end
  end
  return is_in_the_way(lender.pool, lender.pool.hold, function(label) return held[label] or 0 end)
end

local function is_blocked(hold)
  for _, id in ipairs(hold.limits) do
    local held, kind, label = store.number('senders', id), limits.split(id)
    local value = (labels.spec(label) or NONE)[kind.setting]
    local amount = usage.own_hold(usage.hold(id), hold.line).amount
    if held > 0 and value and kind.whole(value) - held < amount then return true end
  end
  for _, name in ipairs(hold.hosts) do
    local function held_of(label) return store.number('senders', on_host(name, label)) end
    local host = hosts.as_stored(name)
    if is_in_the_way(host, usage.own_hold(host.hold, hold.line), held_of) then return true end
  end
  for _, lender in ipairs(lending.held_back(hold)) do
    if blocks_pool(lender) then return true end
  end
end

-- After each look at a line that holds back.
function senders.review(line)
  local yields = is_blocked(line.hold)
  for _, id in ipairs(line.hold.limits) do
    local own = usage.own_hold(usage.hold(id), line.id)
    if own.yields ~= yields then
      own.yields = yields
      usage.save(id, usage.get(id))
      local kind, label = limits.split(id)
      if yields then wakes.limit(kind.name, label) end
    end
  end
  for _, name in ipairs(line.hold.hosts) do
    local host = hosts.as_stored(name)
    local own = usage.own_hold(host.hold, line.id)
    if own.yields ~= yields then
      own.yields = yields
      hosts.save(host)
      if yields then wakes.host(host) end
    end
  end
  for _, lender in ipairs(lending.held_back(line.hold)) do
    if lender.pool.hold.yields ~= yields then
      lender.pool.hold.yields = yields
      tasks.save(lender)
      if yields then wakes.borrowers(line.shape.within.sub) end
    end
  end
end
