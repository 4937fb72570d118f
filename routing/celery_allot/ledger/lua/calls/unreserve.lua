-- Closes a reservation, waiting or held.
-- Renew

local reservation = tasks.get(args.uid)
if reservation then
  reservations.close(reservation)
else
  -- The request for it may still be on its way.
  tasks.bury({ args.uid }, 1)
end
store.cancel_wakeup(args.uid)
call('DEL', prefix .. 'wakeup:' .. args.uid)
scheduler.start()
return store.commit({})
