-- A rate: the most starts in any period. One start is listed under its token alone.

local rate = windows.complete({ name = 'rate', setting = 'rate' })

function rate.takes() return 1 end

function rate.entry(token, amount)
  return amount == 1 and store.digits(token) or windows.entry(token, amount)
end

function rate.reduce(lease, label)
  rate.remove(label, rate.entry(lease.token, 1))
end

limits.register(rate)
