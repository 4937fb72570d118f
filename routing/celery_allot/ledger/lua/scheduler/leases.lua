-- A lease is a set of fields on the record of the attempt that holds it:
--   token, host, worker, granted, needs, devices, fence
--   lasts              how long its hard time limit lets it
--   spends             the id of each limit that a start spends -> how much
--   lender, borrowed   the lease that it draws on, and for which labels; with `order`, its line's
--   is_sender          see senders.lua; it stays for further attempts
--   pool, children     what it has lent, and to whom
-- Every label of `needs` that is not borrowed is charged to the host and to the cluster.

local longest
on_each_call(function() longest = 0 end)

-- The length of the longest lease that this script has closed.
function leases.longest_ended()
  return longest
end

function leases.is_open(task)
  return task.needs ~= nil
end

function leases.is_fenced(task)
  for label in pairs(task.needs) do
    if (labels.spec(label) or NONE).is_fenced then return true end
  end
end

local function holder_key(task)
  return workers.held_by(task.worker or '@' .. task.host)
end

local function book(task, sign, order)
  local host, lender = hosts.get(task.host), task.lender and tasks.get(task.lender)
  local devices, borrowed = task.devices or NONE, task.borrowed or NONE
  if lender then
    lender.pool, lender.children = pools.of(lender), lender.children or {}
    lender.children[task.uid] = sign > 0 or nil
    if task.order then lender.pool.last = math.max(lender.pool.last or 0, task.order) end
    tasks.save(lender)
  end
  for label, amount in pairs(task.needs) do
    if borrowed[label] then
      accounts.book(lender.pool, label, amount, devices[label], sign)
    else
      if not task.holder_id then
        accounts.book(host, label, amount, devices[label], sign)
        host.last[label] = host.used[label] and (order or host.last[label])
      end
      limits.tell('book', label, sign * amount, order)
      if task.is_sender then senders.book(task, label, sign) end
    end
  end
  hosts.save(host)
end

local function count_deadline(host, task, sign)
  if not task.lasts then return end
  local count = (host.deadlines or 0) + sign
  host.deadlines = count > 0 and count or nil
end

-- Charges a lease whose fields are filled in.
function leases.charge(task, order)
  book(task, 1, order)
  count_deadline(hosts.get(task.host), task, 1)
  if task.is_preemptible then preemption.count(task, 1) end
  if task.affinity then affinity.begin(task) end
  call('SADD', holder_key(task), task.uid)
  tasks.save(task)
end

-- `step` is take, begin or give_back: see limits/limits.lua.
function leases.spend(lease, step)
  for id, amount in pairs(lease.spends or NONE) do
    local kind, label = limits.split(id)
    kind[step](label, amount, { lease.token })
  end
end

function leases.next_token()
  meta.token = meta.token < now and now or meta.token + 1
  return meta.token
end

local function note_start(task, kind, label, amount, order)
  local id = kind.name .. ':' .. label
  task.spends = task.spends or {}
  task.spends[id] = kind.takes(amount)
  usage.set(id, 'last', order)
  -- A line that this overtakes holds back at once, since the next refill may be a period away.
  local oldest = meta.parked[kind.name] and not usage.hold(id) and select(2, wait_sets.first(id))
  if oldest and oldest < order then wakes.add('wait_set', id) end
end

function leases.open(task, part, target, order)
  local host, bundle, needs = target.host, part.bundle, {}
  task.token, task.host, task.granted, task.needs = leases.next_token(), host.name, now, needs
  needs[SLOTS] = part.own[SLOTS] or part.borrowed[SLOTS]
  for label, amount in pairs(bundle.needs) do needs[label] = amount end
  local laid = placement.take_devices(part, target)
  for label, amount in pairs(needs) do
    local spec, account = labels.spec(label) or NONE, part.own[label] and host
    if part.borrowed[label] then
      account, task.lender, task.borrowed = pools.of(target.lender), target.lender.uid, task.borrowed or {}
      task.borrowed[label], task.order = true, order
    end
    local ids = task.affinity and label == 'gpu' and account == host
      and affinity.choose_gpus(task, host, amount, laid.gpu)
      or laid[label] or account and accounts.choose(account, label, amount)
    if ids then
      task.devices = task.devices or {}
      task.devices[label] = ids
    end
    for _, kind in ipairs(limits.kinds) do
      if kind.period and spec[kind.setting] then
        note_start(task, kind, label, (bundle.sums or NONE)[label] or amount, order)
      end
    end
  end
  task.fence, host.turn = leases.is_fenced(task), order
  leases.spend(task, 'take')
  limits.tell('open', task)
  if bundle.name then
    task.state, task.worker = 'granted', target.worker or workers.choose(host, bundle)
    task.lasts = task.time_limit or time_limits.on(host.workers[task.worker], bundle)
    task.is_preemptible = part.is_preemptible and not task.lender or nil
    workers.deliver(task)
    history.count_wait(task.ready)
  elseif task.holder_id then
    task.state = 'held'
  else
    local owner = tasks.get(task.reservation).owner
    local ends = owner and time_limits.deadline(tasks.get(owner) or NONE)
    task.state, task.lasts = 'held', ends and ends - now
  end
  leases.charge(task, order)
