"""A fixed way through the machine's rules, past all that random runs are slow to come across."""

from celery_allot.ledger.schema.requests import Within

SIGHTS = {
    *("ending", "held hosts", "held cap", "gang", "reservation", "lender", "devices", "recovery"),
    *("pull", "pull with use", "pull with spends", "flush", "journal"),
    *("varies", "grain", "preemption"),
    *("fault", "regrouping", "port", "again", "outboxes", "returned", "discard"),
    *("held budget", "budget", "order", "pause", "released"),
    *("backfill", "later option", "held lenders", "merged"),
    *("requires", "refiled task", "refiled member", "redefined"),
}
_HOST = {"slots": 4, "cpu": 4, "memory": 8, "gpu": ["0", "1"], "big": 1}


def steps(machine):
    """Yields after each rule."""
    yield machine.start([_HOST | {"host": "a1"}, _HOST | {"host": "a2", "code": "v2"}], True)
    for leg in (
        _slots,
        _preemptions,
        _gangs,
        _hold_backs,
        _choices,
        _services,
        _deploy,
        _endings,
        _loans,
        _crowd,
        _merges,
    ):
        yield from leg(machine)


def _send(machine, needs, count=1, options=None, **where):
    machine.send([(needs, where, options or {}, count)], None, 0)


def _send_pair(machine):
    machine.send_gang([{"cpu": 1}] * 2, "strict_spread", {}, None, 0, "whole")
    machine.rig.settle()


def _finish(machine):
    yield machine.end([(number, "success") for number in (0, 1, 0, 0, 0)], False)
    yield machine.stop_and_store(again=False)


def _one_by_one(machine):
    while machine.books.tasks:
        yield machine.end([(0, "success")], False)
        if machine.books.meta.get("idle"):
            yield machine.wait(0.05)


def _gangs(machine):
    yield _send_pair(machine)
    yield machine.arrive([0])
    yield machine.end([(1, "lost")], False)
    yield machine.arrive([0])
    yield machine.rig.settle()
    yield machine.arrive([0, 1, 0])
    yield machine.end([(1, "lost"), (0, "lost")], False)
    yield machine.stop_and_store(again=False)
    yield from _finish(machine)


def _choices(machine):
    rig = machine.rig
    rig.send({"cpu": 1}, on_host="a1", time_limit=9), rig.send({"cpu": 4}, on_host="a1")
    for limit in (1, 20, 1):
        yield rig.send({"cpu": 1}, on_host="a1", time_limit=limit)
        yield machine.end([(1, "success")], False) if limit == 1 else None
    for _ in range(3):
        yield machine.send_list([{"gpu": 2}, {"db": 2}])
    yield from _one_by_one(machine)
    within = Within(uid=rig.reserve([{"cpu": 4}]))
    for amount in (1, 4, 1):
        yield rig.send({"cpu": amount}, within=within)
    for _ in range(3):
        yield machine.end([(0, "success")], False)
    yield rig.ledger.unreserve(within.uid)


def _deploy(machine):
    yield _send(machine, {"memory": 60}, 2, {"handover": "first"})
    yield machine.submit_again(0, "first")
    yield machine.submit_again(0, "second")
    yield machine.refile([0, 1], {"gpu": 0.5}, "v2", strict=True, stale=False)
    yield machine.redefine_a_grant(0, {"db": 1}, "v1")
    yield machine.end([(0, "again")], False)
    yield from _finish(machine)
    yield machine.send_gang([{"memory": 60}] * 2, "pack", {}, None, 0, "whole")
    yield machine.refile([0, 1], {"memory": 1}, "v1", strict=False, stale=False)
    yield from _finish(machine)


def _endings(machine):
    yield _send(machine, {"db": 1}, 2, {"id": "shared"}, name="rare")
    yield machine.revoke(0, None, copies=True)
    yield machine.rig.settle()
    yield machine.discard(0)
    yield machine.join(_HOST | {"host": "a1", "tasks": ("job", "rare")})
    yield machine.rig.settle()
    yield machine.fall_sick_or_recover(2, "no fork")
    yield _send(machine, {"cpu": 1}, 4, on_host="a1")
    yield from _finish(machine)
    yield machine.fall_sick_or_recover(0, None)
    yield machine.fall_sick_or_recover(0, "a hang")
    yield _send_pair(machine)
    yield machine.arrive([1, 0, 1])
    yield machine.fall_sick_or_recover(0, None)
    yield from _finish(machine)


