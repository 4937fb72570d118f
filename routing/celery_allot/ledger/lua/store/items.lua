-- What a run of `allot.map` stores. Items with the same request share a lane. They are listed as spans of
-- consecutive items within one block of inputs. ../../schema/runs.py describes the records.
--
--   run:<id>    hash   state; call; for each lane, lane: template: message:; for each block, inputs: digest: left:;
--                      outcomes:<number>, in the order stored, and at:<start> -> that number; claim:<chunk>
--   items:<id>  zset   by name alone: <lane>:<span> that waits; failed:<lane>:<span>; refused:0:<span>, by the driver;
--                      chunk:<uid>, and spare:<lane>:<uid> if that has claimed nothing yet

local SPAN = '%s:%012d:%d:%d:%d:%d'

-- Returns the run's state with what is needed to reach the rest, or nil if there is no such run.
function items.open(id)
  local key = prefix .. 'run:' .. id
  local state = records.decode('runs', id, call('HGET', key, 'state'))
  return state and { id = id, key = key, list = prefix .. 'items:' .. id, state = state, lanes = {} }
end

function items.lane(run, id)
  if run.lanes[id] == nil then run.lanes[id] = records.decode('', '', call('HGET', run.key, 'lane:' .. id)) or false end
  return run.lanes[id]
end

function items.add_lane(run, id, given, replaces)
  if items.lane(run, id) and not (replaces or given.is_unsorted) then return end
  run.lanes[id] = items.lane(run, id) or { waiting = 0, unsettled = 0, size = 1 }
  run.lanes[id].is_single, run.lanes[id].is_sole = given.is_single, given.is_sole
  call('HSET', run.key, 'template:' .. id, given.submission, 'message:' .. id, given.message)
end

-- The names that start with `stem` and a colon.
function items.under(run, stem, most)
  return call('ZRANGEBYLEX', run.list, '(' .. stem .. ':', '(' .. stem .. ';', 'LIMIT', 0, most)
end

function items.count(run, stem)
  return call('ZLEXCOUNT', run.list, '(' .. stem .. ':', '(' .. stem .. ';')
end

function items.name_of(span)
  return string.format(SPAN, span.lane, span.start, span.count, span.block, span.retries or 0, span.losses or 0)
end

function items.span_of(name)
  local lane, start, count, block, retries, losses = string.match(name, '(%x+):(%d+):(%d+):(%d+):(%d+):(%d+)$')
  return {
    lane = lane, start = tonumber(start), count = tonumber(count), block = tonumber(block),
    retries = tonumber(retries), losses = tonumber(losses),
  }
end

function items.queue(run, span)
  local lane = items.lane(run, span.lane)
  lane.waiting = lane.waiting + span.count
  call('ZADD', run.list, 0, items.name_of(span))
end

-- Takes up to `most` of a lane's first items. One that has been lost with its chunk comes alone.
function items.take(run, id, most, most_spans)
  local taken, lane = {}, items.lane(run, id)
  for _, name in ipairs(items.under(run, id, math.min(most, most_spans))) do
    local span = items.span_of(name)
    if most == 0 or span.losses > 0 and taken[1] then break end
    local count = span.losses > 0 and 1 or math.min(span.count, most)
    call('ZREM', run.list, name)
    lane.waiting, most = lane.waiting - span.count, span.losses > 0 and 0 or most - count
    if count < span.count then
      local rest = records.with(span, 'start', span.start + count)
      rest.count = span.count - count
      items.queue(run, rest)
    end
    span.count, taken[#taken + 1] = count, span
  end
  return taken
end

-- `packed` is the block of a span's outcomes. Inputs are kept for as long as one of their block may run again.
function items.store(run, span, packed, has_failed)
  local state, block = run.state, store.digits(span.block)
  state.outcomes, state.mishaps = state.outcomes + 1, 0
  call('HSET', run.key, 'outcomes:' .. state.outcomes, packed, 'at:' .. store.digits(span.start), state.outcomes)
  state.unchecked = (state.unchecked or 0) + #packed
  if has_failed then state.failed = state.failed + span.count else state.done = state.done + span.count end
  if has_failed then
    return call('ZADD', run.list, 0, (span.lane and 'failed:' or 'refused:') .. items.name_of({
      lane = span.lane or '0', start = span.start, count = span.count, block = span.block,
    }))
  end
  items.lane(run, span.lane).unsettled = items.lane(run, span.lane).unsettled - span.count
  if call('HINCRBY', run.key, 'left:' .. block, -span.count) == 0 then
    state.bytes = state.bytes - call('HSTRLEN', run.key, 'inputs:' .. block)
    call('HDEL', run.key, 'inputs:' .. block, 'left:' .. block)
  end
end

-- Takes back the outcome of a failed span, and has it wait again. One that was refused is given its `lane`.
function items.retry(run, name, lane)
  local span = items.span_of(name)
  if lane then span.lane, items.lane(run, lane).unsettled = lane, items.lane(run, lane).unsettled + span.count end
  local at = 'at:' .. store.digits(span.start)
  call('HDEL', run.key, 'outcomes:' .. call('HGET', run.key, at), at)
  call('ZREM', run.list, name)
  run.state.failed, items.lane(run, span.lane).is_revoked = run.state.failed - span.count, nil
  items.queue(run, span)
end

-- A run expires only while it has no chunk.
function items.close(run)
  for id, lane in pairs(run.lanes) do
    if lane and lane.unsettled > 0 then
      call('HSET', run.key, 'lane:' .. id, pack(lane))
    elseif lane then
      call('HDEL', run.key, 'lane:' .. id, 'template:' .. id, 'message:' .. id)
    end
  end
  call('HSET', run.key, 'state', pack(run.state))
  local is_idle = run.state.keep and not items.under(run, 'chunk', 1)[1]
  for _, key in ipairs({ run.key, run.list }) do
    if is_idle then call('EXPIRE', key, run.state.keep) else call('PERSIST', key) end
  end
end
