"""Asks the scheduler what stands in a request's way, a few hosts in each call."""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from functools import cache, cached_property
from itertools import chain, islice

from msgspec.structs import replace

from celery_allot.ledger import backlog
from celery_allot.ledger.reader import Reader
from celery_allot.ledger.schema import obstacles as calls
from celery_allot.ledger.schema.hosts import Quotas
from celery_allot.ledger.schema.obstacles import HOST_CAUSES, HostCause, HostsReply, Request
from celery_allot.ledger.schema.requests import NOWHERE, Bundle, Shape
from celery_allot.ledger.schema.tasks import Task
from celery_allot.ledger.transitions import TASKS_A_CALL
from celery_allot.model.amounts import LIMIT, format_amount
from celery_allot.model.host_patterns import matching
from celery_allot.model.labels import BUILT_IN, family
from celery_allot.model.phrases import amounts, duration, plain
from celery_allot.model.reasons import STRANDING, Obstacle, obstacle
from celery_allot.model.settings import Settings
from celery_allot.reports import moves
from celery_allot.reports.obstacles import OfHosts, of_limit
from celery_allot.reports.read_hosts import (
    charged,
    known_tags,
    named_hosts,
    quiet_after,
    read_hosts,
)
from celery_allot.reports.requests import labels_of, sizes

_HOSTS_A_CALL = 24
_ANCESTORS = 8
_UNASKED = obstacle("hosts_full.unasked")


def causes_up_to(last: HostCause) -> tuple[HostCause, ...]:
    return HOST_CAUSES[: HOST_CAUSES.index(last) + 1]


def demand(shape: Shape, names: dict[str, str]) -> Hashable:
    """The same for shapes that ask the same of these labels, each taken by the name given."""
    bundles = (
        (
            x.name,
            x.queue,
            x.on_host,
            str((x.where, x.then)),
            x.time_limit,
            x.grace,
            x.requires,
            *((names[k], x.needs.get(k)) for k in names),
        )
        for x in shape.every_bundle
    )
    return shape.strategy, shape.within and (shape.within.uid, shape.within.is_nested), *bundles


def ask_limits(reader: Reader, requests: Sequence[Request]) -> Iterator[calls.Limits]:
    for at in range(0, len(requests), TASKS_A_CALL):
        call = calls.ExplainLimits(requests=list(requests[at : at + TASKS_A_CALL]))
        yield from calls.LimitsReply.decode(reader.client.run("explain_limits", call)).answers


