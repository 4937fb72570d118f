-- The calls with `keep_failed` that have failed for good, by their ids:
--   failed, failed_messages   hash   its record, as it last was; its message
--   failed_order              zset   the place that it first had
--   failed_until              zset   when it is dropped

local MOST, MOST_BYTES, STEP = 200000, 2 ^ 28, 48

function failures.drop(id)
  store.add('counters', 'failed_bytes', -call('HSTRLEN', prefix .. 'failed_messages', id))
  for _, name in ipairs({ 'failed', 'failed_messages' }) do call('HDEL', prefix .. name, id) end
  for _, name in ipairs({ 'failed_order', 'failed_until' }) do call('ZREM', prefix .. name, id) end
end

local function is_too_much()
  return call('HLEN', prefix .. 'failed') > MOST or store.number('counters', 'failed_bytes') > MOST_BYTES
end

-- Drops some that are due, or beyond the bound those that are due first.
function failures.tidy()
  for _ = 1, STEP do
    local first = call('ZRANGE', prefix .. 'failed_until', 0, 0, 'WITHSCORES')
    if not first[1] then return end
    if tonumber(first[2]) > now then
      if not is_too_much() then return timers.set('failures', '', tonumber(first[2])) end
      store.add('counters', 'failed_dropped', 1)
    end
    failures.drop(first[1])
  end
  timers.set('failures', '', now)
end

timers.on('failures', failures.tidy)

function failures.length_for(task)
  return task.shape and not task.rank and not task.run and string.find(task.shape, 'keep_failed', 1, true)
    and unpack_one(task.shape).bundles[1].keep_failed
end

-- Before its submission is forgotten.
function failures.keep(task, why, error)
  local length = failures.length_for(task)
  local message = length and call('HGET', prefix .. 'messages', task.uid)
  if not message then return end
  failures.drop(task.id)
  local record = records.with(task, 'ending', { why = why, error = error, host = task.host })
  record.state, record.left = 'ending', now
  call('HSET', prefix .. 'failed', task.id, pack(record))
  call('HSET', prefix .. 'failed_messages', task.id, message)
  call('ZADD', prefix .. 'failed_order', store.digits(task.origin or task.seq), task.id)
  call('ZADD', prefix .. 'failed_until', store.digits(now + length), task.id)
  store.add('counters', 'failed_bytes', #message)
  failures.tidy()
end

function failures.place_of(id)
  return tonumber(call('ZSCORE', prefix .. 'failed_order', id))
end

-- For a submission that sends one again.
function failures.has(given)
  return (records.decode('', '', call('HGET', prefix .. 'failed', given.id)) or NONE).uid == given.replays
end
