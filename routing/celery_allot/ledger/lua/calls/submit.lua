-- Parks messages, and grants each at once if there is room. Repeating it changes nothing.
-- Submit, then for each task: its line if it can be an entry (store/lines.lua), its submission, its id,
-- its Submission, its message, and when it was sent if not now -> Verdict

local room = args.needs_room and memory.room_after(args.needs_room)
if room and room <= 0 then
  -- The repeat of a call whose reply was lost must not be told that nothing was stored.
  if not tasks.was_made(argv[3]) then return pack({ room = room }) end
  room = 1
end

local reply, is_brief = submissions.take(argv, args.is_refusable)
local line = entries.line_for(argv[#argv - entries.ITEMS + 1])
reply.room, reply.inbox = room, line and inbox.offer(line) or nil
reply.now = reply.inbox and now
return store.commit(reply, is_brief and not store.has_changes())
