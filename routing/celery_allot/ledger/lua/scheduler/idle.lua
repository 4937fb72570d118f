-- While the calls of one line come in quick succession and nothing waits, a slot idles for a quantum after its call,
-- and the next call that is sent takes it over (pulls.lua). The release is put off until then, so to all else the
-- slot is one whose worker has yet to report. The scheduler closes the idle slots before it looks at anything.
--
--   meta.idle     the idle slots, oldest first: { worker, since, release }
--   meta.streak   how many grants of `meta.streak_line` have left nothing waiting, since a pause or another line's

local STREAK, MOST = 8, 8

local function is_recent(time)
  return now - time < slots.QUANTUM
end

-- A token is the time of its grant.
function idle.are_wanted()
  return meta.streak and meta.streak >= STREAK and is_recent(meta.token)
end

-- Before each grant's lease is opened.
function idle.note_grant(line)
  local goes_on = line.id == meta.streak_line and is_recent(meta.token)
  meta.streak, meta.streak_line = (goes_on and meta.streak or 0) + (meta.lines and 0 or 1), line.id
  if meta.lines and not (meta.lines == 1 and lines.get(line.id)) then meta.streak, meta.streak_line = nil, nil end
end

-- Returns whether the slot now idles.
function idle.keep(slot, worker, release)
  if slot.line ~= meta.streak_line or now - slot.first > slots.LONGEST or (meta.idle or NONE)[MOST] then return nil end
  meta.idle = meta.idle or {}
  table.insert(meta.idle, { worker = worker.id, since = now, release = release })
  return true
end

-- The slot that has idled least, if a call of this line may have it: its entry, its release, and itself.
function idle.latest(line)
  local idler = meta.idle[#meta.idle]
  if meta.lines or meta.recovery or not is_recent(idler.since) then return nil end
  local release = unpack_one(idler.release)
  local slot = slots.find(release.uid, release.token)
  if slot and slot.line == line then return idler, release, slot end
end

-- Takes one off the list: the latest, unless its place is given.
function idle.remove(place)
  local idler = table.remove(meta.idle, place or #meta.idle)
  meta.idle = meta.idle[1] and meta.idle
  return idler
end

-- Whether the oldest has had its quantum.
function idle.is_due()
  return not is_recent(meta.idle[1].since)
end

-- Makes the releases that were put off: all, or only those of the slots that have had their quantum.
function idle.close(only_due)
  while meta.idle and (not only_due or idle.is_due()) do
    local idler = idle.remove(1)
    progress.release(idler.worker, unpack_one(idler.release))
  end
end

-- In how long a worker is to call again, so that a slot of its is closed.
function idle.due_for(worker)
  for _, idler in ipairs(meta.idle) do
    if idler.worker == worker.id then return idler.since + slots.QUANTUM - now end
  end
end
