-- `unique`: a call that is about to wait is merged with the one that waits with its key. One of the two
-- leads: its arguments run, on the terms that suit both. The other follows it (parties.lua).
--
-- A key lists its calls that have yet to start. One that has started is taken off the list by the next
-- look at it, so that a claim costs nothing.
--
-- With `debounce` the latest call leads, and waits that long, or until `debounce_max` after the first of its
-- `burst`. It also waits for an earlier call that has started, so that it is the last to run.

local LOOKED_AT = 48
local LOOK_AGAIN = SECOND / 4
local UNSTARTED = { delayed = true, waiting = true, granted = true }

local function key_of(unique)
  return prefix .. 'unique:' .. unique
end

local function is_listed(task)
  return task.unique and UNSTARTED[task.state] and not task.rank
end

local function is_under_way(task)
  return task.debounce and (task.needs or task.leader or (task.ending or NONE).host)
end

function duplicates.list(task)
  if is_listed(task) or is_under_way(task) then call('ZADD', key_of(task.unique), task.at, task.uid) end
end

function duplicates.unlist(task)
  if task.unique then call('ZREM', key_of(task.unique), task.uid) end
end

function duplicates.is_unlisted(task)
  return is_listed(task) and not call('ZSCORE', key_of(task.unique), task.uid)
end

-- Fills in a new record from its submission, and from the attempt that it succeeds.
function duplicates.describe(task, given, before)
  local source = before and given.keep_place and not given.unique and before or given
  if not source.unique or given.gang then return end
  task.unique, task.terms, task.listens = source.unique, source.terms, source.listens
  task.debounce, task.debounce_max = source.debounce, source.debounce_max
  if given.continues or before and before.unique == task.unique then
    task.first_sent = before and (before.first_sent or before.at) or given.first_sent or 0
  end
end

local function has_run(task)
  return task.first_sent or task.rejected or task.moves or (task.deliveries or 0) > 0
end

-- The first call's arguments count. But once they have had a run, they must not swallow a newer call's.
local function leads(task, rival)
  local is_newer = (task.first_sent or task.at) >= (rival.first_sent or rival.at)
  if task.debounce or has_run(task) or has_run(rival) then return is_newer end
  return not is_newer
end

local function is_live(task)
  return not (task.expires and task.expires <= now or tasks.is_revoked(task.id))
end

local function rival_of(task)
  if not is_live(task) then return nil end
  for _, uid in ipairs(call('ZRANGE', key_of(task.unique), 0, LOOKED_AT - 1)) do
    local rival = tasks.get(uid)
    if uid == task.uid or not (rival and is_listed(rival)) then
      if uid == task.uid or not (rival and is_under_way(rival)) then call('ZREM', key_of(task.unique), uid) end
    elseif is_live(rival) and not (rival.state == 'granted' and leads(task, rival)) then
      return rival
    end
  end
end

duplicates.has_rival = rival_of

function duplicates.put_off(task)
  if not has_run(task) then
    task.eta = math.max(task.eta or 0, math.min(task.at + task.debounce, (task.burst or task.at) + task.debounce_max))
  end
  task.is_behind = nil
  for _, uid in ipairs((task.eta or 0) <= now and call('ZRANGE', key_of(task.unique), 0, LOOKED_AT - 1) or NONE) do
    if uid ~= task.uid and is_under_way(tasks.get(uid) or NONE) then
      task.eta, task.is_behind = now + LOOK_AGAIN, true
    end
  end
end

local function start_of(task)
  return math.max(task.eta or 0, now)
end

-- The earliest start, the latest expiry, the highest priority, a parent that may wait, and a stored result if either
-- wants one.
-- `is_filed` says that the leader waits somewhere already.
local function honour(leader, other, is_filed)
  local terms, asked = leader.terms or {}, other.terms or NONE
  local shape = leader.shape ~= other.shape and unpack_one(leader.shape)
  local others = shape and unpack_one(other.shape)
  local is_higher = shape and (others.priority or 0) < (shape.priority or 0)
  local parent = shape and not tasks.running_parent(shape) and tasks.running_parent(others)
  local adopts = (parent or shape and others.is_awaited and not shape.is_awaited) and not shape.within
  local is_sooner = not (leader.debounce and is_filed) and start_of(other) < start_of(leader)
  local stays = (leader.ordered or other.ordered) and (is_filed or limits.ask('bars_swap', leader, other))
  local takes_place = start_of(other) == now and (is_sooner or (other.seq or leader.seq) < leader.seq) and not stays
  local moves = is_filed and leader.state ~= 'granted' and (is_higher or adopts or is_sooner or takes_place)
  if moves then states.withdraw(leader) end
  if is_sooner then leader.eta, terms.eta = other.eta, asked.eta or '' end
  if takes_place then leader.seq, other.seq = other.seq or tasks.next_seq(), leader.seq end
  if is_higher then shape.priority, terms.priority = others.priority or 0, asked.priority or 0 end
  if adopts and parent then shape.parent = parent.uid end
  if adopts and others.is_awaited then shape.is_awaited = true end
  if is_higher or adopts then leader.shape, leader.line, leader.grain = pack(shape), nil, nil end
  if leader.expires and (other.expires or math.huge) > leader.expires then
    leader.expires, terms.expires = other.expires, asked.expires or ''
    timers.clear('expiry', leader.uid)
    if leader.expires then timers.set('expiry', leader.uid, leader.expires) end
  end
  terms.stores = terms.stores or asked.stores
  leader.terms = terms
  tasks.save(leader)
  if moves then states.file(leader) end
end

local function is_awaited(task, leader)
  return task.listens or task.party or not task.terms or task.terms.stores and task.id ~= leader.id
end

-- After a restart of Redis, a call that waits may turn out to have started.
local function may_have_started(task)
  return meta.recovery and task.at < (meta.doubt or 0)
end

local function give_way(task, leader)
  duplicates.unlist(task)
  if task.id == leader.id then call('HSET', prefix .. 'ids', leader.id, leader.uid) end
  if task.debounce and not (leader.party or may_have_started(task)) then parties.inherit(leader, task.party) end
  if is_awaited(task, leader) then return parties.join(task, leader) end
  if task.id ~= leader.id then history.add(task, 'merged') end
  states.delete(task)
end

-- For a call that waits nowhere yet. Returns whether it has given way to another.
function duplicates.merge(task)
  local rival = task.unique and not task.rank and rival_of(task)
  if not rival then return false end
  if leads(task, rival) then
    states.withdraw(rival)
    task.burst = task.debounce and not has_run(rival) and (rival.burst or rival.at) or nil
    honour(task, rival)
    give_way(rival, task)
    return false
  end
  honour(rival, task, true)
  give_way(task, rival)
  return true
end

-- For a call whose id nobody has yet, and which so needs no record. Returns the id that stands for it.
function duplicates.absorb(task)
  local rival = rival_of(task)
  if not rival or leads(task, rival) or may_have_started(rival) then return nil end
  honour(rival, task, true)
  return rival.id
end
