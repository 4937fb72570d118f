-- Closes a reservation, waiting or held.
--   sub

local reservation = tasks.get(args.sub)
if reservation then
  reservations.close(reservation)
else
  -- The request for it may still be on its way.
  call('SET', prefix .. 'done:' .. args.sub, '', 'EX', 120, 'NX')
end
store.hush(args.sub)
call('DEL', prefix .. 'bell:' .. args.sub)
pump.start()
return store.commit({})
