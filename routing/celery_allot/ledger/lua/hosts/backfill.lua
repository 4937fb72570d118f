-- A later task may use room that is held back, if its time limit runs out before the limits of those
-- who hold that room do. `line.hold.ends` is that moment. It comes nearer as holders end early, and
-- never moves away.
--
-- A hold-back that moves keeps the hosts that it had, `kept`, if their limits promise an earlier start
-- than those of the `fresh` ones. Without that, its hosts are one layout.

local NEVER = math.huge
-- For the task to reach its process.
local MARGIN = SECOND / 10

-- A thread cannot be killed, and a gang's limits count from when all its members have arrived.
function backfill.admits(host, plan)
  local bundle = plan.parts[1].bundle
  local limit = plan.shape.kind == 'task' and not bundle.needs[THREAD_SLOTS] and time_limits.at_most(host, bundle)
  local ends = limit and lines.get(host.hold.line).hold.ends
  return ends and now + limit + MARGIN <= ends
end

local function leases_with_deadlines(host)
  local found, holders = {}, { '@' .. host.name }
  for id in pairs(host.workers) do holders[#holders + 1] = id end
  for _, holder in ipairs(holders) do
    for _, uid in ipairs(call('SMEMBERS', workers.held_by(holder))) do
      local lease = assert(tasks.get(uid), 'a lease has lost its record')
      found[#found + 1] = lease.lasts and lease or nil
    end
  end
  table.sort(found, function(a, b) return time_limits.deadline(a) < time_limits.deadline(b) end)
  return found
end

local function has_room(account, needs, is_sure)
  for label, amount in pairs(needs) do
    local free = is_sure and accounts.free(account, label)
      or accounts.quota(account, label) - (account.used[label] or 0)
    if free < amount then return false end
  end
  return true
end

-- For backfill it may err only toward too early, so it overlooks how devices are shared, and that a thread
-- or what a lease has lent can outlast its limit. With `is_sure` it counts those.
local function room_at(host, needs, is_sure)
  if has_room(host, needs, is_sure) then return 0 end
  local account = host.deadlines and accounts.copy(host)
  for _, lease in ipairs(account and leases_with_deadlines(host) or NONE) do
    local may_stay = is_sure and (lease.needs[THREAD_SLOTS] or next(lease.children or NONE))
    for label, amount in pairs(may_stay and NONE or lease.needs) do
      if not (lease.borrowed or NONE)[label] then
        accounts.book(account, label, amount, (lease.devices or NONE)[label], -1)
      end
    end
    if has_room(account, needs, is_sure) then return time_limits.deadline(lease) end
  end
  return NEVER
end

-- When all these hosts have room. The slowest is put first, since while it is no faster than `known`
-- the others need no look.
local function ends_of(names, known)
  local latest, slowest = -1, 1
  for i, name in ipairs(names) do
    local host = hosts.as_stored(name)
    local at = host.hold.room or room_at(host, host.hold.needs)
    if host.deadlines and at < NEVER and not host.hold.room then
      host.hold.room = at
      hosts.save(host)
    end
    if at > latest then latest, slowest = at, i end
    if at >= known then break end
  end
  names[1], names[slowest] = names[slowest], names[1]
  return latest
end

-- After each look at a line that holds back hosts.
function backfill.review(line)
  local hold = line.hold
  local was = hold.ends or NEVER
  local ends = math.min(was, ends_of(hold.fresh or hold.hosts, was), hold.kept and ends_of(hold.kept, was) or was)
  hold.ends = ends < NEVER and ends or nil
  lines.save(line)
  for _, name in ipairs(was == NEVER and hold.ends and ends > now and hold.hosts or NONE) do
    wakes.host(hosts.as_stored(name))
  end
end

local function sure_ends_of(names)
  local latest = 0
  for _, name in ipairs(names) do
    local host = hosts.as_stored(name)
    latest = math.max(latest, room_at(host, host.hold.needs, true))
  end
  return latest
end

-- For a hold-back that is about to move to `wanted` (host -> its hold-back). Returns the hosts to keep, if any.
function backfill.worth_keeping(hold, wanted)
  if not hold.ends then return nil end
  local offered, best = 0, nil
  for host, each in pairs(wanted) do offered = math.max(offered, room_at(host, each.needs, true)) end
  for _, measure in ipairs({ sure_ends_of, ends_of }) do
    for _, names in ipairs({ hold.fresh or hold.hosts, hold.kept }) do
      local ends = measure(names, offered)
      if ends < offered then best, offered = names, ends end
    end
    if best then return best end
  end
end
