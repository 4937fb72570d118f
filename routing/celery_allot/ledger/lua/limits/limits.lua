-- The registry of the kinds of limit. Each has a file in this folder, and no other folder names one.
-- A limit is one kind on one label, and its id is <kind>:<label>. Its `value` is what is set for it.
--
-- Every kind has
--   name, setting       its word in ids and reasons; its key among a label's settings
--   stricter(a, b)      of two values that workers declare
--   needs_declaring     a live value counts only where one is declared
--
-- A kind that is measured out to calls also has these. The scheduler adds wait sets and hold-backs.
--   whole(value)        how much there is
--   takes(amount)       how much a call takes that asks for `amount` of the label; with a period, a batch
--   used(label, value, is_exact)   how much is gone. Unless `is_exact`, it may count what `on_short` frees
--   on_short(label)     a line has found too little. Returns whether that has freed some
--   explain(obstacle, need, held)  adds to a LimitObstacle. The request's own sender holds `held`
-- and, if a lease holds it,
--   book(label, amount, order)     for each label, with or without a value; below 0 to give it back
-- or else, if each start spends it, even that of a borrower,
--   period(value)       how long it takes to come back
--   take, begin, give_back(label, amount, tokens)   at the grant; at the start, perhaps twice; with no start.
--                       `begin` may also get the time of each, earliest first
--   add_past(label, past)   for starts that were never taken: a list of { at, token, amount }, earliest first
--   listed(lease, label), reduce(lease, label, by)  what is still counted of that, and to lessen it
--
-- A kind may instead stop calls, or refuse them:
--   stops(label, value, line, is_borrowed)   the label under which the line is to wait, if it must
--   explain_stop(label, value, plan, found)  adds to a list of LimitObstacles
--   refuses(label, value)                    a Refusal, for a new call
--   is_per_call         it has to see each call, so none is appended or pulled unseen
--
-- And any kind may have
--   on_timer(label), on_change(label)
--   derived             what the names of its keys start with, if a repair is to delete them
--   rebuild(label)      mends its key <kind>:<label> in a repair
--   audit(label, value) what is damaged
--   a function for any event of `limits.tell` and `limits.ask`

local kinds, by_name, listeners = {}, {}, {}

limits.kinds, limits.by_name = kinds, by_name

function limits.register(kind)
  kinds[#kinds + 1], by_name[kind.name] = kind, kind
  if kind.on_timer then timers.on(kind.name, kind.on_timer) end
  for event, listener in pairs(kind) do
    listeners[event] = listeners[event] or {}
    table.insert(listeners[event], listener)
  end
end

-- Returns the kind and the label of an id.
function limits.split(id)
  local name, label = string.match(id, '^([%l_]+):(.*)')
  return by_name[name], label
end

-- The events, besides `book`:
--   declare(label, settings)   for each label that workers declare, after `undeclare()`
--   amend(spec)                the limits in force have been worked out
--   file(task), restore(task)  it begins to wait; it is found again after a loss or a repair
--   open(task), close(task, has_succeeded)   its lease begins, or ends
--   send(task)                 its holder has sent its first call, and may wait for that
--   forget(task, label)        it has ended for good; or it has released that label
--   lose(uid, line)            the head of a line has no record
function limits.tell(event, ...)
  local found = listeners[event] or NONE
  for i = 1, #found do found[i](...) end
end

-- Returns the first answer to
--   succeeds(task, before)     the attempt whose place a new submission takes
--   bars_swap(task, other)     whether a call may not take the place of one that it is merged with
--   audit_task(task), audit_line(line)
function limits.ask(event, ...)
  for _, listener in ipairs(listeners[event] or NONE) do
    local answer = listener(...)
    if answer then return answer end
  end
end
