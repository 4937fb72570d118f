-- Parks messages, and grants each at once if there is room. Repeating it changes nothing.
-- Submit, then each call as scheduler/entries.lua says -> Verdict

local idler = meta.idle and #argv == 1 + entries.ITEMS and not args.needs_room and pulls.may_wait()
  and pulls.resume(argv[2], argv[3], argv[4])
if idler then
  store.notify(idler)
  return store.put_off(NONE, journal.add('', 0, { '', argv[3] }))
end

local was_brief = submissions.catch_up()
local room = args.needs_room and memory.room_after(args.needs_room)
if room and room <= 0 then
  -- The repeat of a call whose reply was lost must not be told that nothing was stored.
  if not tasks.was_made(unpack_one(argv[3]).uid) then return store.commit({ room = room }) end
  room = 1
end

local reply, is_brief = submissions.take(argv, args.is_refusable)
local line = not reply.repeated and entries.line_for(entries.line_in(argv[#argv - entries.ITEMS + 1]))
reply.room, reply.inbox = room, line and inbox.offer(line) or nil
reply.now = reply.inbox and now
return store.commit(reply, was_brief and is_brief and not store.has_changes())
