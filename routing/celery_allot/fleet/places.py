"""Where work could go: the hosts that are up, and a new host of each type."""

import sys
from collections.abc import Collection, Hashable, Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from msgspec.structs import replace

from celery_allot.fleet.rooms import Needs, Room, Way
from celery_allot.ledger.reader import Reader
from celery_allot.ledger.schema.hosts import Host, Worker
from celery_allot.ledger.schema.obstacles import HostCause
from celery_allot.ledger.schema.requests import Bundle, Shape
from celery_allot.ledger.schema.tasks import Account
from celery_allot.ledger.transitions import SECOND
from celery_allot.model.amounts import LIMIT, UNIT
from celery_allot.model.host_patterns import matches
from celery_allot.model.host_types import TYPE_TAG, HostType
from celery_allot.model.labels import SLOTS, Quota
from celery_allot.model.moving import WORTH_STARTING
from celery_allot.model.quotas import HostQuotas, host_quotas, units_of, usual_slots
from celery_allot.model.settings import Settings
from celery_allot.model.tags import Tags, host_tags, satisfies
from celery_allot.reports.explain import Explainer, causes_up_to
from celery_allot.reports.read_hosts import LiveQuotas, read_hosts

_GONE: HostCause = "offline"


class Code(NamedTuple):
    """What a new worker would take from the app itself."""

    queues: Collection[str] = ("celery",)
    smallest: Mapping[str, int] = {}
    """The smallest fraction that a task asks of each label."""
    time_limits: Mapping[str, int] = {}
    """By task, in microseconds."""


class Lifetime(NamedTuple):
    """Of a worker, from when it joins. In microseconds."""

    length: int
    time_limit: int | None = None
    """Its `--time-limit`."""


@dataclass(frozen=True)
class NewHost:
    room: Room
    tags: Tags
    queues: Collection[str]
    lifetime: Lifetime | None


