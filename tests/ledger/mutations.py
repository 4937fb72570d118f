"""What the machine must notice, and a fault that causes it: a module, and Lua to end it with."""


def replaced(module, function, body="", parameters="..."):
    """In the body, `was` is the function as it is shipped."""
    return module, f"local was = {function} {function} = function({parameters}) {body} end"


def _ignoring(worker="listed", request="bundle"):
    return replaced(
        "hosts/workers", "can_run", f"return was({worker}, {request})", "listed, bundle"
    )


def _spoiling(module, function, change):
    return replaced(module, function, f"{change} return was(it, ...)", "it, ...")


MUTATIONS = {
    "over the cap": replaced("limits/cap", "cap.used", "return 0"),
    "over the budget": replaced("limits/budget", "budget.used", "return 0"),
    "granted out of order": replaced("limits/order", "order.stops"),
    "granted during a pause": replaced("limits/pause", "kind.stops"),
    "waits, but could run": replaced("limits/usage", "usage.wake"),
    "usage is not the sum": _spoiling(
        "limits/usage", "usage.save", "(...).leases = (...).leases and 1"
    ),
    "a worker that takes nothing": _ignoring(worker="records.with(listed, 'fault', nil)"),
    "a worker that cannot run it": _ignoring(request="records.with(bundle, 'requires', nil)"),
    "starts too soon": replaced(
        "scheduler/gangs",
        "gangs.is_gathering",
        "return was(gang) and (gang.absent > 1 or not args.token)",
        "gang",
    ),
    "no member started": replaced(
        "scheduler/gangs", "gangs.regroups", "return how ~= 'lost' and was(it, how)", "it, how"
    ),
    "granted again": replaced(
        "scheduler/gangs",
        "gangs.regroups",
        "return was(it, how) or how == 'lost' and not tasks.get(it.gang).cause and 'unstarted'",
        "it, how",
    ),
    "went to a stranger": replaced(
        "scheduler/outbox",
        "outbox.take",
        "local knows = workers.knows workers.knows = function() return true end "
        "local more = was(...) workers.knows = knows return more",
    ),
    "lost its place": _spoiling(
        "scheduler/waiting", "waiting.redefine", "it.seq = tasks.next_seq()"
    ),
    "a retry has lost": replaced("scheduler/submissions", "take_place"),
    "keeps its place": _spoiling(
        "scheduler/states", "states.requeue", "if it.rejected then it.seq = 0 end"
    ),
    "can never run": replaced("store/wakes", "wakes.holders"),
    "holds back a cap": (
        "scheduler/holds",
        "function holds.drop_limits() end local was = holds.take_hosts function holds.take_hosts"
        "(line, ...) if not (line.hold or NONE).ready then was(line, ...) end end",
    ),
    "outlasts a hold-back": replaced(
        "hosts/backfill", "backfill.admits", "return plan.parts[1].bundle.time_limit", "_, plan"
    ),
    "later than limits allow": replaced(
        "hosts/backfill", "room_at", "local at = was(...) return at > 0 and at + 1 or at"
    ),
    "a slot passes": replaced("scheduler/slots", "slots.oldest_rival", "return math.huge"),
    "a victim too many": replaced(
        "scheduler/victims", "needed_of", "return was(a, b, function() end)", "a, b"
    ),
    "stopped in vain": replaced(
        "scheduler/victims",
        "victims.needed",
        "local uid, lease = next(was(...)) return { [uid or 1] = lease }",
    ),
    "the room has gone": replaced(
        "scheduler/holds",
        "holds.take_for_victims",
        "was(line, trial) for host in pairs(trial.parts) do"
        " local needs = (host.hold or NONE).needs or NONE"
        " for label in pairs(needs) do needs[label] = 0 end end",
        "line, trial",
    ),
    "a level rises for no lease": replaced("scheduler/shares", "shares.finish", "(...).use = nil"),
    "unknown field in Line": _spoiling("store/lines", "lines.save", "it.extra = 1"),
    "unknown field in Synced": _spoiling("store/store", "store.commit", "it.extra = args.acked"),
    "wrong type": _spoiling("hosts/hosts", "hosts.save", "it.turn = 0.5"),
    "remembered record": _spoiling("scheduler/slots", "slots.claim", "hosts.get(it.host).rev = 7"),
}
