"""The oracle's rules for preemption: nothing is stopped in vain, and the room goes to its line."""

from copy import copy

from tests.ledger.books import unpack
from tests.ledger.oracle import Oracle


def check(rig, before, books):
    """Returns what it has seen."""
    seen = set()
    noticed = {uid: x["notice"] for uid, x in books.leases.items() if "line" in x.get("notice", ())}
    listed = {uid: id for id, x in books.lines.items() for uid in x.get("victims", ())}
    assert {uid: x["line"] for uid, x in noticed.items()} == listed, "a notice is for no line"
    preemptible = {uid for uid, x in books.leases.items() if x.get("is_preemptible")}
    assert listed.keys() <= preemptible, "what is not preemptible is preempted"
    assert {x for host in books.hosts.values() for x in host.get("preemptible", ())} == preemptible
    assert books.meta.get("preemptible", 0) == len(preemptible)
    for id, line in books.lines.items():
        if not line.get("victims") or books.meta.get("behind"):
            continue
        assert id in books.timers("preempt"), "a notice would not be withdrawn"
        is_new = line["victims"].keys() - dict(before.lines.get(id, {}).get("victims", ()))
        # The script may have gone on to change what the line had found.
        if is_new and _is_only_news(before, books, id):
            _check_victims(rig, books, line)
            seen.add("preemption")
        _check_room(rig, before, books, line)
    return seen


def _is_only_news(before, books, id):
    def holds(of):
        return {x: line.get("hold", {}).get("hosts") for x, line in of.lines.items() if x != id}

    is_same = {x: y for x, y in holds(before).items() if y} == {
        x: y for x, y in holds(books).items() if y
    }
    return is_same and books.leases.keys() <= before.leases.keys()


def _could_run(rig, books, line, without):
    """Its head, once these leases have ended, and the victims of older lines that hold back."""
    older = (x for x in books.lines.values() if x["order"] < line["order"] and "hold" in x)
    without = {*without, *(uid for each in older for uid in each.get("victims", ()))}
    freed, head = copy(books), books.tasks[line["head"]]
    freed.leases = {uid: x for uid, x in books.leases.items() if uid not in without}
    running = books.in_state("running").keys()
    return Oracle(rig, freed).could_run(line | {"shape": unpack(head["shape"])}, running)


def _check_victims(rig, books, line):
    victims = line["victims"].keys()
    assert _could_run(rig, books, line, victims), "tasks are stopped in vain"
    others = any(x.get("victims") for x in books.lines.values() if x is not line)
    if len(books.keys[f"line:{line['id']}"]) > 1 or "alternatives" in line["shape"] or others:
        return
    for uid in victims:
        gang = books.tasks.get(books.leases[uid].get("gang"), {"members": [uid]})
        rest = victims - set(gang["members"])
        assert "regrouping" in gang or not _could_run(rig, books, line, rest), "a victim too many"


def _check_room(rig, before, books, line):
    taken = {
        uid
        for uid, x in books.leases.items()
        if x.get("is_preemptible") and x["token"] != before.leases.get(uid, {}).get("token")
        if "parent" not in unpack(x["shape"])
    }
    was = before.lines.get(line["id"], {})
    if taken and was.get("victims") and was["head"] == line["head"]:
        is_kept = _could_run(rig, books, line, line["victims"])
        is_lost = not is_kept and _could_run(rig, books, line, {*line["victims"], *taken})
        assert not is_lost, "the room has gone to a preemptible task"
