"""Turns what waits into what to pack, and says what it leaves out."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from functools import reduce
from itertools import groupby
from operator import and_

from celery_allot.fleet.allowance import Allowance
from celery_allot.fleet.batches import batches_of
from celery_allot.fleet.misfits import why_no_type
from celery_allot.fleet.packing import Fleet, Hosts
from celery_allot.fleet.places import Places
from celery_allot.fleet.planning import Gang
from celery_allot.fleet.rooms import Item, Needs, Room, Way
from celery_allot.ledger.backlog import Waiting
from celery_allot.ledger.reader import Reader
from celery_allot.ledger.schema.requests import NOWHERE, Bundle, Shape
from celery_allot.ledger.schema.tasks import Account, Task
from celery_allot.model.amounts import UNIT
from celery_allot.model.labels import SLOTS, THREAD_SLOTS
from celery_allot.model.wording import show


class Work:
    def __init__(
        self, reader: Reader, places: Places, allowance: Allowance, spare: Mapping[str, Hosts]
    ) -> None:
        """`spare` has as many hosts of each type as its `max` allows."""
        self._reader, self._places, self._allowance, self._spare = reader, places, allowance, spare
        self.tasks: Counter[Item] = Counter()
        self.gangs: Counter[Gang] = Counter()
        self.placeable = 0
        self.held: Counter[str] = Counter()
        self.unfit: Counter[tuple[str, str]] = Counter()
        """By task and reason."""
        self._lenders: dict[str, Task] = {}
        self._ever_fits: dict[Gang, bool] = {}

    def add_all(self, backlog: Sequence[Waiting]) -> None:
        self._lenders = self._reader.tasks(x.shape.within.uid for x in backlog if x.shape.within)
        for _, of_line in groupby(backlog, lambda x: x.line.id if x.line else x.shape):
            pieces = list(of_line)
            first = pieces[0].shape.bundles[0]
            if first.on_host == NOWHERE:
                continue
            requests: Iterable[tuple[Waiting, int]] = ((x, x.length) for x in pieces)
            if first.batch:
                requests = batches_of(
                    pieces, first.batch, self._could_run, self._allowance.is_spent
                )
            for waiting, count in requests:
                self._add(waiting, count * waiting.weight)

    def _could_run(self, waiting: Waiting) -> bool:
        return any(self._allowance.is_within_limits(x.needs) for x, _ in self._ways(waiting))

    def _ways(self, waiting: Waiting) -> list[tuple[Bundle, Way]]:
        bundles = (x for x in waiting.shape.every_bundle if not self._undeclared([x]))
        ways = ((x, self._way(waiting, [x])) for x in bundles)
        return [(x, way) for x, way in ways if not way.places.isdisjoint(self._places.types)]

    def _add(self, waiting: Waiting, count: int) -> None:
        shape = waiting.shape
        unknown = [self._undeclared(x.bundles) for x in shape.options]
        if all(unknown):
            self._refuse(shape, count, f"The label {show(unknown[0])} is not in allot_labels.")
            return
        if (most := self._lendable(shape, count)) < count:
            self.held["lender"] += count - most
        if most and shape.kind == "task":
            self._add_tasks(waiting, most)
        elif most:
            self._add_gangs(waiting, most)

    def _undeclared(self, bundles: Sequence[Bundle]) -> str | None:
        labels = (label for bundle in bundles for label in bundle.needs)
        return next((x for x in labels if not self._allowance.is_declared(x)), None)

    def _add_tasks(self, waiting: Waiting, count: int) -> None:
        if not (ways := self._ways(waiting)):
            bundles = [x for x in waiting.shape.every_bundle if not self._undeclared([x])]
            if bundles[0].on_host:
                self.held["host"] += count
            else:
                self._refuse(waiting.shape, count, self._why_not(waiting, bundles[:1]))
            return
        hindrance = None
        charges = [[self._needs(waiting.shape, bundle)] for bundle, _ in ways]
        for at, members in enumerate(charges):
            some, hindrance = self._allowance.allows(waiting, members, count)
            item = tuple(
                way
                for (_, way), others in zip(ways[at:], charges[at:], strict=True)
                if others is members or self._allowance.allows(waiting, others, some)[0] == some
            )
            self._allowance.take(waiting, members, some)
            one_key = some // waiting.weight
            self.tasks[item] += one_key
            if some > one_key:
                self.tasks[tuple(map(self._without_own_keys, item))] += some - one_key
            self.placeable, count = self.placeable + some, count - some
        if hindrance:
            self.held[hindrance] += count

    def _add_gangs(self, waiting: Waiting, count: int) -> None:
        shape = waiting.shape
        groups = (
            [shape.bundles] if shape.strategy == "strict_pack" else [[x] for x in shape.bundles]
        )
        ways = {x[0].key: self._way(waiting, x) for x in {x[0].key: x for x in groups}.values()}
        gang = Gang(tuple(ways[x[0].key] for x in groups), shape.strategy == "strict_spread")
        if gang not in self._ever_fits:
            self._ever_fits[gang] = gang.on(self._whole_fleet(), 1) is not None
        if not self._ever_fits[gang]:
            stuck = [x for x in groups if ways[x[0].key].places.isdisjoint(self._places.types)]
            if any(bundle.on_host for x in stuck for bundle in x):
                self.held["host"] += count
            elif stuck:
                self._refuse(shape, count, self._why_not(waiting, stuck[0]))
            else:
                too_many = f"Its {len(groups)} members need more hosts than the types' max allows."
                self._refuse(shape, count, too_many)
            return
        members = [self._needs(shape, bundle) for bundle in shape.bundles]
        some, hindrance = self._allowance.allows(waiting, members, count)
        self._allowance.take(waiting, members, some)
        self.gangs[gang] += some
        self.placeable += some
        if hindrance:
            self.held[hindrance] += count - some

    def _whole_fleet(self) -> Fleet:
        """The most that there could ever be: each type at its max, and the other hosts idle."""
        typed = {
            x.name for name in self._spare for x in self._places.of_type(name, self._places.open)
        }
        idle = (
            Hosts(Room.of(f"@{host.name}", Account(quota=host.quota, ids=host.ids)), 1)
            for host in self._places.open
            if host.name not in typed
        )
        return Fleet(list(idle), dict(self._spare))

    def _way(self, waiting: Waiting, bundles: Sequence[Bundle]) -> Way:
        places, parts, meta = self._places, self._parts(waiting, bundles), self._reader.meta
        declared = places.declared_for(bundles, parts)
        types = [x for x in declared if not places.counterexample(x, bundles, parts)]
        places.note_aged(types, bundles)
        # The ledger has the last word on whether a host has room, unless a hold-back is the cause.
        only_holding = waiting.is_refused_by_hosts and not (meta.behind or meta.recovery)
        hosts = reduce(and_, (places.hosts_for(x, only_holding) for x in bundles))
        return Way(parts, places.joined(hosts, tuple(types)))

    def _parts(self, waiting: Waiting, bundles: Sequence[Bundle]) -> tuple[Needs, ...]:
        needs = (self._needs(waiting.shape, bundle).items() for bundle in bundles)
        is_host_bound = self._allowance.is_host_bound
        return tuple(tuple((x, n) for x, n in each if n and is_host_bound(x)) for each in needs)

    def _without_own_keys(self, way: Way) -> Way:
        is_own = self._allowance.is_own_key
        return way._replace(parts=tuple(tuple(x for x in y if not is_own(x[0])) for y in way.parts))

    def _needs(self, shape: Shape, bundle: Bundle) -> dict[str, int]:
        """As scheduler/plans.lua has them: less what it borrows, and with a slot."""
        if lender := self._lender(shape):
            return {
                x: n for x, n in bundle.needs.items() if x == THREAD_SLOTS or x not in lender.needs
            }
        if shape.kind == "reservation" or THREAD_SLOTS in bundle.needs:
            return bundle.needs
        return bundle.needs | {SLOTS: UNIT}

    def _lender(self, shape: Shape) -> Task | None:
        lender = self._lenders.get(shape.within.uid) if shape.within else None
        is_lending = lender and shape.within and lender.token == shape.within.token
        return lender if lender and is_lending and lender.state == "running" else None

    def _lendable(self, shape: Shape, count: int) -> int:
        """How many could run on a new host, for all that they borrow."""
        if shape.within and not shape.within.token:
            return 0
        if not (lender := self._lender(shape)):
            return count
        asked = sum((Counter(bundle.needs) for bundle in shape.bundles), Counter[str]())
        lent = {label for label in asked if label in lender.needs and label != THREAD_SLOTS}
        if any(map(self._allowance.is_host_bound, lent)) or asked.keys() == lent:
            return 0
        used = lender.pool.used if lender.pool else {}
        free = ((lender.needs[x] - used.get(x, 0)) // asked[x] for x in lent)
        return min(count, *free) if lent else min(count, 0 if SLOTS in used else 1)

    def _why_not(self, waiting: Waiting, bundles: Sequence[Bundle]) -> str:
        return why_no_type(self._places, bundles, self._parts(waiting, bundles))

    def _refuse(self, shape: Shape, count: int, reason: str) -> None:
        name = shape.bundles[0].name or "a reservation"
        self.unfit[f"a gang of {name}" if shape.kind == "gang" else name, reason] += count
