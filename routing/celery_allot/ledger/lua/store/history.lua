-- The latest attempts that have ended. And how long calls have waited, for the metrics.
-- `meta.ended` is the number of the newest, and `meta.folded` that of the last which is in the totals.

local KEPT = 10000
-- Beyond those, this many stay until they are in the totals.
local UNFOLDED = 200000
local WAIT_SECONDS = { 0.01, 0.1, 1, 10, 60, 600, 3600, math.huge }
local WAIT_BUCKETS = {}
for i, seconds in ipairs(WAIT_SECONDS) do WAIT_BUCKETS[i] = 'waited:' .. seconds end

local added, count, waits, waited_ms
store.on_forget(function() added, count, waits, waited_ms = {}, 0, {}, 0 end)
-- That of the last wait, and its bounds, since the next is often in the same.
local bucket, shorter, longest = 1, 0, 0

-- `raw` is a HistoryEntry, which may have other fields too.
function history.add_bytes(raw)
  count = count + 1
  added[count] = raw
end

-- `report` is what the attempt's worker measured.
function history.add(task, outcome, report)
  if not (task.name or task.holder_id) then return end
  history.add_bytes(pack({
    id = task.id, name = task.name or 'allot.acquire', outcome = outcome,
    host = (task.needs or task.claimed) and task.host,
    needs = task.needs, at = task.at, ready = task.ready, granted = task.needs and task.granted,
    claimed = task.claimed, ended = now, report = report, sizes = task.sizes, eta = task.eta, shadow = task.shadow,
    batch_done = task.batch_done, batch_waited = task.batch_done and task.batch_waited, throttled = task.throttled,
    spends = task.spends, rises = task.rises, waited_for = task.waited_for, last_ended = task.last_ended,
    shape = not task.needs and task.shape or nil, given_back = task.given_back,
  }))
end

function history.count_wait(ready)
  local waited = now - ready
  if waited <= shorter or waited > longest then
    bucket = 1
    while waited > WAIT_SECONDS[bucket] * SECOND do bucket = bucket + 1 end
    shorter, longest = (WAIT_SECONDS[bucket - 1] or 0) * SECOND, WAIT_SECONDS[bucket] * SECOND
  end
  waits[bucket], waited_ms = (waits[bucket] or 0) + 1, waited_ms + (waited - waited % 1000) / 1000
end

function history.trim(length)
  local most = meta.history or KEPT
  if length <= most then return end
  most = math.max(most, math.min((meta.ended or length) - (meta.folded or 0), most + UNFOLDED))
  if most == 0 then return call('UNLINK', prefix .. 'history') end
  if length > most then call('LTRIM', prefix .. 'history', '0', store.digits(most - 1)) end
end

store.before_commit(function()
  for each, calls in next, waits do
    store.add('counters', WAIT_BUCKETS[each], calls)
    store.add('counters', 'waited_ms', waited_ms)
    waits[each], waited_ms = nil, 0
  end
  if count == 0 then return end
  meta.ended = (meta.ended or call('LLEN', named.history)) + count
  local length
  for i = 1, count, 1000 do length = call('LPUSH', named.history, unpack(added, i, math.min(i + 999, count))) end
  added, count = {}, 0
  history.trim(length)
end)
