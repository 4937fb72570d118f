-- Fails a gang whose sender could not send every member.
--   id, error

gangs.fail_forming(args.id, { why = 'incomplete', error = args.error })
return store.commit({})
