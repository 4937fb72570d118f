"""The oracle's rules for room that is held back, by the leases' own time limits."""

import math
from collections import Counter

from celery_allot.ledger.transitions import SECOND
from tests.ledger.books import unpack

_MARGIN = SECOND // 10


def _limit(offer, request):
    return request.get("time_limit") or offer.time_limit or math.inf


def outlives(books, offer, bundle):
    """Whether a worker has the wall time for a task."""
    limit, ends = _limit(offer, bundle), books.workers[offer.id].get("ends", math.inf)
    return limit == math.inf or books.now + limit + SECOND <= ends


def ends_in_time(oracle, host, shape, hold):
    """Whether a request may use the room of this host's hold-back."""
    bundle, ends = shape["bundles"][0], oracle.books.lines[hold["line"]]["hold"].get("ends", 0)
    limit = max(_limit(offer, bundle) for offer in oracle.offers if offer.host == host)
    can_be_killed = shape["kind"] == "task" and "thread_slots" not in bundle["needs"]
    return can_be_killed and oracle.books.now + limit + _MARGIN <= ends


def check_promise(oracle, hold):
    """The start that a hold-back counts on is no later than its holders' limits allow."""
    layouts = filter(None, (hold.get("fresh", hold["hosts"]), hold.get("kept")))
    allowed = min((max(_room_at(oracle, x) for x in hosts) for hosts in layouts), default=math.inf)
    assert hold.get("ends", math.inf) <= allowed, "a start is later than limits allow"


def check_grant(oracle, before, lease):
    """A later task that takes room which is held back ends in time. Returns what it has seen."""
    hold, was = (x.hosts.get(lease["host"], {}).get("hold") for x in (oracle.books, before))
    shape = unpack(lease["shape"]) if "shape" in lease else {"parent": None}
    line = before.lines.get(hold["line"]) if hold and was and hold["line"] == was["line"] else None
    if not line or shape.keys() & {"parent", "within", "priority"} or "gang" in lease:
        return set()
    if "tenure" in lease and "affinity" in line["shape"] and "victims" not in line:
        return set()
    now = oracle.books.lines[line["id"]]
    is_same = now["hold"]["since"] == line["hold"]["since"]
    # With a key, a place in time says nothing of the order.
    has_key = "keys" in line or any(
        ":" in x for x in (*lease["needs"], *shape["bundles"][0]["needs"])
    )
    if not is_same or has_key or lease["seq"] < hold["order"]:
        return set()
    needs, used = dict(hold["needs"]), oracle.used[lease["host"]]
    labels = needs.keys() & lease["needs"].keys()
    if all(used[x] + needs[x] <= oracle.quota(lease["host"], x)[0] for x in labels):
        return set()
    if any(
        x["granted"] == lease["granted"] and _may_pass(x, hold) for x in _on(oracle, lease["host"])
    ):
        return set()
    ends = line["hold"].get("ends", now["hold"].get("ends", 0))
    if _deadline(oracle, lease) <= ends:
        return {"backfill"}
    # It may have had spare room, which a shorter task then drew on in the same script.
    same = (x for x in _on(oracle, lease["host"]) if x["token"] > lease["token"])
    later = sum((Counter(x["needs"]) for x in same), Counter())
    has_room = (used[x] - later[x] + needs[x] <= oracle.quota(lease["host"], x)[0] for x in labels)
    assert all(has_room), "a later task outlasts a hold-back"
    return set()


def _may_pass(lease, hold):
    if "shape" not in lease or "gang" in lease or lease["seq"] < hold["order"]:
        return True
    return bool(unpack(lease["shape"]).keys() & {"parent", "within"})


def _on(oracle, host):
    return [lease for lease in oracle.books.leases.values() if lease["host"] == host]


def _deadline(oracle, lease):
    if "reservation" in lease:
        return lease["granted"] + lease.get("lasts", math.inf)
    return lease["granted"] + _limit(oracle.rig.offers[lease["worker"]], lease)


def _room_at(oracle, host):
    needs = dict(oracle.books.hosts[host]["hold"]["needs"])
    leases = [lease for lease in _on(oracle, host) if lease["needs"]]
    for moment in sorted({0, *(_deadline(oracle, lease) for lease in leases)}):
        staying = [lease for lease in leases if _deadline(oracle, lease) > moment]
        if all(
            amount
            + sum(x["needs"].get(label, 0) for x in staying if label not in x.get("borrowed", ()))
            <= oracle.quota(host, label)[0]
            for label, amount in needs.items()
        ):
            return moment
    return math.inf
