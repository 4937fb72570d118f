-- A rate: the most starts in any period. Each is listed under its lease's token.

local rate = windows.complete({ name = 'rate', setting = 'rate' })

function rate.takes() return 1 end
function rate.amount_of() return 1 end
function rate.add_to_sum() end

function rate.entry(token)
  return store.digits(token)
end

function rate.sum(key)
  return call('ZCARD', key)
end

function rate.sum_by(key, time)
  return call('ZCOUNT', key, '-inf', time)
end

function rate.trim(key, time, most)
  local count = math.min(rate.sum_by(key, time), most)
  return count > 0 and call('ZREMRANGEBYRANK', key, '0', store.digits(count - 1)) or 0
end

function rate.reduce(lease, label)
  rate.remove(label, rate.entry(lease.token))
end

limits.register(rate)
