-- Calls whose amounts vary share a line, and name it in `line`. Its shape has the least that any of them has asked
-- for. A head that does not fit where that would is set apart, in a finer line, of amounts like its own.
--
-- Where one head after another is set apart, the line is being sifted for a call that is small enough. Its calls are
-- then moved a page at a time, and new ones go straight to the lines that those went to, which are `is_sifted`.

-- How many leading bits the amounts of a line have in common, each time that a call is set apart.
local GRAINS = { 2, 6, 9, 53 }
local SINGLY, PAGE = 2, 32

local last_line, in_a_row
on_each_call(function() last_line = nil end)

local function bundles_of(shape)
  return { shape.bundles[1], unpack(shape.alternatives or NONE) }
end

local function asked_by(task)
  return bundles_of(store.constant(task.shape, true))
end

-- Calls share a batch only if they share a line, and each line with a list of requests costs each release a look.
local function need_few_lines(bundles)
  return bundles[1].batch or bundles[2]
end

-- The coarsest is skipped where that saves moves, and adds few lines: each key would have its own.
local function first_grain(bundles)
  for _, label in ipairs(bundles[1].labels) do
    if labels.family(label) ~= label then return 1 end
  end
  return need_few_lines(bundles) and 1 or 2
end

-- Returns its id and its grain.
local function finer_line(task)
  local bundles, classes = asked_by(task), { task.line }
  local grain = task.grain and task.grain + 1 or first_grain(bundles)
  for _, bundle in ipairs(bundles) do
    for _, label in ipairs(bundle.labels) do
      local fraction, exponent = math.frexp(bundle.needs[label])
      classes[#classes + 1] = store.digits(exponent) .. ' ' .. store.digits(fraction * 2 ^ GRAINS[grain])
    end
  end
  return store.digest(table.concat(classes, ' ')), grain
end

-- For a call that is about to be put in line.
function varying.choose_line(task)
  if task.grain then return end
  local id, grain = finer_line(task)
  if (lines.get(id) or NONE).is_sifted then task.line, task.grain = id, grain end
end

function varying.lower_amounts(line, task)
  local least, asked = nil, asked_by(task)
  for i, bundle in ipairs(bundles_of(line.shape)) do
    for label, amount in pairs(bundle.needs) do
      if asked[i].needs[label] < amount then
        least = least or unpack_one(pack(line.shape))
        bundles_of(least)[i].needs[label] = asked[i].needs[label]
      end
    end
  end
  if not least then return end
  if line.hold then holds.drop(line) end
  wait_sets.leave(line)
  line.shape = least
  lines.save(line)
  wakes.line(line)
end

local function move(task, line)
  task.line, task.grain = finer_line(task)
  local own = waiting.move(task, line)
  -- The calls behind it are about to pass it.
  own.is_overtaken = own.is_overtaken or own.head == task.uid or nil
  lines.save(own)
  return own
end

local function has_no_less(needs, others)
  for label, amount in pairs(needs) do
    if amount < others[label] then return false end
  end
  return true
end

-- For a head that does not fit. Nor would a later call that asks for no less.
function varying.set_apart(head, line)
  local unfit = asked_by(head)
  in_a_row, last_line = last_line == line and in_a_row + 1 or 1, line
  local is_sifted = in_a_row > SINGLY and not need_few_lines(unfit)
  local behind = is_sifted and call('ZRANGE', lines.key(line.id), '1', store.digits(PAGE)) or NONE
  move(head, line)
  for _, uid in ipairs(behind) do
    local task = tasks.get(uid)
    if task and task.state == 'waiting' and has_no_less(asked_by(task)[1].needs, unfit[1].needs) then
      move(task, line).is_sifted = true
    end
  end
  search.count_looks(#behind)
end

-- Sets the head apart, and has the scheduler look at the next.
function varying.pass_head(line)
  local head = waiting.head(line)
  if head then varying.set_apart(head, line) end
  if lines.get(line.id) then wakes.line(line) end
end

local function could_use(plan, hold)
  for _, need in ipairs(plan.needs) do
    if need.amount > need.whole then return false end
  end
  for _, name in ipairs(hold.hosts[1] and hold.hosts or { hold.ready }) do
    local host = hosts.get(name)
    if plan.is_hostless or host and placement.suits(host, plan, -1, 'ever') then return true end
  end
end

-- For a line that holds back the least amounts. Returns whether its head was set apart, since that would never do.
function varying.review_hold(line)
  local head, option = tasks.get(line.head), line.hold.option or 1
  if not head or has_no_less(bundles_of(line.shape)[option].needs, asked_by(head)[option].needs) then return false end
  if could_use(alternatives.plans_of_call(head)[option], line.hold) then return false end
  varying.pass_head(line)
  return true
end
