"""Picks the words for what the scheduler finds in a request's way."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace

from celery_allot.ledger import backlog
from celery_allot.ledger.reader import Reader
from celery_allot.ledger.schema.hosts import Host
from celery_allot.ledger.schema.labels import ALL_CAPS
from celery_allot.ledger.schema.obstacles import (
    HOST_CAUSES,
    HostAnswer,
    HostCause,
    HostsReply,
    LimitObstacle,
    Request,
)
from celery_allot.model import phrases
from celery_allot.model.amounts import UNIT, format_amount
from celery_allot.model.labels import ANY_SLOTS, BUILT_IN, ONE_PER_HOST, SLOTS, THREAD_SLOTS, family
from celery_allot.model.limits import KINDS
from celery_allot.model.limits.kind import Measured, Short
from celery_allot.model.phrases import at_least, command, count, listing
from celery_allot.model.reasons import Obstacle, obstacle
from celery_allot.model.tags import Tags, lack_in_a_clause, satisfies
from celery_allot.reports.labels import read_labels
from celery_allot.reports.read_hosts import LiveQuotas, fault
from celery_allot.reports.requests import asks, sizes


def of_limit(reader: Reader, request: Request, found: LimitObstacle) -> Obstacle:
    label, size = found.label, found.label in sizes(request.shape)
    if found.cause == "parent":
        return _parent(request, label)
    if label == ALL_CAPS:
        return obstacle("recovery.new", left=_left(reader, found.ends))
    if found.cause == "pause":
        left, undo = _left(reader, found.ends), command(reader.app, "unpause", label)
        case = "paused.timed" if found.ends else "paused.open"
        return replace(obstacle(case, label, left=left, command=undo), ends=found.ends or None)
    if found.cause == "throttled":
        times = f"{count(found.amount, 'call')} in a row" if found.amount > 1 else "a call"
        state = f"only {count(found.total, 'call')} may run at once"
        state += f", and {found.value:.3g} start a second" if found.value else ""
        return replace(
            obstacle("throttled", label, times=times, state=state), ends=found.ends or None
        )
    if found.cause == "ordered":
        return _ordered(reader, found)
    if not isinstance(kind := KINDS.get(found.kind or ""), Measured):
        return obstacle(
            found.cause, label, needs=f"needs {format_amount(found.amount, size)} {label}"
        )
    short = Short(
        *(found.cause, label, found.amount, found.value, found.used, found.declared or 0),
        *(found.set_on, bool(found.line), found.ends or None, reader.now, size, reader.app),
    )
    made = kind.explain(short)
    return replace(made, line=found.line) if made.kind == "hold_back" else made


def _left(reader: Reader, moment: int) -> str:
    return phrases.duration((moment - reader.now) / 1e6)


def _ordered(reader: Reader, found: LimitObstacle) -> Obstacle:
    first = reader.task(found.ahead)
    if first and first.kind == "gang":
        first = reader.task(first.members[0])
    if first is None:
        return obstacle("ready")
    state, due = "has yet to start", None
    if first.state in ("running", "held", "ending"):
        state = "is ending" if first.state == "ending" else "is running"
    elif first.eta and first.eta > reader.now:
        state, due = f"is due in {_left(reader, first.eta)}", first.eta
    title, more = f"{first.name or 'reservation'} {first.id}", command(reader.app, "why", first.id)
    made = obstacle("ordered", found.label, title=title, state=state, command=more)
    return replace(made, ends=due, ahead=first.uid)


def _parent(request: Request, label: str) -> Obstacle:
    parent = next((x for x in request.held if label in x.needs), request.held[0])
    holds = f"holds {phrases.amounts({label: parent.needs.get(label, 0)}, sizes(request.shape))}"
    if label == SLOTS:
        holds = "holds a slot"
    elif family(label) == ONE_PER_HOST:
        holds = f"is the one {label.partition(':')[2]}"
    case = "parent.further" if request.shape.within else "parent"
    return obstacle(case, label, title=parent.title, holds=holds, host=parent.host)


class OfHosts:
    def __init__(
        self,
        reader: Reader,
        request: Request,
        reply: HostsReply,
        tags: Callable[[], Sequence[Tags]],
    ) -> None:
        """`tags` gives those of every host that is known or configured."""
        self._reader, self._request, self._reply, self._tags = reader, request, reply, tags
        self._shape, self._sizes = request.shape, sizes(request.shape)
        self.needs = f"needs {asks(request.shape, reply.own)}"
        # Those that are no further from taking a part than all are from taking the request.
        passed = HOST_CAUSES[: HOST_CAUSES.index(reply.cause)] if reply.cause else HOST_CAUSES
        self._able = [x for x in reply.hosts if x.cause not in passed]

    def __iter__(self) -> Iterator[Obstacle]:
        """The most telling first."""
        reply = self._reply
        match reply.cause:
            case None:
                repair = self._command("check", "--repair")
                yield from [obstacle("stalled", command=repair)] * reply.is_stalled
            case "no_match" | "too_big" | "offline":
                yield self._untagged() or self._unfit()
            case "lowered":
                yield self._lowered()
            case "parent":
                yield _parent(self._request, reply.labels[0])
            case "lender":
                yield self._lender(reply.labels[0])
            case "hosts_full":
                yield from map(self._full, reply.labels)
                others: tuple[HostCause, ...] = ("backed_off", "draining", "offline")
                yield from (self._refusal(cause) for cause in others if self._with(cause))
            case "hold_back":
                yield replace(self._hold_back(), line=reply.line)
            case cause:
                yield self._refusal(cause)

    def _refusal(self, cause: HostCause) -> Obstacle:
        answers = self._with(cause) or self._able
        host, bundle = answers[0].name, self._shape.bundles[answers[0].part]
        subject = {"unknown_task": bundle.name, "unknown_queue": bundle.queue}.get(cause)
        record = self._reader.record("hosts", host, Host) if cause == "backed_off" else None
        facts = {"task": bundle.name, "fault": record and fault(record), "host": host}
        return self._make(cause, subject, answers, command=self._command("resume", host), **facts)

    def _hold_back(self) -> Obstacle:
        if self._reply.lenders:
            return obstacle("hold_back.lent", needs=f"needs {asks(self._shape)}")
        line, answers = backlog.line(self._reader, self._reply.line), self._with("hold_back")
        left = ((line and line.hold and line.hold.ends) or 0) - self._reader.now
        may_backfill = self._shape.kind == "task" and THREAD_SLOTS not in self._reply.own
        case = "hold_back.timed" if left > 0 and may_backfill else "hold_back"
        return self._make(case, None, answers or self._able, left=phrases.duration(left / 1e6))

    def _untagged(self) -> Obstacle | None:
        for part, bundle in enumerate(self._shape.bundles):
            refusals = {x.cause for x in self._reply.hosts if x.part == part}
            is_first = bundle.key not in {x.key for x in self._shape.bundles[:part]}
            if not bundle.where or not is_first or refusals - {"no_match"}:
                continue
            if not any(satisfies(tags, bundle.where) for tags in self._tags()):
                lack = lack_in_a_clause(bundle.where, self._tags())
                is_known = self._reader.meta.workers or any(self._tags())
                return obstacle("untagged", needs=self.needs, lack=lack) if is_known else None
            if not bundle.on_host and not self._reply.lenders:
                return obstacle("offline.tagged", needs=self.needs)
        return None

    def _unfit(self) -> Obstacle:
        """The online hosts could not run it even if idle."""
        reply, size = self._reply, len(self._shape.bundles)
        big = _names([x for x in reply.hosts if x.cause not in ("no_match", "too_big")])
        facts: dict[str, object] = {"needs": self.needs, "big": len(big), "are": _are(big)}
        if offline := _names(self._with("offline")):
            case = "offline.some" if reply.cause == "offline" else "offline.few"
            facts |= {"online": len(big) - len(offline), "known": count(len(big), "known host")}
            return obstacle(case, where=listing(offline, "or" if size == 1 else "and"), **facts)
        if not self._reader.meta.workers or reply.lenders:
            return obstacle("too_big.lent" if reply.lenders else "offline.all", **facts)
        for part in sorted({x.part for x in reply.hosts}) or [0]:
            allowed = [x for x in reply.hosts if x.part == part and x.cause != "no_match"]
            if not allowed:
                return obstacle("offline.name", **facts)
            for label in sorted(allowed[0].offers, key=lambda x: (x == SLOTS, x)):
                best = max(allowed, key=lambda x: x.offers[label].free)
                if best.cause == "too_big" and (offer := best.offers[label]).short:
                    facts |= {"most": self._amount(offer.free, label), "host": best.name}
                    none = "too_big.threads" if label == THREAD_SLOTS else "too_big.none"
                    made = obstacle("too_big" if offer.free else none, label, **facts)
                    return replace(made, short=offer.short)
        is_spread_too_far = self._shape.strategy == "strict_spread" and len(big) < size
        if big and reply.labels == [SLOTS] and not is_spread_too_far:
            raise_them = self._command("set", "slots=N", "--host", "HOST")
            return obstacle("too_big.slots", SLOTS, command=raise_them, **facts)
        case, known = "too_big.layout" if big else "too_big.apart", _names(reply.hosts)
        if big and is_spread_too_far:
            case = "too_big.all" if big == known else "too_big.few"
        return obstacle(case, known=count(len(known), "known host"), **facts)

    def _lowered(self) -> Obstacle:
        answers = self._with("lowered") or self._able
        live = LiveQuotas(self._reader, _names(answers))
        for label in (*self._reply.labels, *self._reply.own):
            for answer in self._lacking(label):
                set_for = live.on(answer.name)
                if (set_on := label if label in set_for else family(label)) in set_for:
                    quota = answer.offers[label].quota
                    return obstacle(
                        "paused.lowered",
                        label,
                        needs=self.needs,
                        limit=f"the quota of {label} on {answer.name}",
                        to=self._amount(quota, label),
                        set_on=set_on,
                        command=self._command("reset", set_on, "--host", set_for[set_on]),
                    )
        # It has been reset since the hosts answered.
        return obstacle("hosts_full.unasked")

    def _lender(self, label: str) -> Obstacle:
        offer = self._lacking(label)[0].offers[label]
        most = self._amount(offer.free, label)
        state = self._room() or f"the most {label} that is free in one piece is {most}"
        case = "lender.slots" if label == SLOTS else "lender"
        made = obstacle(case, label, needs=f"needs {asks(self._shape)}", state=state)
        return replace(made, short=offer.short or None, lenders=tuple(self._reply.lenders))

    def _full(self, label: str) -> Obstacle:
        lacking = self._lacking(label)
        if label in ANY_SLOTS:
            roomy = [x for x in lacking if sum(bool(y.short) for y in x.offers.values()) == 1]
            lacking = roomy or lacking
        names, host, offer = _names(lacking), lacking[0].name, lacking[0].offers[label]
        most, short = self._amount(offer.free, label), self._amount(offer.short, label)
        needs = f"needs {self._amount(offer.amount, label)} {label} on one host"
        state = f"none is free on {listing(names, 'or')}"
        if offer.free > 0:
            state = f"the most that is free is {most}, on {host}, so it is {short} short"
        if room := self._room():
            state, needs = f"{room}: {label} is in use on {listing(names)}", self.needs
        # A higher quota does not make hardware.
        case = "hosts_full" + ".quota" * (label not in BUILT_IN and not offer.has_devices)
        more, idle = offer.short or offer.amount, dict[str, str]()
        if label in ANY_SLOTS:
            case = "slots.gang" if room else "slots" + ".threads" * (label == THREAD_SLOTS)
            if not room and (found := self._idle_cap(len(names))):
                case, (more, idle) = case + ".cap", found
        elif family(label) == ONE_PER_HOST:
            case = "hosts_full.one"
        enough = at_least(offer.quota + more, label in self._sizes)
        raise_it = self._command("set", f"{label}={enough}", "--host", host)
        facts = {"needs": needs, "state": state, "task": label.partition(":")[2]}
        made = self._make(case, label, lacking, command=raise_it, **facts, **idle)
        return replace(made, short=offer.short or None, hosts=tuple(names))

    def _idle_cap(self, hosts: int) -> tuple[int, dict[str, str]] | None:
        """The request's tightest cap: how many more slots on each host fill it, and its figures."""
        needs = self._shape.bundles[0].needs
        plain = [label for label in needs if family(label) == label]
        rooms = [
            (cap.free // needs[label], label, cap.whole, cap.used)
            for label, state in read_labels(self._reader, plain, {}).items()
            if (cap := state.cap) and cap.whole
        ]
        if not rooms or min(rooms)[0] < 1:
            return None
        calls, label, whole, used = min(rooms)
        figures = {"cap": self._amount(whole, label), "used": self._amount(used, label)}
        return -(-calls // hosts) * UNIT, {"capped": label, **figures}

    def _lacking(self, label: str) -> list[HostAnswer]:
        """The able hosts that are short of the label, or else all of them; the closest first."""
        asked = [x for x in self._able if label in x.offers]
        found = [x for x in asked if x.cause == self._reply.cause and x.offers[label].short]
        return sorted(found or asked, key=lambda x: x.offers[label].short)

    def _make(
        self, case: str, subject: str | None, answers: list[HostAnswer], **facts: object
    ) -> Obstacle:
        names = _names(answers)
        hosts = {"all": listing(names), "any": listing(names, "or"), "are": _are(names)}
        return obstacle(case, subject, **{"needs": self.needs, **hosts, **facts})

    def _room(self) -> str:
        size = len(self._shape.bundles)
        return f"there is room for {self._reply.room} of {size} now" if size > 1 else ""

    def _with(self, cause: HostCause) -> list[HostAnswer]:
        return [x for x in self._reply.hosts if x.cause == cause]

    def _amount(self, units: int, label: str) -> str:
        return format_amount(max(units, 0), label in self._sizes)

    def _command(self, *words: str) -> str:
        return command(self._reader.app, *words)


def _names(answers: list[HostAnswer]) -> list[str]:
    return sorted({answer.name for answer in answers})


def _are(names: Collection[str]) -> str:
    return "is" if len(names) == 1 else "are"
