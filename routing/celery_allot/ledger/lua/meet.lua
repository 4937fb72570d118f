-- A running member speaks to its gang.
--   sub, token
--   port    from rank 0: where the members meet
--   error   the member has raised this, so the gang fails
-- Returns { port, cause }: `cause` is the gang's first failure, if it has one.

local member = tasks.get(args.sub)
local gang = member and member.token == args.token and member.gang and tasks.get(member.gang)
if not gang then return pack({ cause = { why = 'forgotten' } }) end
if args.port and not gang.port then
  gang.port = args.port
  tasks.save(gang)
end
if args.error then
  local ending = { why = 'failure', report = { error = args.error } }
  gangs.fail(gang, gangs.cause(member, ending), member.sub)
  pump.start()
end
return store.commit({ port = gang.port, cause = gang.cause })
