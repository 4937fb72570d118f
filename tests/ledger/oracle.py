"""Judges grants and waits by brute force, from the limits that the test itself has set.

Of the ledger it takes only the leases, the waiting requests, the hold-backs and who is alive.
"""

import itertools
import math
from collections import Counter, defaultdict
from copy import copy
from fnmatch import fnmatchcase

from celery_allot.model.amounts import UNIT
from celery_allot.model.labels import family
from tests.ledger import backfill, services
from tests.ledger.books import unpack, with_followers
from tests.ledger.rig import LABELS


def _amount(quota):
    return len(quota) * UNIT if isinstance(quota, list) else quota


def _is_host_bound(label):
    return LABELS[family(label)].host


def _has_slot(bundle):
    return "name" in bundle and "thread_slots" not in bundle["needs"]


def _is_held(shape, lenders):
    """Inside a reservation, a list skips the requests with a quota or a cap that it lacks."""
    if "within" not in shape or "token" in shape["within"]:
        return True
    lent = {label for lender in lenders for label in lender["needs"]}
    others = shape["bundles"][0]["needs"].keys() - lent - {"thread_slots"}
    return not any(_is_host_bound(x) or "total" in LABELS[family(x)].limits for x in others)


def _option(shape, number):
    """The shape of one of a list of requests, from 1."""
    if "alternatives" not in shape:
        return shape
    rest = {field: value for field, value in shape.items() if field != "alternatives"}
    return rest | {"bundles": [[*shape["bundles"], *shape["alternatives"]][number - 1]]}


