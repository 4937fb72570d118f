-- A target is somewhere a part could go: { host, account, lender, pool }. `account` and `pool` are
-- what the host and the lender have for this line, in one of four modes:
--   now   what is free, less what an older line holds back
--   hold  the same, once the later requests that overtook the line have ended
--   lent  the host as now, and the lender's pool as in hold
--   ever  with nothing running
-- A target of survey.lua also has `checks`: the causes that count. For the scheduler they all do.
-- Amounts count from `too_big` on; the later causes that are about amounts differ in the account.

local function everything() return true end
local EVERY = setmetatable({}, { __index = everything })

function placement.binding_holds(host, plan, order)
  local found = usage.binding(host.hold, order, plan.is_exempt)
  if found[1] and found[1] == host.hold and backfill.admits(host, plan) then table.remove(found, 1) end
  return found
end

local function host_account(host, plan, order, mode)
  local binding = host.hold and placement.binding_holds(host, plan, order) or NONE
  if mode == 'now' and not binding[1] and #plan.parts == 1 then return host end
  if mode == 'ever' then return accounts.copy(host, everything) end
  local account = accounts.copy(host, mode == 'hold' and function(label)
    return (host.last[label] or 0) > order
  end)
  for i = 1, #binding do accounts.set_aside(account, binding[i]) end
  return account
end

function placement.target(host, plan, order, mode, lender)
  return {
    host = host,
    mode = mode,
    account = host_account(host, plan, order, mode),
    lender = lender,
    pool = lender and pools.for_line(lender, plan, order, mode),
  }
end

-- A draining host still runs what was promised to a lender on it.
local function why_closed(host, lender)
  if not host.online then return 'offline' end
  return not (lender and lender.host == host.name) and (host.drained and 'draining' or 'backed_off')
end

local function why_unserved(host, bundle)
  local mended, alive = { workers = {} }, { workers = {} }
  for id, listed in pairs(host.workers) do
    mended.workers[id] = setmetatable({ fault = false, ends = false }, { __index = listed })
    alive.workers[id] = setmetatable({ fault = false }, { __index = listed })
  end
  return not workers.can_run(mended, { name = bundle.name }) and 'unknown_task'
    or not workers.can_run(mended, { name = bundle.name, queue = bundle.queue }) and 'unknown_queue'
    or not workers.can_run(mended, bundle) and 'redefined'
    or not workers.can_run(alive, bundle) and 'wall_time' or 'backed_off'
end

function placement.has_tags(host, where)
  for tag, values in pairs(where) do
    local value, is_found = (host.tags or NONE)[tag], false
    for i = 1, #values do is_found = is_found or values[i] == value end
    if not is_found then return false end
  end
  return true
end

-- Whether the host, once it is idle, could run one of a later step's requests.
local function could_follow(target, options)
  for _, bundle in ipairs(options) do
    local could = placement.has_tags(target.host, bundle.where or NONE)
      and (not next(target.host.workers) or workers.can_run(target.host, bundle))
    for label, amount in pairs(bundle.needs) do could = could and accounts.quota(target.account, label) >= amount end
    if could then return true end
  end
end

-- Returns whether the part fits; if not, also whether nothing but the label `sized` is short.
function placement.fits(part, target, sized)
  local host, bundle, checks = target.host, part.bundle, target.checks or EVERY
  if bundle.on_host then
    if bundle.pattern then
      if not hosts.matches(host.name, bundle.pattern) then return false end
    elseif host.name ~= bundle.on_host then
      return false
    end
  end
  if bundle.where and not placement.has_tags(host, bundle.where) then return false end
  for _, options in ipairs(bundle['then'] or NONE) do
    if checks.too_big and not could_follow(target, options) then return false end
  end
  if target.lender then
    for label, amount in pairs(part.borrowed) do
      if accounts.free(target.pool, label) < amount and checks.too_big then return false end
    end
    if target.mode == 'ever' then return true end
  end
  local closed = not host.open and why_closed(host, target.lender)
  if closed and checks[closed] then return false end
  local too_big = false
  for label, amount in pairs(part.own) do
    if accounts.free(target.account, label) < amount and checks.too_big then
      if label ~= sized then return false end
      too_big = true
    end
  end
  if bundle.name and not workers.can_run(host, bundle) then
    if checks == EVERY or checks[why_unserved(host, bundle)] then return false end
  end
  return not too_big, too_big
end

-- Whether a part of the plan could go to this host, in this mode.
function placement.suits(host, plan, order, mode)
  local target = placement.target(host, plan, order, mode)
  for _, part in ipairs(plan.parts) do
    if placement.fits(part, target) then return true end
  end
  return false
end

-- Books a part on a scratch target, and returns a function that takes it off again.
function placement.try(part, target)
  local booked = { key = part.bundle and part.bundle.key }
  for account, amounts in pairs({ [target.account] = part.own, [target.pool or false] = part.borrowed }) do
    for label, amount in pairs(amounts) do
      local ids = accounts.choose(account, label, amount)
      accounts.book(account, label, amount, ids, 1)
      booked[#booked + 1] = { account, label, amount, ids }
      if ids and amount < UNIT then account.has_fractions = true end
    end
  end
  target.booked = target.booked or {}
  table.insert(target.booked, booked)
  return function()
    table.remove(target.booked)
    for _, entry in ipairs(booked) do accounts.book(entry[1], entry[2], entry[3], entry[4], -1) end
  end
end

-- Takes the devices that a layout gave a part, by label. Fractions that choose in another order may not fit.
function placement.take_devices(part, target)
  for i, booked in ipairs(target.booked or NONE) do
    if booked.key == part.bundle.key then
      local devices = {}
      for _, entry in ipairs(table.remove(target.booked, i)) do
        devices[entry[2]] = entry[1].has_fractions and entry[4]
      end
      return devices
    end
  end
  return NONE
end