class Places:
    def __init__(
        self,
        reader: Reader,
        settings: Settings,
        code: Code,
        lifetimes: Mapping[str, Lifetime] | None = None,
    ) -> None:
        """`lifetimes` has, for some types, what their workers have been seen to get."""
        self._reader, self._settings, self._code = reader, settings, code
        self._workers = {each.id: each for each in reader.every("workers", Worker)}
        self.known = read_hosts(reader)
        # With no worker left, nothing tells the ledger that the last ones have died.
        self.live = [host for host in self.known if any(map(self._is_alive, host.workers))]
        self.open = [host for host in self.live if host.open]
        self.rooms = {host.name: Room.of(f"@{host.name}", host) for host in self.open}
        everywhere = {x.label: x.quota for x in LiveQuotas(reader, ()).patterns if x.glob == "*"}
        self.types = {
            name: self._new_host(settings, each, everywhere, (lifetimes or {}).get(name))
            for name, each in settings.host_types.items()
        }
        self.counterexamples: set[str] = set()
        self.aged: set[str] = set()
        """Idle hosts that are too near their end for work that a new one could run."""
        self._kinds = {host.name: _kind_of(host) for host in self.open}
        self._answers: dict[Hashable, dict[str, HostCause | None]] = {}
        self._suited: dict[Hashable, frozenset[str]] = {}
        self._idle = {
            name: [x for x in self.of_type(name, self.open) if not x.used] for name in self.types
        }

    @staticmethod
    def of_type(name: str, hosts: Iterable[Host]) -> list[Host]:
        return [host for host in hosts if host.tags.get(TYPE_TAG) == name]

    def lifetimes(self, hosts: Iterable[Host]) -> dict[str, Lifetime]:
        """By host."""
        workers = ((host, id, x) for host in hosts for id, x in host.workers.items())
        return {
            host.name: Lifetime(worker.ends - self._workers[id].since, worker.time_limit)
            for host, id, worker in workers
            if worker.ends and id in self._workers
        }

    def declared_for(self, bundles: Collection[Bundle], parts: tuple[Needs, ...]) -> list[str]:
        """The types whose declarations say that one host could run all of these."""
        able = self.offering(bundles, parts)
        return [name for name in able if not self.outlasting(name, bundles)]

    def outlasting(self, name: str, bundles: Iterable[Bundle]) -> int | None:
        """The longest of their time limits, if a new worker of the type would end too soon."""
        return self._outlasting(self.types[name].lifetime, bundles)

    def note_aged(self, types: Iterable[str], bundles: Collection[Bundle]) -> None:
        idle = [host for name in types for host in self._idle[name]]
        for bundle in bundles if idle else ():
            found = self._refusals(bundle, idle)
            self.aged.update(name for name, cause in found.items() if cause == "wall_time")

    def offering(self, bundles: Collection[Bundle], parts: tuple[Needs, ...]) -> list[str]:
        """As `declared_for`, but whatever the wall time."""
        return [
            name
            for name, new in self.types.items()
            if all(
                not x.on_host
                and satisfies(new.tags, x.where)
                and x.queue in (None, *new.queues)
                and _could_follow(x, new.room, new.tags)
                for x in bundles
            )
            and new.room.capacity((Way(parts, frozenset([name])),))
        ]

    def counterexample(
        self, name: str, bundles: Collection[Bundle], parts: tuple[Needs, ...]
    ) -> Host | None:
        """An idle host of the type that could not have run these even when it was new.

        It may lack the task, or have been granted less than its type declares. More would not help.
        """
        newest = max(self._idle[name], key=self._since, default=None)
        if newest is None:
            return None
        room = self.rooms[newest.name]
        fits = room.capacity((Way(parts, frozenset([room.place])),))
        causes = {self._refusals(each, [newest]).get(newest.name) for each in bundles}
        life = self.lifetimes([newest]).get(newest.name)
        if fits and causes <= {None, "wall_time"} and not self._outlasting(life, bundles):
            return None
        self.counterexamples.add(newest.name)
        return newest

    def named_by(self, shapes: Iterable[Shape]) -> set[str]:
        """The idle hosts that these ask for by name, and could run on."""
        idle = {host.name: host for hosts in self._idle.values() for host in hosts}
        bundles = (x for shape in shapes for x in shape.every_bundle)
        found = set()
        for bundle in {x.key: x for x in bundles if x.on_host in idle}.values() if idle else ():
            host = idle[bundle.on_host or ""]
            if host.name not in found and self._could_run(bundle, [host]):
                found.add(host.name)
        return found

    def is_served(self, bundle: Bundle) -> bool:
        return self._could_run(bundle, self.open)

    def hosts_for(self, bundle: Bundle, only_holding: bool) -> frozenset[str]:
        """The places of the open hosts that suit it in all but amounts."""
        key = _facts(bundle), only_holding
        if key not in self._suited:
            found = self._refusals(
                bundle,
                [
                    x
                    for x in self.open
                    if (x.hold or not only_holding)
                    and _could_follow(bundle, self.rooms[x.name], x.tags)
                ],
            )
            self._suited[key] = frozenset(f"@{name}" for name, cause in found.items() if not cause)
        return self._suited[key]

    def joined(self, hosts: frozenset[str], types: tuple[str, ...]) -> frozenset[str]:
        """Kept, since many lines share one and it may list thousands of hosts."""
        if (hosts, types) not in self._suited:
            self._suited[hosts, types] = hosts.union(types)
        return self._suited[hosts, types]

    def _could_run(self, bundle: Bundle, hosts: Iterable[Host]) -> bool:
        """Whether one of them could, if it were idle."""
        return None in self._ask(bundle, [host.name for host in hosts], "lowered").values()

    def _ask(self, bundle: Bundle, hosts: list[str], but: HostCause) -> dict[str, HostCause | None]:
        causes = [cause for cause in causes_up_to("backed_off") if cause != but]
        return Explainer(self._reader, self._settings, causes).refusals(bundle, hosts)

    def _refusals(self, bundle: Bundle, hosts: Iterable[Host]) -> dict[str, HostCause | None]:
        """What the ledger has against each, amounts aside. It is asked about two of each kind."""
        named = (x.name for x in hosts if not bundle.on_host or matches(bundle.on_host, x.name))
        kinds = {name: self._kinds[name] for name in named}
        answers = self._answers.setdefault(_facts(bundle), {})
        if last := {kind: name for name, kind in kinds.items() if kind not in answers}:
            # Two, so that one which has left since it was read does not speak for all.
            first = {kind: name for name, kind in reversed(kinds.items()) if kind in last}
            asked = sorted({*first.values(), *last.values()})
            found = dict.fromkeys(asked, _GONE) | self._ask(bundle, asked, "too_big")
            answers |= {kind: found[first[kind]] and found[last[kind]] for kind in last}
        return {name: answers[kind] for name, kind in kinds.items()}

    def _outlasting(self, life: Lifetime | None, bundles: Iterable[Bundle]) -> int | None:
        limit = life and max(self._time_limit(bundle, life.time_limit) for bundle in bundles)
        return limit if life and limit and limit + SECOND > life.length else None

    def _time_limit(self, bundle: Bundle, usual: int | None) -> int:
        """On a worker that has yet to join, and so cannot be asked about. 0 for none."""
        own = self._code.time_limits.get(bundle.name or "")
        limit = (own if bundle.time_limit is None else bundle.time_limit) or usual
        if bundle.grace is not None:
            return min(limit or sys.maxsize, bundle.grace + int((WORTH_STARTING - 1) * SECOND))
        return limit if bundle.name and limit else 0

    def _is_alive(self, worker_id: str) -> bool:
        worker, grace = self._workers.get(worker_id), self._reader.meta.grace or 0
        # One that is not listed has joined since the workers were read.
        return not worker or max(worker.heard + worker.period, grace) > self._reader.now

    def _since(self, host: Host) -> int:
        known = (self._workers[x].since for x in host.workers if x in self._workers)
        return max(known, default=self._reader.now)

    def _new_host(
        self,
        settings: Settings,
        kind: HostType,
        live: Mapping[str, int | list[str]],
        seen: Lifetime | None,
    ) -> NewHost:
        given = host_quotas(settings, "", (), {}, HostQuotas(kind.quotas, kind.sizes))
        amounts: dict[str, Quota] = dict(given.amounts)
        if SLOTS not in amounts and amounts["cpu"]:
            amounts[SLOTS] = usual_slots(given, self._code.smallest) * UNIT
        elif SLOTS not in amounts:
            # They depend on the CPUs that a worker finds, so only a host that is up can tell.
            found = (host.quota[SLOTS] for host in self.of_type(kind.name, self.live))
            amounts[SLOTS] = max(found, default=LIMIT)
        for label, quota in live.items():
            ids = amounts.get(label)
            if isinstance(quota, int):
                amounts[label] = ids[: quota // UNIT] if isinstance(ids, tuple) else quota
            else:
                amounts[label] = tuple(quota)
        account = Account(
            quota={k: units_of(v) for k, v in amounts.items()},
            ids={k: list(v) for k, v in amounts.items() if not isinstance(v, int)},
        )
        tags = {**host_tags(settings.tags, "", (), {}), **kind.tags}
        lifetime = seen or (Lifetime(kind.wall_time * SECOND) if kind.wall_time else None)
        queues = kind.queues or self._code.queues
        return NewHost(Room.of(kind.name, account), tags, queues, lifetime)


def _could_follow(bundle: Bundle, room: Room, tags: Tags) -> bool:
    """Whether the later steps that will be tied to the bundle's host could run there."""

    def could(step: Bundle) -> bool:
        is_enough = all(room.quota_of(label) >= n for label, n in step.needs.items())
        return is_enough and satisfies(tags, step.where)

    return all(any(map(could, options)) for options in bundle.then)


def _kind_of(host: Host) -> str:
    """The same for hosts that differ only in their names, their quotas and what they run."""
    return repr((host.tags, [replace(x, kept={}) for x in host.workers.values()]))


def _facts(bundle: Bundle) -> Hashable:
    """The same for bundles that differ only in their labels and amounts."""
    where = bundle.on_host, repr((bundle.where, bundle.then))
    return bundle.name, bundle.queue, bundle.requires, bundle.time_limit, bundle.grace, where
