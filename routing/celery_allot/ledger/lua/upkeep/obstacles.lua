-- Says what stands in a request's way, whatever the hosts have, by the scheduler's own checks.

local function measured(need, plan)
  local kind, spec = need.kind, labels.spec(need.label)
  local short = need.amount - usage.free(need, plan.order, plan.is_exempt, true)
  local held = 0
  for _, lease in ipairs(kind.book and plan.held or NONE) do
    held = held + (lease.needs[need.label] and kind.takes(lease.needs[need.label]) or 0)
  end
  if short <= 0 and need.amount <= need.whole - held then return nil end
  local used, declared = kind.used(need.label, need.value, true), spec.declared[kind.setting]
  local spare, holder = need.whole - used - need.amount, nil
  for _, hold in ipairs(usage.binding(usage.hold(need.id), plan.order, plan.is_exempt)) do
    if spare >= 0 then spare, holder = spare - hold.amount, hold.line end
  end
  local obstacle = {
    cause = kind.name, label = need.label, amount = need.amount, short = short, total = need.whole, used = used,
    kind = kind.name, value = need.value,
    declared = declared and kind.whole(declared), set_on = spec.set_on[kind.setting],
    line = short > 0 and holder or nil,
  }
  if kind.explain then kind.explain(obstacle, need, held) end
  return obstacle
end

-- Every LimitObstacle of a plan of survey.lua.
function obstacles.all(plan)
  local found = {}
  for _, label in ipairs(plans.sorted(plan.totals)) do
    if not labels.spec(label) then
      found[#found + 1] = { cause = 'undeclared', label = label, amount = plan.totals[label] }
    end
  end
  for _, is_spent in ipairs({ false, true }) do
    for _, need in ipairs(plan.needs) do
      if (need.kind.period ~= nil) == is_spent then found[#found + 1] = measured(need, plan) end
    end
  end
  for _, gate in ipairs(plan.gates) do
    if gate.kind.explain_stop then gate.kind.explain_stop(gate.label, gate.value, plan, found) end
  end
  return found
end

-- Returns a LabelState. `declared` stands in if no worker declares the label.
function obstacles.state_of(label, declared)
  local spec, count = labels.work_out(label, declared or { limits = {} }), usage.get('cap:' .. label)
  local state = {
    is_declared = labels.spec(label) ~= nil, host = spec.host, size = spec.size,
    declared = spec.declared, set_on = spec.set_on,
    limits = {}, measures = {}, waiting = lines.waiting(label), running = count.leases, used = count.used,
  }
  for _, kind in ipairs(limits.kinds) do
    local value = spec[kind.setting]
    state.limits[kind.setting] = value
    state.measures[kind.name] = value and kind.whole and {
      whole = kind.whole(value), used = kind.used(label, value, true), hold = usage.hold(kind.name .. ':' .. label),
    }
  end
  return state
end
