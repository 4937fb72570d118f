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

function inbox.read()
  return call('LRANGE', key_of(meta.inbox), '0', '-1')
end

function inbox.clear()
  call('LTRIM', key_of(meta.inbox), '0', '0')
end

local closed
on_each_call(function() closed = nil end)

-- Its calls are in their lines by now, or will be with this commit. In a repair that holds from one stage on.
function inbox.close()
  if meta.inbox and not (meta.repair and meta.repair.stage ~= 'inbox') then closed, meta.inbox = meta.inbox, nil end
end

store.before_commit(function()
  if closed then call('DEL', key_of(closed)) end
end)

function inbox.close_for(line)
  if line.inbox == meta.inbox then inbox.close() end
end

-- Returns its name, if further entries of this line may be pushed.
function inbox.offer(line)
  if line.inbox and line.inbox == meta.inbox then return meta.inbox end
  if call('ZCARD', lines.key(line.id)) < LEAST_BACKLOG then return nil end
  if not meta.inbox then
    meta.inbox = store.digits(now)
    call('RPUSH', key_of(meta.inbox), '')
  end
  line.inbox = meta.inbox
  lines.save(line)
  return meta.inbox
end
