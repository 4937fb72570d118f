-- A function costs Redis several times as much as a command. So a sender that has found a backlog in a line pushes its
-- further entries to a list, the inbox, and whichever function comes next first puts them all in their lines.
--
-- The inbox is for lines that wait and take entries, since a push wakes nobody and cannot be refused. When one of
-- them no longer does, the inbox is deleted, so that RPUSHX fails, and the next one has another name.
--
--   meta.inbox   its name, which is when it was opened; `line.inbox` has the same once a sender was given it
--   the list     an empty item, which keeps it in being, and then each call as calls/submit.lua takes it

-- A shorter line would soon close the inbox again.
local LEAST_BACKLOG = 4

local key_of = memos.of(function(name) return prefix .. 'inbox:' .. name end)

local is_read, taken, closed

-- Not with each opening of the ledger, since nothing can be pushed between two of one call.
function inbox.forget()
  is_read, taken, closed = false, nil, nil
end

-- Whether the inbox may have calls of this line.
function inbox.may_have(line)
  return line.inbox and line.inbox == meta.inbox and not is_read
end

-- Returns its items, once in a call. They are gone with the commit.
function inbox.take()
  if is_read or not meta.inbox then return nil end
  is_read = true
  local items = call('LRANGE', key_of(meta.inbox), '0', '-1')
  taken = items[2] and meta.inbox
  return items
end

-- A repair takes it in one of its last stages.
function inbox.close()
  if not meta.inbox or meta.repair and not is_read then return end
  assert(is_read, 'the inbox is closed unread')
  closed, meta.inbox = meta.inbox, nil
end

store.before_commit(function()
  if closed then call('DEL', key_of(closed)) elseif taken then call('LTRIM', key_of(taken), '0', '0') end
  taken, closed = nil, nil
end)

-- For a list that a repair has found, since `meta` may have been lost. One that a failed call has left is empty.
function inbox.adopt(name)
  if name == meta.inbox then return end
  if (tonumber(redis.pcall('LLEN', key_of(name))) or 0) > 1 then meta.inbox = name else call('DEL', key_of(name)) end
end

function inbox.close_for(line)
  if line.inbox == meta.inbox then inbox.close() end
end

-- Returns its name, if further entries of this line may be pushed.
function inbox.offer(line)
  if line.inbox and line.inbox == meta.inbox then return meta.inbox end
  if call('ZCARD', lines.key(line.id)) < LEAST_BACKLOG then return nil end
  if not meta.inbox then
    meta.inbox, is_read = store.digits(now), true
    call('RPUSH', key_of(meta.inbox), '')
  end
  line.inbox = meta.inbox
  lines.save(line)
  return meta.inbox
end
