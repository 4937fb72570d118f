-- Asks for a lease on no host. Repeating it changes nothing.
-- Acquire -> PermitState

if args.labels and labels.offer(args.labels) and args.is_shared then newness.consider(args) end
local permit = tasks.get(args.uid)
if not permit and not tasks.is_buried(args.uid) then
  local is_undeclared = plans.of(store.constant(args.shape)).undeclared
  if is_undeclared and not args.labels then return store.commit({ state = 'undeclared' }) end
  local refused = submissions.refusal(args, true) or reservations.open(args)
  if refused then return store.commit({ state = 'closed', refused = refused }) end
  permit = tasks.get(args.uid)
end
permits.catch_up()
local reply = permits.renew(permit)
reply.is_alone = reply.state == 'waiting' and permits.are_alone() or nil
return store.commit(reply)
