-- A gang's members are sent one by one. Once all have come, one record waits for them all.

local get_forming, put_forming, drop_forming = store.table('forming')
local PATIENCE = 60 * SECOND

-- Turns one member's ending into the cause that its whole gang is told.
function gangs.cause(member, ending)
  if ending.why == 'gang' then return ending.cause end
  return {
    why = ending.why, rank = member.rank, id = member.id, name = member.name,
    host = ending.host or member.host, error = ending.report and ending.report.error,
  }
end

local function ending_for(member, cause)
  if cause.rank == member.rank or not cause.rank then
    return { why = cause.why, host = cause.host, error = cause.error }
  end
  return { why = 'gang', cause = cause }
end

local function condemn(member, cause)
  local ending = ending_for(member, cause)
  history.add(member, ending.why)
  tasks.condemn(member, ending)
end

local function assemble(forming, strategy)
  local gang = { kind = 'gang', members = {}, at = now, seq = tasks.next_seq() }
  local shape
  for rank = 0, forming.size - 1 do
    local member = tasks.get(forming.members['r' .. rank])
    local own = unpack_one(member.shape)
    if rank == 0 then
      gang.sub, gang.id, shape = member.sub .. '+', member.sub .. '+', own
      shape.kind, shape.strategy = 'gang', strategy
    end
    shape.bundles[rank + 1], gang.members[rank + 1] = own.bundles[1], member.sub
    gang.eta = member.eta and math.max(gang.eta or 0, member.eta) or gang.eta
    member.state, member.gang, member.forming = 'member', gang.sub, nil
    tasks.save(member)
  end
  gang.shape = pack(shape)
  tasks.create(gang)
  call('SADD', prefix .. 'groups', gang.sub)
  tasks.enqueue(gang)
end

local function takes(forming, slot, size)
  return not forming or (forming.size == size and not forming.members[slot])
end

-- `place` is { id, rank, size, strategy }.
function gangs.join(member, place)
  local id, slot = place.id, 'r' .. place.rank
  -- The same gang, sent again before the first was whole, forms a second one.
  while not takes(get_forming(id), slot, place.size) do id = id .. '+' end
  local forming = get_forming(id) or { size = place.size, count = 0, members = {} }
  forming.members[slot], forming.count = member.sub, forming.count + 1
  member.state, member.forming, member.rank = 'forming', id, place.rank
  if forming.cause then condemn(member, forming.cause) end
  if forming.count < forming.size then
    put_forming(id, forming)
    timers.set('f', id, now + PATIENCE)
    return
  end
  drop_forming(id)
  timers.clear('f', id)
  if not forming.cause then assemble(forming, place.strategy) end
end

-- Fails the members that have come, and those that still will.
function gangs.fail_forming(id, cause)
  local forming = get_forming(id)
  if not forming or forming.cause then return end
  forming.cause = cause
  put_forming(id, forming)
  for _, sub in pairs(forming.members) do
    local member = tasks.get(sub)
    if member and member.state == 'forming' then condemn(member, cause) end
  end
end

function gangs.give_up(id)
  gangs.fail_forming(id, { why = 'incomplete' })
  drop_forming(id)
end

local function delete(gang)
  call('SREM', prefix .. 'groups', gang.sub)
  tasks.delete(gang)
end

-- Forgets a gang that waits, and its members, with no outcome.
function gangs.discard(gang)
  tasks.withdraw(gang)
  delete(gang)
  for _, sub in ipairs(gang.members) do tasks.delete(tasks.get(sub)) end
end

-- Stops every member. Only the first cause counts.
function gangs.fail(gang, cause, spared)
  if not gang or gang.cause then return end
  gang.cause = cause
  tasks.save(gang)
  local waited = gang.state ~= 'held'
  if waited then
    tasks.withdraw(gang)
    delete(gang)
  end
  for _, sub in ipairs(gang.members) do
    local member = sub ~= spared and tasks.get(sub)
    if member and member.state == 'member' then
      condemn(member, cause)
    elseif member and leases.is_open(member) then
      tasks.cancel(member, ending_for(member, cause))
    end
  end
end

-- A member's lease has ended.
function gangs.leave(member, ending)
  local gang = tasks.get(member.gang)
  if not gang or gang.state ~= 'held' then return end
  if ending.why ~= 'success' then gangs.fail(gang, gangs.cause(member, ending), member.sub) end
  gang.live = gang.live - 1
  if gang.live == 0 then delete(gang) else tasks.save(gang) end
end