class Oracle:
    def __init__(self, rig, books):
        self.rig, self.books = rig, books
        alive = [id for id in sorted(books.workers) if not books.workers[id].get("dead")]
        self.offers = [rig.offers[id] for id in alive]
        willing = (id for id in alive if books.workers[id].keys().isdisjoint(("closing", "fault")))
        self.open = [rig.offers[id] for id in willing]
        self.hosts = sorted({offer.host for offer in self.open})
        self.tags = {offer.host: offer.tags for offer in self.offers if offer.tags}
        # An account is a host's name, a lender's submission, or None for the caps.
        self.used, self.busy = defaultdict(Counter), defaultdict(Counter)
        for lease in books.leases.values():
            for label, amount in dict(lease["needs"]).items():
                borrowed = label in lease.get("borrowed", ())
                account = lease["lender"] if borrowed else lease["host"]
                self.used[account][label] += amount
                self.used[None][label] += 0 if borrowed else amount
                for id in lease.get("devices", {}).get(label, ()):
                    self.busy[account][label, id] += min(amount, UNIT)

    def cap(self, label):
        for name in (label, family(label)):
            if name in self.rig.caps:
                return self.rig.caps[name]
        totals = (offer.labels[family(label)].limits.get("total") for offer in self.offers)
        return min((total for total in totals if total is not None), default=math.inf)

    def quota(self, account, label):
        """The amount, and the ids if it has any."""
        if lender := self.books.leases.get(account):
            needs = {"slots": UNIT} | dict(lender["needs"])
            return needs.get(label, 0), lender.get("devices", {}).get(label)
        here = [offer.quotas for offer in self.offers if offer.host == account]
        given = [quotas[family(label)] for quotas in here if family(label) in quotas]
        quota, live = min(given, key=_amount, default=0), self.rig.live_quota(account, label)
        if live is not None:
            cuts_ids = isinstance(quota, list) and not isinstance(live, list)
            quota = quota[: live // UNIT] if cuts_ids else live
        return _amount(quota), quota if isinstance(quota, list) else None

    def check_grant(self, lease):
        """No limit is exceeded by a lease that the last script granted."""
        shape = _option(unpack(lease["shape"]), lease.get("option")) if "shape" in lease else {}
        bundle = shape["bundles"][0] if shape else {}
        request = self.books.tasks[lease.get("reservation", lease["uid"])]
        lenders = self._lenders(unpack(request["shape"]))
        services.check_grant(self.books, lease)
        if bundle:
            offer = self.rig.offers[lease["worker"]]
            assert offer in self.open, "granted to a worker that takes nothing"
            assert self._knows(offer, bundle), "granted to a worker that cannot run it"
            assert lease["needs"].items() >= dict(bundle["needs"]).items()
        assert any(self._may_run(bundle, lease["host"], lender) for lender in lenders or [None])
        for label, amount in dict(lease["needs"]).items():
            borrowed = label in lease.get("borrowed", ())
            assert borrowed or self.used[None][label] <= self.cap(label), f"over the cap of {label}"
            if borrowed or _is_host_bound(label):
                account = lease["lender"] if borrowed else lease["host"]
                quota, ids = self.quota(account, label)
                assert self.used[account][label] <= quota, f"over the quota of {label}"
                held = lease.get("devices", {}).get(label, [])
                assert len(held) == (math.ceil(amount / UNIT) if ids else 0)
                assert all(id in ids and self.busy[account][label, id] <= UNIT for id in held)

    def check_hold_backs(self):
        """Nothing is idle for a request that would start no sooner for it.

        So it holds back no more than it needs, only if it could run there once what runs has ended,
        and no cap unless a cap is what it waits for.
        """
        for line in (line for line in self.books.lines.values() if "hold" in line):
            hold, needs, held = line["hold"], Counter(), Counter()
            is_lapsed = hold.get("lapses", math.inf) <= self.books.now
            if "lent" in hold or "victims" in line or is_lapsed:
                continue
            line = line | {"shape": _option(line["shape"], hold.get("option"))}
            backfill.check_promise(self, hold)
            for bundle in line["shape"]["bundles"]:
                needs.update(dict(bundle["needs"]) | ({"slots": UNIT} if _has_slot(bundle) else {}))
            for host in line["hold"]["hosts"]:
                assert host in self.hosts
                for label, amount in dict(self.books.hosts[host]["hold"]["needs"]).items():
                    assert amount <= self.quota(host, label)[0]
                    held[label] += amount
            assert held <= (needs + needs if "kept" in hold else needs)
            assert all(n <= self.cap(x) for x, n in needs.items()), "holds back, and can never run"
            hosts = list(line["hold"]["hosts"])
            assert not hosts or self._emptied(hosts).could_run(line, ()), "holds back useless hosts"
            binds = services.binding(line["order"])
            is_short = any(self._cap_left(x, binds) < n for x, n in needs.items())
            is_short |= services.is_short(self.books, line["shape"], binds)
            assert not services.is_paused(self.books, needs), "holds back during a pause"
            assert is_short or "ready" not in line["hold"], "holds back a cap, and waits for a host"
            takes = services.starts_of(line["shape"]["bundles"])
            takes.update({f"cap:{label}": amount for label, amount in needs.items()})
            for id in hold["limits"]:
                assert self.books.usage[id]["hold"]["amount"] == takes[id]

    def _emptied(self, hosts):
        """This oracle for some hosts alone, with nothing running or held back."""
        other = copy(self)
        other.hosts, other.books = hosts, copy(self.books)
        other.used, other.busy = defaultdict(Counter), defaultdict(Counter)
        other.books.keys = other.books.hosts = other.books.usage = {}
        return other

    def _blocked_by_senders(self):
        """The lines that cannot get what they hold back, while those who may be waiting stay."""
        shapes = [unpack(task["shape"]) for task in self.books.tasks.values() if "shape" in task]
        senders = {uid for x in shapes for uid in (x.get("parent"), x.get("within", {}).get("sub"))}
        held = Counter()
        for uid, lease in self.books.leases.items():
            if uid in senders or lease.get("reservation", "") in senders:
                for label in dict(lease["needs"]).keys() - set(lease.get("borrowed", ())):
                    held[None, label] += lease["needs"][label]
                    held[lease["host"], label] += lease["needs"][label]
        wanted = [
            (hold["line"], None, id[4:], self.cap(id[4:]) - hold["amount"])
            for id, x in self.books.usage.items()
            for hold in with_followers(x.get("hold"))
            if id.startswith("cap:")
        ]
        wanted += [
            (hold["line"], host, label, self.quota(host, label)[0] - amount)
            for host, x in self.books.hosts.items()
            for hold in with_followers(x.get("hold"))
            for label, amount in dict(hold.get("needs", ())).items()
        ]
        return {line for line, at, label, spare in wanted if held[at, label] > max(spare, 0)}

    def _cap_left(self, label, binds):
        hold = self.books.usage.get(f"cap:{label}", {}).get("hold")
        kept = sum(each["amount"] for each in binds(hold))
        return self.cap(label) - self.used[None][label] - kept

    def could_run(self, line, running_since):
        """Returns where the line's head could go now, if anywhere.

        `running_since` holds the tasks that have been running for as long as they have had a lease.
        """
        shape, lenders = line["shape"], self._lenders(line["shape"])
        if "alternatives" in shape:
            options = (_option(shape, n + 1) for n in range(1 + len(shape["alternatives"])))
            options = (each for each in options if _is_held(each, lenders))
            found = (self.could_run(line | {"shape": each}, running_since) for each in options)
            return next(filter(None, found), None)
        passes = bool(lenders) or shape.get("parent") in running_since
        passed = self._blocked_by_senders() if passes or "is_awaited" in shape else ()
        binds = services.binding(line["order"], passed)
        lent = {label for lender in lenders for label in lender["needs"]} - {"thread_slots"}
        parts, totals = [], Counter()
        for bundle in shape["bundles"]:
            needs = dict(bundle["needs"])
            borrowed = {label: needs[label] for label in needs.keys() & lent}
            own = {label: needs[label] for label in needs.keys() - lent}
            if _has_slot(bundle) and not borrowed:
                (borrowed if lenders else own)["slots"] = UNIT
            totals.update(own)
            parts.append((bundle, own, borrowed))
        if self.books.keys and services.stop(self.books, line, totals, binds):
            return None
        if any(self._cap_left(label, binds) < amount for label, amount in totals.items()):
            return None
        roams = not any(_is_host_bound(x) and x != "slots" for part in parts for x in part[2])
        places = [
            (host, lender)
            for lender in lenders or [None]
            for host in self.hosts
            if lender is None or roams or host == lender["host"]
        ]
        options = [[place for place in places if self._may_run(part[0], *place)] for part in parts]
        for choice in itertools.product(*options):
            hosts = [host for host, _ in choice]
            spread = {"strict_spread": len(hosts), "strict_pack": 1}.get(shape.get("strategy"))
            if spread in (None, len(set(hosts))) and self._fit(parts, choice, binds, line):
                return hosts
        return None

    def _lenders(self, shape):
        within = shape.get("within", {})
        lender = self.books.tasks.get(within.get("sub"), {})
        if lender.get("is_lost"):
            return []
        if "token" in within:
            lends = lender.get("token") == within["token"] and lender["state"] == "running"
            return [lender] if lends else []
        return [self.books.tasks[uid] for uid in lender.get("members", ())]

    def _knows(self, offer, bundle):
        wanted = {"task:" + bundle["name"], "queue:" + bundle["queue"], bundle.get("requires")}
        return wanted - {None} <= set(offer.knows) and backfill.outlives(self.books, offer, bundle)

    def _may_run(self, bundle, host, lender):
        here = [offer for offer in self.open if offer.host == host]
        return (
            fnmatchcase(host, bundle.get("on_host", "*"))
            and all(self.tags.get(host, {}).get(x) in y for x, y in bundle.get("where", {}).items())
            and (host not in self.rig.drained or (lender is not None and lender["host"] == host))
            and any("name" not in bundle or self._knows(offer, bundle) for offer in here)
        )

    def _fit(self, parts, choice, binds, line):
        asked = defaultdict(list)
        for (_, own, borrowed), (host, lender) in zip(parts, choice, strict=True):
            for label in filter(_is_host_bound, own):
                asked[host, label].append(own[label])
            for label, amount in borrowed.items():
                asked[lender["uid"], label].append(amount)
        return all(
            self._has_room(*where, amounts, self._held_back(*where, binds, line))
            for where, amounts in asked.items()
        )

    def _held_back(self, account, label, binds, line):
        hold = self.books.hosts.get(account, {}).get("hold")
        if lender := self.books.leases.get(account):
            hold = lender.get("pool", {}).get("hold")
            passes = line["shape"]["within"].get("is_nested") and hold and "yields" in hold
            binds = services.binding(-1 if passes else line["order"])
        holds = binds(hold)
        if hold and not lender and backfill.ends_in_time(self, account, line["shape"], hold):
            holds = [each for each in holds if each is not hold]
        parts = [part for each in holds for part in each.get("parts", [each["needs"]])]
        return [part[label] for part in parts if label in part]

    def _has_room(self, account, label, amounts, kept):
        quota, ids = self.quota(account, label)
        if self.used[account][label] + sum(kept) + sum(amounts) > quota:
            return False
        if ids is None:
            return True
        pieces = [min(x, UNIT) for x in amounts for _ in range(math.ceil(x / UNIT))]
        busy = {id: self.busy[account][label, id] for id in ids}
        for amount in kept:
            # A fraction is held on the fullest device with room, and all else on the emptiest.
            held = sorted(ids, key=busy.get)[: math.ceil(amount / UNIT)]
            roomy = [id for id in ids if busy[id] + amount <= UNIT]
            for id in [max(roomy, key=busy.get)] if amount < UNIT and roomy else held:
                busy[id] += min(amount, UNIT)
        for chosen in itertools.product(ids, repeat=len(pieces)):
            load = {id: busy[id] for id in chosen}
            for id, piece in zip(chosen, pieces, strict=True):
                load[id] += piece
            if max(load.values()) <= UNIT:
                return True
        return False
