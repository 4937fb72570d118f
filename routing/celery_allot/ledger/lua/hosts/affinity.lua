-- What is known of each affinity key, for as long as an idle process keeps its set-up:
--   host, worker   where it last began or ended
--   running        how many leases it has, and `since` when none of them has ended
--   processes      about how many have its set-up
--   cold, warm     how long a call takes in a process that lacks that, and in one that has it

local KEPT = 600 * SECOND

function affinity.of(key)
  return records.decode('affinity', key, call('GET', prefix .. 'affinity:' .. key)) or { processes = 0, since = now }
end

local function save(key, known, kept)
  local expiry = known.running and NONE or { 'PX', math.ceil((kept or KEPT) / 1000) + 1 }
  call('SET', prefix .. 'affinity:' .. key, pack(known), unpack(expiry))
end

-- Returns the targets to use: that of the key's last host if the task fits there now.
function affinity.prefer(task, plan, order, targets)
  local known = plan.simple and affinity.of(task.affinity) or NONE
  local host = known.host and hosts.get(known.host)
  local target = host and placement.target(host, plan, order, 'now')
  if not (target and placement.fits(plan.parts[1], target)) then return targets end
  local listed = host.workers[known.worker]
  target.worker = listed and workers.choose({ workers = { [known.worker] = listed } }, plan.parts[1].bundle)
  return { target }
end

function affinity.begin(task)
  local known = affinity.of(task.affinity)
  known.since, known.running = known.running and known.since or now, (known.running or 0) + 1
  known.host, known.worker, known.processes = task.host, task.worker, math.max(known.processes, known.running)
  save(task.affinity, known)
end

local function mean(old, seconds)
  return math.floor(old and (3 * old + seconds * SECOND) / 4 or seconds * SECOND)
end

-- `report` is given for a call that has succeeded.
function affinity.finish(task, report)
  local known = affinity.of(task.affinity)
  local running = known.running or 1
  if report and report.ran and report.is_cold then
    -- Had an idle process been left, it would have got the call.
    known.cold, known.processes = mean(known.cold, report.ran + (report.began or 0)), running
  elseif report and report.ran then
    known.warm = mean(known.warm, report.ran)
  end
  known.host, known.worker, known.since, known.running = task.host, task.worker, now, running > 1 and running - 1 or nil
  save(task.affinity, known, task.keep_warm)
end

local function lose_process(key)
  local known = affinity.of(key)
  if known.processes <= (known.running or 0) then return end
  known.processes = known.processes - 1
  call('SET', prefix .. 'affinity:' .. key, pack(known), 'KEEPTTL')
end

-- A process keeps its GPUs for life. So a key gets those that it last had if they have room, and else
-- those that have gone longest without a key. `laid` are those that a gang's layout counts on.
function affinity.choose_gpus(task, host, amount, laid)
  local last, own, all, rank = host.gpu_keys or NONE, {}, {}, {}
  for i, id in ipairs(host.ids.gpu or NONE) do
    all[i], rank[id] = id, last[id] and last[id].token or i
    own[#own + 1] = last[id] and last[id].key == task.affinity and id or nil
  end
  if not all[1] then return nil end
  table.sort(all, function(a, b) return rank[a] < rank[b] or rank[a] == rank[b] and a < b end)
  local account = { quota = host.quota, ids = { gpu = own }, used = host.used, busy = host.busy }
  if accounts.free(account, 'gpu') < amount then account.ids.gpu = all end
  -- A gang's layout and a hold-back both count on fractions being packed as usual.
  local must_pack = task.gang
  for _, hold in ipairs(usage.with_followers(host.hold)) do must_pack = must_pack or hold.needs.gpu end
  local chosen = laid or accounts.choose(amount < UNIT and must_pack and host or account, 'gpu', amount)
  local displaced = amount >= UNIT and last[chosen[1]]
  if displaced and displaced.key ~= task.affinity then lose_process(displaced.key) end
  host.gpu_keys = {}
  for _, id in ipairs(all) do host.gpu_keys[id] = last[id] end
  for _, id in ipairs(chosen) do host.gpu_keys[id] = { key = task.affinity, token = task.token } end
  return chosen
end
