-- A sync that only pulls or leaves slots idle would write to a dozen keys, and so would a submit that takes an idle
-- slot over. While such calls follow each other closely, each only adds an item to the journal instead, and what it
-- has changed stays in Lua. The next call of any other kind writes all that at once. If Lua has lost it, as after a
-- restart, that call first makes the changes again from the journal.
--
-- It is in the hash `meta`, so that the two are never lost apart:
--   journal<n>  a head with n, the time, the sync's number and its worker; then each Release, all of which were pulled
--               or idle. For a submit, it has no worker, and then the Submission
--   journal     the last head

local MOST = 32
local HEAD = '>BI8I8s'

local FIELDS = {}
for i = 1, MOST do FIELDS[i] = 'journal' .. i end

local count, is_read

-- With the field `journal`, when the records are read anew.
function journal.reset(mark)
  count, is_read = mark and math.min(string.byte(mark) or MOST, MOST) or 0, false
end

function journal.is_open()
  return count > 0
end

function journal.is_read()
  return is_read
end

function journal.has_room()
  return count < MOST
end

-- `items` has the records from its second place on, and gets the head in its first. Returns that.
function journal.add(worker, seq, items)
  count, is_read = count + 1, true
  items[1] = struct.pack(HEAD, count, now, seq, worker)
  call('HSET', keys[1], 'journal', items[1], FIELDS[count], table.concat(items))
  return items[1]
end

-- The items that Lua has yet to hear of, as { at, seq, worker, parts }. Those are from the second place on.
function journal.unread()
  local found = {}
  for i, raw in ipairs(is_read and NONE or call('HMGET', keys[1], unpack(FIELDS, 1, count))) do
    local _, at, seq, worker, from = struct.unpack(HEAD, raw)
    local parts = { '' }
    while from > 0 and from <= #raw do
      local ends = cmsgpack.unpack_one(raw, from - 1)
      parts[#parts + 1], from = string.sub(raw, from, ends), ends + 1
    end
    found[i] = { at = at, seq = seq, worker = worker, parts = parts }
  end
  return found
end

function journal.clear()
  if count > 0 then call('HDEL', keys[1], 'journal', unpack(FIELDS, 1, count)) end
  count = 0
end
