-- Parks messages, and grants each at once if there is room. Repeating it changes nothing.
-- Submit, then for each task: its line if it can be an entry (store/lines.lua), its submission, its id,
-- its Submission and its message -> Verdict

local reply = { room = args.needs_room and memory.room_after(args.needs_room) }
if reply.room and reply.room <= 0 then
  -- The repeat of a call whose reply was lost must not be told that nothing was stored.
  if call('HEXISTS', prefix .. 'tasks', argv[3]) == 0 and not tasks.tombstone(argv[3]) then return pack(reply) end
  reply.room = 1
end

local messages, replayed
for i = 2, #argv, 5 do
  local line, is_new = argv[i], nil
  if line ~= '' and (not meta or tasks.let_go(argv[i + 1])) then is_new = lines.append(unpack(argv, i, i + 4)) end
  if is_new == nil then
    local stand_in = not meta and open('submit')
    if stand_in then return stand_in end
    local given = unpack_one(argv[i + 3])
    local made = tasks.was_made(given.uid)
    if made then
      reply.repeated = reply.repeated or made ~= given.handover or nil
    elseif given.replays and not failures.has(given) then
      reply.gone = (reply.gone or 0) + 1
    elseif not (meta.idle and pulls.resume(line, given, argv[i + 3], argv[i + 4])) then
      reply.refused = submissions.add(given, args.is_refusable)
      if reply.refused then break end
      messages = messages or {}
      messages[#messages + 1] = i
      if given.replays then replayed = records.with(replayed, given.id, true) end
      if line ~= '' and argv[i + 5] then submissions.open_line(line) end
    end
  elseif not is_new then
    reply.repeated = true
  end
end
if not meta then return pack(reply) end

local is_brief = not (wakes.are_pending() or store.has_changes())
if wakes.are_pending() then scheduler.start() end
-- Last, so that a call that meets damage leaves no message behind, and can be made again.
for _, i in ipairs(messages or NONE) do
  if tasks.get(argv[i + 1]) then call('HSET', prefix .. 'messages', argv[i + 1], argv[i + 4]) end
  if argv[i] ~= '' then submissions.open_line(argv[i]) end
end
for id in pairs(replayed or NONE) do failures.drop(id) end
return store.commit(reply, is_brief)