def _loans(machine):
    yield machine.reserve([{"cpu": 2}], "pack", None, 0, owned=False)
    yield machine.borrow(0, 1, "reservation")
    yield machine.restart("all")
    yield _send_pair(machine)
    yield machine.restart("some")
    yield machine.wait(2)
    yield machine.renew_or_close(0, close=True)
    yield from _finish(machine)


def _hold_backs(machine):
    """A big request is overtaken at a cap, then on its host, and then can never run."""
    yield _send(machine, {"api": 1}, on_host="a2")
    yield _send(machine, {"api": 4, "cpu": 4, "memory": 1}, on_host="a2")
    yield _send(machine, {"api": 1}, on_host="a2")
    yield machine.end([(-1, "success")], False)
    yield _send(machine, {"cpu": 1}, on_host="a2")
    yield machine.end([(0, "success")], False)
    yield machine.set_cap("memory", 0)
    yield machine.set_cap("memory", None)
    yield from _one_by_one(machine)
    yield machine.set_cap("tenant:x", 1)
    for size in (1, 2, 3, 1):
        yield _send(machine, {"tenant:x": 1, "memory": size})
    yield _send(machine, {"tenant:x": 1, "memory": 1})
    yield from _one_by_one(machine)
    yield _send(machine, {"cpu": 4}, 4)
    yield from _one_by_one(machine)


def _services(machine):
    for amount in (3, 9, 3):
        yield _send(machine, {"llm": amount})
    yield machine.amend(0, 2, lose_reply=True)
    yield machine.end([(0, "success")] * 2, False)
    yield machine.wait(6)
    yield _send(machine, {"hooks:a": 1, "db": 1}, options={"priority": 1})
    yield _send(machine, {"hooks:a": 1}, options={"delay": 3})
    yield _send(machine, {"hooks:a": 1})
    yield machine.amend(0, None, lose_reply=False)
    yield machine.end([(0, "success")] * 2, False)
    yield machine.wait(3)
    yield machine.retry(0, {"hooks:a": 1}, False, {})
    yield machine.pause("tenant:*", 1)
    yield _send(machine, {"tenant:z": 1}, 4)
    yield machine.wait(2)
    yield from _one_by_one(machine)


def _slots(machine):
    """Two lines for one cap, then keys, a rate, and amounts that vary."""
    for needs in ({"api": 4}, {"api": 4, "memory": 1}, {"api": 4}):
        yield _send(machine, needs, 2)
    for needs in ({"tenant:x": 1, "db": 2}, {"tenant:y": 1, "db": 2}, {"geo": 1, "big": 1}):
        yield _send(machine, needs, 6 if "geo" in needs else 4, on_host="a2")
    for amount in (7, 1.5, 7, 1):
        yield machine.send_list([{"memory": amount}, {"memory": amount, "gpu": 9}], varies=True)
        yield machine.send_list([{"memory": amount}], varies=True)
    while machine.books.tasks:
        yield machine.end([(0, "success")] * 4, False)
        yield None if any(worker.held for worker in machine.rig.workers) else machine.wait(1)


def _preemptions(machine):
    yield _send(machine, {"cpu": 1}, 4, {"preemptible": True}, on_host="a1")
    yield _send(machine, {"cpu": 2}, on_host="a1")
    for _ in range(2):
        yield machine.end([(-1, "moved")], False)
    yield from _one_by_one(machine)


def _merges(machine):
    for seed in range(3):
        yield machine.merge(seed)


def _crowd(machine):
    yield _send(machine, {"db": 1}, 3)
    yield _send(machine, {"cpu": 3}, 3)
    yield _send(machine, {"cpu": 1}, 3)
    for seed in range(2):
        yield machine.contend(seed)
        yield machine.gather(seed)
    yield machine.burst(1)
