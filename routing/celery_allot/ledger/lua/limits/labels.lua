-- What each label means: what live workers declare, what is set live, and so what is in force.

local get, put, drop = store.table('labels', { is_counted = true })

function labels.family(label)
  local colon = string.find(label, ':', 1, true)
  return colon and string.sub(label, 1, colon) .. '*' or label
end

-- Returns the limits in force, by setting, or nil when no worker declares the label. A key's own live value
-- comes first, then what it declares for itself, then its family's live value. The other fields are `host`,
-- `size` and `fence`; `declared`; and `set_on`, the label or family for which each live value in force is set.
function labels.work_out(label, declared)
  local family = labels.family(label)
  local own, shared = get(label) or NONE, get(family) or NONE
  declared = own.spec or shared.spec or declared
  if not declared then return nil end
  local spec = { host = declared.host, fence = declared.fence, size = declared.size }
  spec.declared, spec.set_on = declared.limits or NONE, {}
  for _, kind in ipairs(limits.kinds) do
    local setting = kind.setting
    local value, live = spec.declared[setting], (own.live or NONE)[setting]
    local set_on = live and label
    if not live and not (value and own.spec and not (declared.inherits or NONE)[setting]) then
      live = (shared.live or NONE)[setting]
      set_on = live and family
    end
    if value or not kind.needs_declaring then spec[setting], spec.set_on[setting] = live or value, set_on end
  end
  limits.tell('amend', spec)
  return spec
end

labels.spec = memos.of(labels.work_out)

function labels.live(label, setting)
  return ((get(label) or NONE).live or NONE)[setting]
end

-- A request is refused only above the limit that its sender knows, the one that workers declare and
-- the one in force, so lowering a limit breaks no sender. `over` is by the limits' ids.
function labels.refusal(over)
  for id, entry in pairs(over or NONE) do
    local kind, label = limits.split(id)
    local spec = labels.spec(label) or labels.work_out(label, { limits = {} })
    local most, setting = entry.cap, kind.setting
    for _, value in pairs({ spec[setting], spec.declared[setting], labels.live(label, setting) }) do
      most = math.max(most, kind.whole(value))
    end
    if entry.amount > most then return { why = kind.name, label = label, cap = most } end
  end
end

local function update(label, field, value)
  local record = get(label) or {}
  record[field] = value
  if next(record) then put(label, record) else drop(label) end
  memos.clear()
  wakes.recall()
  inbox.close()
end

-- With no value, the limit returns to what the workers declare.
function labels.set_live(kind, label, value)
  if records.are_equal(labels.live(label, kind.setting), value) then return end
  local live = records.with((get(label) or NONE).live, kind.setting, value)
  update(label, 'live', next(live) and live or nil)
  if kind.on_change then kind.on_change(label) end
  if not kind.whole then return end
  wakes.unhold(usage.hold(kind.name .. ':' .. label))
  if string.sub(label, -2) == ':*' then wakes.everything() else wakes.limit(kind.name, label) end
  wakes.holders()
end

local function stricter(a, b)
  if not a then return b end
  local merged, inherits = {}, {}
  for _, kind in ipairs(limits.kinds) do
    local setting = kind.setting
    local one, other = (a.limits or NONE)[setting], (b.limits or NONE)[setting]
    merged[setting] = one and other and kind.stricter(one, other) or one or other
    inherits[setting] = (a.inherits or NONE)[setting] and (b.inherits or NONE)[setting]
  end
  return {
    host = a.host or b.host, fence = a.fence or b.fence, size = a.size or b.size,
    limits = next(merged) and merged or nil, inherits = next(inherits) and inherits or nil,
  }
end

-- A key that a worker does not name has all its limits from the family.
local function as_key(family)
  if not family then return nil end
  local inherits = {}
  for _, kind in ipairs(limits.kinds) do inherits[kind.setting] = true end
  return records.with(family, 'inherits', inherits)
end

-- For a process that holds leases without a worker. Its word counts where no live worker has one.
-- Returns whether a label was unknown.
function labels.offer(specs)
  local was_unknown = false
  for label, spec in pairs(specs) do
    local record = get(label) or NONE
    local family = get(labels.family(label)) or NONE
    local is_of_workers = (meta.workers or 0) > 0
      and (record.spec and not record.is_offered or family.spec and not family.is_offered)
    if not (is_of_workers or record.is_offered and records.are_equal(spec, record.spec)) then
      was_unknown = was_unknown or not record.spec
      update(label, 'spec', spec)
      update(label, 'is_offered', true)
      call('SADD', prefix .. 'declared', label)
      limits.tell('declare', label, spec.limits or NONE)
      wakes.everything()
    end
  end
  return was_unknown
end

-- Takes the strictest of what live workers declare. With no worker left, the last word stands.
function labels.redeclare(declarations)
  memos.clear()
  if #declarations == 0 then return end
  local merged, changed = {}, false
  for _, declared in ipairs(declarations) do
    for label in pairs(declared) do merged[label] = false end
  end
  for label in pairs(merged) do
    for _, declared in ipairs(declarations) do
      local spec = declared[label] or as_key(declared[labels.family(label)])
      if spec then merged[label] = stricter(merged[label], spec) end
    end
  end
  for _, label in ipairs(call('SMEMBERS', prefix .. 'declared')) do
    local record = get(label) or NONE
    if record.is_offered and (merged[label] or declarations[1][labels.family(label)]) then
      update(label, 'is_offered', nil)
    end
    merged[label] = merged[label] or record.is_offered and record.spec or false
  end
  limits.tell('undeclare')
  for label, spec in pairs(merged) do
    if spec then limits.tell('declare', label, spec.limits or NONE) end
    if not records.are_equal(spec or nil, (get(label) or NONE).spec) then
      update(label, 'spec', spec or nil)
      call(spec and 'SADD' or 'SREM', prefix .. 'declared', label)
      wakes.limit('undeclared', label)
      for _, kind in ipairs(limits.kinds) do
        if kind.whole then wakes.limit(kind.name, label) end
      end
      changed = true
    end
  end
  if changed then wakes.everything() end
end
