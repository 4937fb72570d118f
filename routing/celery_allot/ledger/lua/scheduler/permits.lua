-- `allot.acquire` is a reservation on no host, which holds its one lease itself. Its `holder_id` names the
-- process that renews it, and that is told of a grant.

function permits.grant(permit, plan, target, order)
  permit.unstarted = true
  leases.open(permit, plan.parts[1], target, order)
  if args.uid == permit.uid then return end
  local key = prefix .. 'wakeup:' .. permit.holder_id
  call('RPUSH', key, permit.uid)
  call('EXPIRE', key, '60')
end

-- Renews it, and returns a PermitState. What it spends counts from when its holder learns of the grant.
function permits.renew(permit)
  if not permit then return { state = 'closed' } end
  if not permit.owner then timers.set('reservation', permit.uid, now + args.period) end
  if permit.unstarted then
    permit.unstarted = nil
    tasks.save(permit)
    leases.spend(permit, 'begin')
  end
  return { state = permit.state, token = permit.token }
end

-- Whether holders have to run the timers, as no worker does.
function permits.are_alone()
  return now - (meta.timer_owner and meta.timer_owner_heard or 0) > 3 * SECOND or nil
end

-- After a silence that may have been Redis's own, the others get time to call too. A new caller cannot tell, so
-- it allows that only once for each silence of the workers, and not for other holders, who may be long dead.
function permits.catch_up(is_renewal)
  local is_first = meta.heard and (meta.grace or 0) <= meta.heard + args.period
  if now - math.max(meta.heard or 0, meta.holder_heard or 0) > args.period / 2 and (is_renewal or is_first) then
    workers.give_grace(args.period / 2)
  end
  meta.holder_heard = now
  if timers.are_due() then timers.run() end
  if wakes.are_pending() or meta.behind then scheduler.start() end
end

-- What they hold, if there are few enough to add up.
function permits.used(most)
  local key, used = workers.held_by('@' .. hosts.NOWHERE), {}
  if call('SCARD', key) > most then return nil end
  for _, uid in ipairs(call('SMEMBERS', key)) do
    for label, amount in pairs((records.read('tasks', uid) or NONE).needs or NONE) do
      used[label] = (used[label] or 0) + amount
    end
  end
  return used
end
