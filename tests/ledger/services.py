"""The oracle's rules for rates, budgets, pauses and ordered labels."""

import math
from collections import Counter

from celery_allot.model.labels import family
from tests.ledger.books import unpack, with_followers
from tests.ledger.rig import LABELS


def spec(label):
    return LABELS[family(label)].limits


def starts_of(bundles):
    """What they take of each window."""
    taken = Counter()
    for bundle in bundles:
        for label, amount in dict(bundle["needs"]).items():
            taken[f"rate:{label}"] += "rate" in spec(label)
            taken[f"budget:{label}"] += amount * ("budget" in spec(label))
    return +taken


def limit(books, window):
    kind, _, label = window.partition(":")
    return books.live(label, kind) or spec(label)[kind]


def counted(books, window):
    """The starts of the last period. Until the due timers have run, all that are listed."""
    is_late = books.meta.get("due", math.inf) <= books.now
    since = 0 if is_late else books.now - limit(books, window)[1]
    return [entry for entry, at in books.keys.get(window, {}).items() if at > since]


def used(books, window):
    return total(counted(books, window))


def total(entries):
    return sum(int(entry.partition(":")[2] or 1) for entry in entries)


def prepaid(books, shape):
    """What the reservation that a request draws on has paid, and the windows still list."""
    within, paid = shape.get("within", {}), Counter()
    reservation = {} if "token" in within else books.tasks.get(within.get("sub"), {})
    for bundle in (books.tasks[uid] for uid in reservation.get("members", ())):
        for window in () if "unstarted" in reservation else starts_of([bundle]):
            for token, _, amount in (x.partition(":") for x in counted(books, window)):
                paid[window] += int(amount or 1) * (token == str(bundle["token"]))
    return paid


def binding(order, passed=()):
    """Finds those of a hold-back and its followers that bind a line, which passes some lines."""
    return lambda hold: [
        x for x in with_followers(hold) if x["order"] < order and x["line"] not in passed
    ]


def is_short(books, shape, binds):
    for window, amount in (starts_of(shape["bundles"]) - prepaid(books, shape)).items():
        hold = books.usage.get(window, {}).get("hold")
        kept = sum(each["amount"] for each in binds(hold))
        if used(books, window) + kept + amount > limit(books, window)[0]:
            return True
    return False


def is_paused(books, labels):
    return any(books.live(x, "pause") or books.live(family(x), "pause") for x in labels)


def ahead(books, labels, seq):
    """The requests that were sent earlier with one of these labels that is ordered."""
    ordered = {label for label in labels if "ordered" in spec(label)}
    return [
        uid
        for uid, task in books.tasks.items()
        if task.get("seq", seq) < seq and ordered & _stands_in(task)
    ]


def _stands_in(task):
    """A task that has yet to start has every place that it was sent with, unless it is merged."""
    if "name" in task and "into" not in task and task["state"] in ("waiting", "delayed", "after"):
        return set(unpack(task["shape"])["bundles"][0]["needs"])
    return set(task.get("ordered", ()))


def stop(books, line, own, binds):
    """Whether these limits keep the line's head waiting. `own` is what it does not borrow."""
    bundles = line["shape"]["bundles"]
    named = {label for bundle in bundles for label in bundle["needs"]}
    return (
        is_paused(books, named)
        or is_short(books, line["shape"], binds)
        or bool(ahead(books, own, line["seq"]))
    )


def check_grant(books, lease):
    request = books.tasks.get(lease.get("gang") or lease.get("reservation") or lease["uid"])
    assert not is_paused(books, lease["needs"]), "granted during a pause"
    own = set(lease["needs"]) - set(lease.get("borrowed", ()))
    assert not (request and ahead(books, own, request["seq"])), "granted out of order"


def check_windows(before, books, lease):
    """Over a lowered limit, a borrower may still take over what its reservation has paid."""
    is_lent = "reservation" in books.tasks.get(lease.get("lender"), {})
    for window in starts_of([lease]):
        most = max(limit(books, window)[0], used(before, window) * is_lent)
        assert used(books, window) <= most, f"over the {window}"


def check_books(books):
    for window, entries in books.keys.items():
        if window.startswith(("rate:", "budget:")):
            listed = total(filter(None, entries))
            assert -entries[""] == listed, "a budget's sum is not that of its entries"
    places = {
        (label, uid, task["seq"])
        for uid, task in books.tasks.items()
        for label in task.get("ordered", ())
    }
    listed = books.under("sequence:").items()
    assert {(label, *entry) for label, uids in listed for entry in uids.items()} == places
    pauses = {x: books.live(x, "pause") or {} for x in books.records("labels")}
    assert books.timers("pause") == {label for label in pauses if "ends" in pauses[label]}
    for lease in books.leases.values():
        kept = set(lease.get("released", ())) & set(lease["needs"])
        lent = set(lease.get("pool", {}).get("used", ()))
        assert "lender" in lease or kept <= lent, "a released label is kept"