end

local function wake_for(needs, host, slots_were_short)
  if host.name == hosts.NOWHERE then return end
  if host.hold then
    host.hold.room = nil
    wakes.holder(host.hold)
  end
  local quotas = {}
  for label in pairs(needs) do quotas[label] = (labels.spec(label) or NONE).host end
  wakes.freed(host, quotas, slots_were_short)
end

-- Frees one label of a lease, none of which is lent.
function leases.give_back(task, label)
  local part = setmetatable({ needs = { [label] = task.needs[label] } }, { __index = task })
  book(part, -1)
  shares.give_back(task, label)
  task.given_back = records.with(task.given_back, label, { amount = task.needs[label], since = now })
  local devices = records.with(task.devices, label, nil)
  task.needs, task.devices = records.with(task.needs, label, nil), next(devices) and devices or nil
  if task.lender then task.borrowed[label], tasks.get(task.lender).children[task.uid] = nil, true end
  local pool = task.pool
  if pool then pool.quota, pool.ids = records.with(pool.quota, label, nil), records.with(pool.ids, label, nil) end
  tasks.save(task)
  wake_for(part.needs, hosts.get(task.host), false)
  wakes.borrowers(task.uid)
  if task.lender and tasks.get(task.lender).released then amendments.give_back(tasks.get(task.lender)) end
end

local function outlive(task, children)
  for _, child in ipairs(children) do
    if child.borrowed[SLOTS] then child.needs[SLOTS], child.borrowed[SLOTS] = nil, nil end
    for label in pairs(child.borrowed) do child.borrowed[label] = (task.borrowed or NONE)[label] end
    if next(child.borrowed) then child.lender = task.lender else child.lender, child.borrowed = nil, nil end
    book(child, 1)
    if child.worker and not child.lender and plans.is_preemptible(unpack_one(child.shape)) then
      preemption.expose(child)
    end
    tasks.save(child)
  end
  for _, child in ipairs(children) do
    if child.released then amendments.give_back(child) end
  end
end

-- Frees a lease. `report` is given if its task has succeeded. Its borrowers stay charged: to its own lender where
-- it borrowed, else directly.
function leases.close(task, began, report)
  local host, children = hosts.get(task.host), {}
  local slots_were_short = host.hold ~= nil or accounts.free(host, SLOTS) < UNIT
  for uid in pairs(task.children or NONE) do children[#children + 1] = tasks.get(uid) end
  for _, child in ipairs(children) do book(child, -1) end
  book(task, -1)
  count_deadline(host, task, -1)
  outlive(task, children)
  call('SREM', holder_key(task), task.uid)
  if task.worker then workers.forget_lease(task) end
  leases.spend(task, began and 'begin' or 'give_back')
  shares.finish(task, began)
  if task.slot then slots.close(task) end
  limits.tell('close', task, report ~= nil)
  if task.is_preemptible then preemption.count(task, -1) end
  if task.affinity then
    affinity.finish(task, report)
    warmth.note_end(task, began)
  end
  wake_for(task.needs, host, slots_were_short)
  wakes.borrowers(task.uid)
  if task.lender and tasks.get(task.lender).released then amendments.give_back(tasks.get(task.lender)) end
  longest = math.max(longest, now - task.granted)
  task.needs, task.devices, task.lender, task.borrowed, task.pool, task.children = nil, nil, nil, nil, nil, nil
  task.fence, task.worker, task.lasts, task.order, task.given_back, task.slot = nil, nil, nil, nil, nil, nil
  task.spends, task.rises, task.released, task.notice, task.is_preemptible, task.tenure = nil, nil, nil, nil, nil, nil
  for uid in pairs(task.reservations or NONE) do reservations.close(tasks.get(uid)) end
  task.reservations = nil
end