class Explainer:
    """Serves one view. Requests that ask the same of hosts get one answer."""

    def __init__(
        self,
        reader: Reader,
        settings: Settings,
        causes: Sequence[HostCause] = HOST_CAUSES,
        sample: int = 0,
        budget: float = math.inf,
    ) -> None:
        """Hosts that are merely in use are asked until there are `sample` answers.

        `budget` is the most answers in all. One request gets half of what is left of it.
        """
        self._reader, self._settings = reader, settings
        self._causes, self._sample, self._budget = list(causes), sample, budget
        self._on_hosts: dict[Hashable, list[Obstacle]] = {}
        self._tags = cache(lambda: known_tags(read_hosts(reader), settings))

    def request(self, shape: Shape, line: str | None = None) -> Request:
        held = [
            calls.Held(
                host=x.host or "", needs=charged(x), title=f"{x.name or 'reservation'} {x.id}"
            )
            for x in self.ancestors(shape)
        ]
        known = self._settings.labels
        specs = {x: known.get(x) or known.get(family(x)) for x in labels_of(shape)}
        bound = [label for label, spec in specs.items() if spec and spec.host_bound]
        return Request(shape=shape, line=line, held=held, host_bound=bound)

    def ancestors(self, shape: Shape) -> list[Task]:
        """The running tasks that sent a request, itself or through others.

        Also the bundles of a reservation that one of those runs in.
        """
        found: list[Task] = []
        while len(found) < _ANCESTORS:
            parent = self._reader.task(shape.within.uid if shape.within else shape.parent)
            if parent and parent.kind == "reservation" and found:
                found += (x for x in self._reader.tasks(parent.members).values() if x.needs)
            if not parent or parent.state != "running":
                break
            found.append(parent)
            shape = parent.request
        return found

    def obstacles(self, shape: Shape, line: str | None = None) -> list[Obstacle]:
        return of_any(self.by_option(shape, line))

    def by_option(self, shape: Shape, line: str | None = None) -> list[list[Obstacle]]:
        """What is in the way of each of a list of requests; else of just the one."""
        return list(self._each(_options(self.request(shape, line))))

    def each(self, requests: Sequence[Request]) -> Iterator[list[Obstacle]]:
        """All that is in the way of each request, the most telling first."""
        found = self._each([each for request in requests for each in _options(request)])
        for request in requests:
            yield of_any(list(islice(found, 1 + len(request.shape.alternatives))))

    def _each(self, requests: Sequence[Request]) -> Iterator[list[Obstacle]]:
        reader, first = self._reader, []
        if recovery := reader.meta.recovery:
            first = [obstacle("recovery", left=duration((recovery.deadline - reader.now) / 1e6))]
        meta = reader.meta
        if meta.heard and meta.period and reader.now - meta.heard > quiet_after(meta.period):
            first = [obstacle("offline.silent", ago=duration((reader.now - meta.heard) / 1e6))]
        for request, limits in zip(requests, ask_limits(reader, requests), strict=True):
            found = [of_limit(reader, request, x) for x in limits.obstacles]
            if request.shape.bundles[0].on_host == NOWHERE:
                yield [x for x in first if x.kind == "recovery"] + found
                continue
            undeclared = [x for x in found if x.kind == "undeclared"]
            if undeclared and reader.meta.workers:
                yield first + undeclared
                continue
            found = [x for x in found if x.kind != "undeclared"]
            on_hosts = self._of_hosts(request, limits)
            if passing := self._passing(request):
                yield first + [passing] + [x for x in found + on_hosts if x.kind != "stalled"]
                continue
            is_lasting = on_hosts and on_hosts[0].kind in (
                "too_big",
                "untagged",
                "offline",
                "parent",
            )
            found.sort(key=lambda each: each.kind != "parent")
            yield first + (on_hosts + found if is_lasting else found + on_hosts)

    def _passing(self, request: Request) -> Obstacle | None:
        parked = self._reader.meta.parked
        if not parked.keys().isdisjoint(("preempting", "warm", "batch")):
            return moves.of_line(self._reader, backlog.line(self._reader, request.line))
        return None

    def never_fits(self, request: Request) -> str | None:
        """Why idle hosts are too small for it, as a clause. If it has `held`, caps count too."""
        if request.shape.alternatives:
            reasons = [self.never_fits(each) for each in _options(request)]
            return "; or it ".join(filter(None, reasons)) if all(reasons) else None
        reply, held = self._hosts(request) or HostsReply(), request.held
        words, size = OfHosts(self._reader, request, reply, self._tags), sizes(request.shape)
        if reply.cause not in (None, "parent"):
            return plain(next(iter(words)).text)
        for found in next(ask_limits(self._reader, [request])).obstacles if held else ():
            label, asked, cap = found.label, found.amount, max(found.total, found.declared or 0)
            mine = held[0].needs.get(label, 0)
            if found.kind == "cap" and found.declared is not None and asked > cap - mine:
                needs, most, has = (format_amount(x, label in size) for x in (asked, cap, mine))
                holder = f"the caller holds {has} of it"
                return plain(f"needs {needs} {label}; the cap is {most}, and {holder}")
        if reply.cause:
            holds = amounts({x: n for x, n in held[0].needs.items() if x in reply.labels}, size)
            holder = f"the caller holds {holds} on {held[0].host}"
            return plain(f"{words.needs}; {holder}, and the rest is not enough")
        return None

    def _of_hosts(self, request: Request, limits: calls.Limits) -> list[Obstacle]:
        shape = request.shape
        labels = labels_of(shape) if shape.within else limits.own
        key = demand(shape, {x: x for x in labels}), shape.parent
        found = self._on_hosts.get(key)
        # Whether there is room depends on a line's order, which matters once no limit is left.
        is_about_order = not found or found[0].kind in ("hold_back", "stalled")
        if found is None or (is_about_order and not limits.obstacles):
            reply = self._hosts(request) if self._budget > 0 else None
            words = OfHosts(self._reader, request, reply, self._tags) if reply else [_UNASKED]
            found = self._on_hosts[key] = list(words)
        return found

    def _hosts(self, request: Request) -> HostsReply | None:
        """The answer of the whole fleet, or of a part that settles it. None over the budget."""
        answers: dict[tuple[str, int], calls.HostAnswer] = {}
        is_in_use = False
        for reply in chain([self._ask(request, None)], self._pages(request, self._names)):
            if reply.cause is None:
                return reply
            answers |= {(answer.name, answer.part): answer for answer in reply.hosts}
            is_in_use |= reply.cause in ("hosts_full", "hold_back")
            if is_in_use and len(answers) > min(self._sample, self._budget):
                break
            if len(answers) > self._budget:
                return None
        if len(answers) > len(reply.hosts):
            reply = self._ask(request, _closest(request.shape, list(answers.values())))
            answers |= {(answer.name, answer.part): answer for answer in reply.hosts}
        reply.hosts = [answers[key] for key in sorted(answers)]
        return reply

    def refusals(
        self, bundle: Bundle, hosts: list[str] | None = None
    ) -> dict[str, HostCause | None]:
        """Why each of these hosts, or of all, would refuse the bundle. None if it would not."""
        shape = Shape(kind="task" if bundle.name else "reservation", bundles=[bundle])
        pages = self._pages(self.request(shape), self._names if hosts is None else hosts)
        return {host.name: host.cause for page in pages for host in page.hosts}

    def _pages(self, request: Request, names: list[str]) -> Iterator[HostsReply]:
        shape = request.shape
        kinds = shape.bundles if shape.strategy == "strict_pack" else {x.key for x in shape.bundles}
        size = math.ceil(_HOSTS_A_CALL / len(kinds))
        for at in range(0, len(names), size):
            yield self._ask(request, names[at : at + size])

    def _ask(self, request: Request, names: list[str] | None) -> HostsReply:
        call = calls.ExplainHosts(request=request, causes=self._causes, hosts=names)
        call.configured = {x: self._quotas(x) for x in names or () if x in self._settings.hosts}
        reply = HostsReply.decode(self._reader.client.run("explain_hosts", call))
        self._budget -= len(reply.hosts)
        return reply

    @cached_property
    def _names(self) -> list[str]:
        return sorted({*self._reader.host_names(), *named_hosts(self._settings)})

    def _quotas(self, host: str) -> Quotas:
        settings = self._settings
        # What a worker would detect there is unknown, so it may be enough for anything.
        quotas = dict.fromkeys(BUILT_IN, LIMIT) | {
            x: label.per_host for x, label in settings.labels.items() if label.per_host is not None
        }
        for pattern in reversed(matching(settings.hosts, host)):
            quotas |= settings.hosts[pattern]
        return {x: quota if isinstance(quota, int) else list(quota) for x, quota in quotas.items()}


def _options(request: Request) -> list[Request]:
    return [replace(request, shape=shape) for shape in request.shape.options]


def of_any(options: list[list[Obstacle]]) -> list[Obstacle]:
    """For a list of requests. Those that cannot run as things are count only if none can."""
    if len(options) == 1 or not all(options):
        return min(options, key=len)
    for lasting in ((*STRANDING, "offline", "draining", "backed_off"), STRANDING, ()):
        if hopeful := [found for found in options if not any(x.kind in lasting for x in found)]:
            break
    return list(dict.fromkeys(chain(*hopeful)))


def _closest(shape: Shape, answers: Sequence[calls.HostAnswer]) -> list[str]:
    """With as many hosts for each kind of part as there are parts, no layout needs another."""
    order: list[HostCause | None] = [None, *reversed(HOST_CAUSES)]
    names = defaultdict(list)
    for answer in sorted(answers, key=lambda answer: order.index(answer.cause)):
        names[answer.part].append(answer.name)
    most = 1 if shape.strategy == "strict_pack" else max(len(shape.bundles), _HOSTS_A_CALL)
    return sorted({name for some in names.values() for name in some[:most]})
