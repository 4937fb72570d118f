-- Keeps a reservation for another period. Its holder learns here that it is granted, or lost.
-- Renew -> Renewed

local reservation = tasks.get(args.uid)
if not reservation then return pack({ state = 'closed' }) end
if not reservation.owner then timers.set('reservation', args.uid, now + args.period) end
if reservation.is_lost then return store.commit({ state = 'closed' }) end
prepayments.begin(reservation)
if wakes.are_pending() then scheduler.start() end
return store.commit({ state = reservation.state, peers = reservation.peers })
