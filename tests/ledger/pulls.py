"""The oracle's rules for a slot that goes on to the next call without the scheduler."""

from copy import copy

from celery_allot.ledger.transitions import SECOND
from tests.ledger.oracle import Oracle
from tests.ledger.rig import SMALL_STEPS
from tests.support.simulator import line_of

QUANTUM, MOST_CALLS = SECOND // 20, 32
_STORED = ("success", "failure", "ignored")
_INHERITED = ("shape", "host", "worker", "needs", "devices", "fence", "lasts", "spends", "use")
_OBLIGING = ("successors", "children", "reservations", "party", "stop", "released", "rises")


def check(rig, before, books, releases):
    """Returns what it has seen."""
    new = sorted(books.leases.keys() - before.leases.keys())
    pulled = [uid for uid in new if books.slot(uid)[1] > 1]
    ended = {before.slot(uid): uid for uid in releases}
    seen = {"pull", "several pulls"} if len(pulled) > 1 else {"pull"} if pulled else set()
    for uid in pulled:
        lease, (first, calls) = books.leases[uid], books.slot(uid)
        old = before.leases[ended.pop((first, calls - 1))]
        assert releases[old["uid"]].outcome in _STORED and old["uid"] not in books.tasks
        assert books.has_ended(old["uid"]), "a call has no tombstone"
        assert all(lease.get(x) == old.get(x) for x in _INHERITED), "a slot has changed"
        assert not any(map(old.get, _OBLIGING)), "a slot goes on from a call that owes more"
        assert lease["id"] not in before.timers("revoke"), "a revoked call is pulled"
        if uid not in before.tasks:
            assert lease["state"] == "granted" and not before.lines, "an idle slot passes a line"
            seen.add("resumed")
            continue
        assert lease["state"] == "running" and lease["deliveries"] == 1
        places = before.keys[f"line:{line_of(lease)}"]
        assert all(x in pulled for x in places if places[x] < places[uid]), "pulled out of turn"
        for rival in _passed(rig, before, books, old, lease):
            _check_quantum(rig, before, books, lease, rival)
            seen.add("quantum")
        seen |= {f"pull with {x}" for x in ("spends", "use", "devices") if x in lease}
    return seen


def _passed(rig, before, books, old, lease):
    """The lines that could have had the slot, and are older, or share with it by use."""
    own, freed = before.lines[line_of(lease)], copy(before)
    freed.leases = {uid: x for uid, x in before.leases.items() if x is not old}
    oracle, order = Oracle(rig, freed), own["shape"].get("priority", 0) * 2**47 + lease["seq"]
    for id, line in before.lines.items():
        is_unmoved = books.lines.get(id, {}).get("head") == line["head"]
        is_rival = line is not own and ("keys" in own or line["order"] < order)
        if is_unmoved and is_rival and oracle.could_run(line, ()):
            yield line


def _check_quantum(rig, before, books, lease, rival):
    first, calls = books.slot(lease["uid"])
    own = before.lines[line_of(lease)]
    backlog_a_call, few_keys = (2, 2) if SMALL_STEPS[0] in rig.client.edits else (16, 8)
    quanta = 2 if "keys" in own else 1
    if sum("keys" in line for line in before.lines.values()) > few_keys:
        backlog_a_call /= quanta
    most = min(len(before.in_state("waiting")) / backlog_a_call, quanta * MOST_CALLS)
    complaint = f"a slot passes {rival['head']}"
    assert rival["shape"].get("priority", 0) >= own["shape"].get("priority", 0), complaint
    is_within = books.now - first <= quanta * QUANTUM and calls - 1 < most
    assert is_within, f"{complaint} beyond its quantum"
