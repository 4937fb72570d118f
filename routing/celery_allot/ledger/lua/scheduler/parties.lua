-- The calls that were merged into another, and wait for its outcome. Each keeps its record and its
-- message, and `into` names its party. The leader has that name in `party`, and hands it on to its retry
-- or replacement. A leader may come to follow another in turn.
--
-- The leader's worker posts the outcome (share.lua). That closes the party, and its followers go to the
-- outbox, a few at a time. A leader that ends without a post stays in the outbox as `sharing`, so that a
-- worker looks for its outcome in the result backend.

local STEP = 16
local HANDED = -1
local SOONEST, LATEST = SECOND / 5, 30 * SECOND

-- In place of an outcome: the followers go with none, or are queued as the calls that they were.
parties.PURGED, parties.DISBANDED = 'purged', 'disbanded'
local ORPHAN_SECONDS = 86400

local function members_key(party)
  return prefix .. 'party:' .. party
end

local function outcome_key(party)
  return prefix .. 'outcome:' .. party
end

function parties.is_follower(task)
  return task.into and task.state == 'after'
end

function parties.leader(party)
  local uid = call('HGET', prefix .. 'parties', party)
  return uid and tasks.get(uid) or nil
end

local function appoint(task, party)
  task.party = party
  tasks.save(task)
  call('HSET', prefix .. 'parties', party, task.uid)
end

local function dismiss(party)
  local leader = parties.leader(party)
  if leader and leader.party == party then
    leader.party = nil
    tasks.save(leader)
  end
  return call('HDEL', prefix .. 'parties', party) == 1
end

function parties.join(task, leader)
  -- By the time too, since a call can follow more than once.
  if not leader.party then appoint(leader, task.uid .. ':' .. store.digits(now)) end
  limits.tell('forget', task)
  task.state, task.into = 'after', leader.party
  tasks.save(task)
  call('ZADD', members_key(task.into), task.at, task.uid)
end

function parties.leave(task)
  local party = task.into
  if not party then return end
  task.into = nil
  call('ZREM', members_key(party), task.uid)
  if call('EXISTS', members_key(party)) == 1 then return end
  dismiss(party)
  call('DEL', outcome_key(party))
  timers.clear('party', party)
end

-- For the next attempt of a leader.
function parties.inherit(task, party)
  if party and dismiss(party) then appoint(task, party) end
end

local function readmit(task)
  parties.leave(task)
  task.seq = tasks.next_seq()
  if task.expires then timers.set('expiry', task.uid, task.expires) end
  states.enqueue(task)
end

-- The timer of a closed party. Returns how many followers it has dealt with.
function parties.hand_out(party)
  local key = members_key(party)
  local how = call('GETRANGE', outcome_key(party), 0, #parties.DISBANDED)
  local uids = call('ZRANGEBYSCORE', key, 0, '+inf', 'LIMIT', 0, STEP)
  if #uids == STEP then timers.set('party', party, now) end
  for _, uid in ipairs(uids) do
    local task = tasks.get(uid)
    call('ZADD', key, HANDED, uid)
    if not task or task.into ~= party then
      parties.leave({ uid = uid, into = party })
    elseif how == parties.PURGED and task.state == 'after' then
      parties.purge(task)
      states.delete(task)
    elseif how == parties.DISBANDED and task.state == 'after' then
      readmit(task)
    elseif task.state == 'after' then
      history.add(task, 'merged')
      states.condemn(task, { why = 'merged' })
    end
  end
  return #uids
end

timers.on('party', parties.hand_out)

-- Only the first outcome counts.
function parties.close(party, outcome)
  if not (dismiss(party) and call('EXISTS', members_key(party)) == 1) then return end
  call('SET', outcome_key(party), outcome)
  timers.set('party', party, now)
  timers.nudge()
end

-- For a task that is about to be discarded with no outcome.
function parties.purge(task)
  if task.party then parties.close(task.party, parties.PURGED) end
end

-- For a task that has started, though the ledger had forgotten that. Calls may have been merged into it since.
-- Not with `debounce`: all that follow are then older, and must not run after it.
function parties.disband(task)
  if task.party and not task.debounce then parties.close(task.party, parties.DISBANDED) end
  parties.leave(task)
  tasks.save(task)
end

-- Keeps a leader that has ended while its party is open. Each time it comes round later than the last.
function parties.keep(task, outcome)
  if not (task.party and parties.leader(task.party) == task) then return false end
  if call('EXISTS', members_key(task.party)) == 0 then return not dismiss(task.party) end
  local is_first = not task.left
  task.left, task.left_by, task.successors = task.left or now, task.left_by or outcome, nil
  task.state, task.ending = 'ending', { why = 'sharing' }
  tasks.save(task)
  outbox.add(task, not is_first and now + math.min(math.max(math.floor((now - task.left) / 8), SOONEST), LATEST))
  return true
end

function parties.fault_of(task)
  if task.party and parties.leader(task.party) == nil then return 'is not listed as the leader of its party' end
  if not parties.is_follower(task) then return nil end
  if not call('ZSCORE', members_key(task.into), task.uid) then return 'is not listed in its party' end
  if (parties.leader(task.into) or NONE).party == task.into then return nil end
  local is_served = call('EXISTS', outcome_key(task.into)) == 1
    and call('ZSCORE', prefix .. 'timers', 'party:' .. task.into)
  return not is_served and 'follows a call that is gone' or nil
end

-- The three steps of a repair. An outcome expires unless it is found to have a follower.
function parties.doubt_outcome(key)
  if call('TYPE', key).ok == 'string' then call('EXPIRE', key, ORPHAN_SECONDS) else call('UNLINK', key) end
end

function parties.rebuild(task)
  if task.party then call('HSET', prefix .. 'parties', task.party, task.uid) end
  if not task.into then return end
  call('ZADD', members_key(task.into), task.state == 'after' and task.at or HANDED, task.uid)
  if call('PERSIST', outcome_key(task.into)) == 1 then timers.set('party', task.into, now) end
end

function parties.relate(follower)
  local party = follower.into
  if not parties.leader(party) and call('EXISTS', outcome_key(party)) == 0 then readmit(follower) end
end
