-- The label that a line waits for, which each of its calls takes into the history. `why` gives the whole story.

local SHORTEST = SECOND / 10

local function on_hosts(own)
  local sorted = plans.sorted(own)
  hosts.reindex()
  for _, label in ipairs(sorted) do
    -- Keys have no index.
    local is_key = string.find(label, ':', 1, true)
    if label == SLOTS or not is_key and call('ZCOUNT', prefix .. 'free:' .. label, own[label], '+inf') == 0 then
      if label ~= SLOTS or call('ZCOUNT', prefix .. 'free:' .. SLOTS, '-inf', hosts.FULL - 1) == 0 then return label end
    end
  end
  for _, label in ipairs(sorted) do
    if string.find(label, ':', 1, true) then return label end
  end
  return sorted[1]
end

function causes.of(line, wait_set)
  local kind, rest = string.match(wait_set, '^([%l_]*):(.*)')
  if kind == 'exempt' then return causes.of(line, rest) end
  if limits.by_name[kind] or kind == 'undeclared' then return rest end
  if kind == 'batch' or kind == 'warm' then return nil end
  local plan = plans.of(line.shape)
  for _, need in ipairs((kind == 'either' or kind == 'preempting') and plan.needs or NONE) do
    if need.amount > usage.free(need, line.order, plan.is_exempt) then return need.label end
  end
  return plan.lenders and plans.sorted(plan.parts[1].borrowed)[1] or on_hosts(plan.parts[1].own)
end

local function length_of(stretch, ready)
  return (stretch.ended - math.max(stretch.since, ready)) * (stretch.share or 1)
end

-- For a line that enters a wait set. Of its earlier causes it keeps the one that has held its head up longest. One that
-- comes again and again, as a rate does, is one stretch, of which it has a `share`.
function causes.change(line, wait_set)
  local cause, earlier = causes.of(line, wait_set), line.earlier
  if cause == line.cause then return end
  local last = line.cause and { cause = line.cause, since = line.cause_since or now, ended = now }
  if last and now - last.since > SHORTEST then
    local ready = (tasks.get(line.head) or NONE).ready or 0
    if earlier and earlier.cause == last.cause and last.since - earlier.ended < now - last.since then
      local since = math.min(math.max(earlier.since, ready), earlier.ended)
      last.since, last.share = since, (length_of(earlier, since) + now - last.since) / (now - since)
      line.earlier = last
    elseif not earlier or length_of(last, ready) > length_of(earlier, ready) then
      line.earlier = last
    end
  end
  line.cause, line.cause_since = cause, now
end

-- For a call that has been in the line since `ready`.
function causes.of_call(line, ready)
  local earlier = ready and line.earlier
  return earlier and length_of(earlier, ready) > (now - ready) / 2 and earlier.cause or line.cause
end
