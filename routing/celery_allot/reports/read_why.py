"""Reads a Why."""

import dataclasses
import re
from collections import Counter
from collections.abc import Iterator

from celery_allot.ledger import backlog, failures
from celery_allot.ledger.reader import Reader
from celery_allot.ledger.runs import StoredRun
from celery_allot.ledger.schema.base import text
from celery_allot.ledger.schema.hosts import Worker
from celery_allot.ledger.schema.lines import Line
from celery_allot.ledger.schema.requests import NOWHERE
from celery_allot.ledger.schema.tasks import Forming, Task
from celery_allot.model import phrases
from celery_allot.model.labels import ANY_SLOTS
from celery_allot.model.limits import KINDS
from celery_allot.model.reasons import Obstacle, obstacle
from celery_allot.model.settings import Settings
from celery_allot.reports import moves
from celery_allot.reports.data import numbers, ready_at, seconds
from celery_allot.reports.estimate import estimate_start, lines_like
from celery_allot.reports.explain import Explainer, of_any
from celery_allot.reports.history import as_entry, attempts, history_of, whole_ids
from celery_allot.reports.holders import blockage, reason
from celery_allot.reports.read_hosts import quiet_after, silence
from celery_allot.reports.requests import asks, sizes
from celery_allot.reports.why import Place, Why

_HOSTS_IN_USE = 1000
_MERGES_FOLLOWED = 100
_ENDINGS = {
    "success": "succeeded",
    "failure": "failed",
    "retry": "asked for a retry",
    "again": "was sent back to run again",
    "moved": "went back to its place in line",
    "ignored": "ended with no result, by Ignore or replace()",
    "skipped": "was skipped by its worker",
    "merged": "was merged into another call with its unique key",
    "sharing": "has ended or was replaced, and calls that were merged into it await its outcome",
    "revoked": "was revoked",
    "expired": "expired",
    "lost": "was lost with its worker",
    "timeout": "passed its hard time limit",
    "died": "lost its process",
    "oom": "ran out of memory",
    "gang": "was stopped, because another member of its gang failed",
    "closed": "was stopped, because its reservation closed",
    "outside": "could not run, because it now asks for more than its lender holds",
    "gone": "could not run, because its host is gone",
    "incomplete": "could not run, because the rest of its gang was never sent",
    "forgotten": "was stopped, because Redis lost the state of its gang",
}
SHORT_ID = re.compile("[0-9a-f]{8}")
UNKNOWN = (
    "The ledger holds only tasks that ask for something, such as resources or one_per_host, and "
    "reservations that are open.",
    "This may be an ordinary task, one that is still on the broker, or one that has dropped out "
    "of the history (allot_history).",
)


def read_why(reader: Reader, settings: Settings, task_id: str) -> Why:
    task = next(iter(backlog.find(reader, [task_id])), None)
    if task is None:
        return _ended(reader, settings, task_id)
    if task.into and task.state == "after":
        return _merged(reader, settings, task)
    if task.leader and (first := reader.task(task.leader)):
        its, title = _read(reader, settings, first), _title("task", task.name, task.id, task.shadow)
        text = f"{title} is in the batch of {first.id}. {its.text}"
        return dataclasses.replace(its, id=task.id, text=text, attempts=())
    return _read(reader, settings, task)


def _leader(reader: Reader, task: Task) -> Task | None:
    uid = task.into and reader.fields("parties", [task.into]).get(task.into)
    return reader.task(text(uid)) if uid else None


def _merged(reader: Reader, settings: Settings, task: Task) -> Why:
    """It waits for whatever the call that it was merged into waits for."""
    leader = _leader(reader, task)
    for _ in range(_MERGES_FOLLOWED):
        if not (leader and leader.into and leader.state == "after"):
            break
        leader = _leader(reader, leader)
    title = _title("task", task.name, task.id, task.shadow)
    own = Why(task.id, seconds(reader.now), "waiting", "", "task", task.name, seconds(task.at))
    if leader is None or leader.ending:
        how = f"{leader.id}, which has ended" if leader else "another call, which has ended"
        return dataclasses.replace(
            own, text=f"{title} was merged into {how}, and awaits its outcome."
        )
    merged = f"{title} was merged into {leader.id}, and gets its outcome."
    if leader.into:
        return dataclasses.replace(own, text=merged, notes=("That was merged into a later call.",))
    its = _read(reader, settings, leader)
    return dataclasses.replace(its, id=task.id, name=task.name, text=f"{merged} {its.text}")


def _read(reader: Reader, settings: Settings, task: Task) -> Why:
    task_id, gang = task.id, reader.task(task.gang)
    # A member does not wait itself: its gang does.
    asker = gang if gang and task.state == "member" else task
    shape, line = asker.request, backlog.line(reader, backlog.line_of(asker))
    got = shape.options[task.option - 1] if task.needs and task.option else shape
    totals = sum((Counter(bundle.needs) for bundle in got.bundles), Counter[str]())
    hosts = [task.host] if task.needs and task.host else [peer.host for peer in task.peers]
    since = task.claimed or (hosts and task.granted) or ready_at(asker)
    length, where = _ago(reader, since), phrases.listing(list(dict.fromkeys(hosts)))
    hosts = [host for host in hosts if host != NOWHERE]
    ending = _ending(task.ending.why) if task.ending else ""
    words = {
        "granted": f"was granted {length} ago on {where}, whose worker has not yet claimed it",
        "running": f"has been running on {where} for {length}",
        "held": f"has been held{f' on {where}' * bool(hosts)} for {length}",
        "ending": f"{ending}; a worker has yet to act on that",
    }
    if task.ending and not reader.known(reader.table("profiles")[0], [f"task:{task.name}"]):
        words["ending"] += ", and none is online" + " that has the task" * bool(reader.meta.workers)
    earlier = history_of(reader, task_id) if task.kind == "task" else []
    # The attempt may have ended since its record was read.
    earlier = [x for x in earlier if not hosts or x.granted != task.granted]
    name, state = task.name or task.holder, words.get(task.state, f"has been waiting for {length}")
    why = Why(
        id=task_id,
        now=seconds(reader.now),
        state=task.state if task.state in words else "waiting",
        text=f"{_title(task.kind, name, task_id, task.shadow)} {state}.",
        kind=task.kind,
        name=name,
        since=seconds(since),
        asks=asks(shape),
        resources=numbers(totals, sizes(shape)),
        hosts=tuple(hosts),
        notes=(*_notes(reader, task, asker, gang, line), *_silence(reader, task)),
        attempts=tuple(attempts(earlier + [as_entry(task)] * bool(task.needs), reader.now)),
    )
    if why.state != "waiting":
        return why
    if early := _not_in_line(reader, asker):
        start = None
        if asker.state == "delayed" and (asker.eta or 0) > reader.now:
            # Hosts are not asked: they may be others by then.
            limits = Explainer(reader, settings, budget=0).by_option(shape)
            start = estimate_start(reader, asker, lines_like(reader, asker), limits, is_first=False)
        return dataclasses.replace(
            why, reasons=(reason(reader, early),), estimated_start=start and seconds(start)
        )
    explainer = Explainer(reader, settings, sample=_HOSTS_IN_USE)
    found, parents = explainer.by_option(shape, backlog.line_of(asker)), explainer.ancestors(shape)
    reasons = tuple(
        reason(reader, each, sizes(shape), parents) for each in of_any(found) or [obstacle("ready")]
    )
    like = lines_like(reader, asker)
    at = backlog.place(reader, line, asker, like) if line else None
    place = Place(*at) if at else None
    start = estimate_start(reader, asker, like, found, not place.lines_ahead) if place else None
    return dataclasses.replace(
        why, place=place, reasons=reasons, estimated_start=start and seconds(start)
    )


def _not_in_line(reader: Reader, task: Task) -> Obstacle | None:
    if task.state == "delayed" and task.eta:
        ago, left = _ago(reader, task.eta), phrases.duration(seconds(task.eta - reader.now))
        if task.debounce and task.eta >= reader.now and not task.first_sent:
            return obstacle("debounce.behind" if task.is_behind else "debounce", left=left)
        return obstacle("eta.past" if task.eta < reader.now else "eta", ago=ago, left=left)
    if task.state == "forming":
        gang = reader.record("forming", task.forming, Forming)
        return obstacle("forming", sent=f"{gang.count} of {gang.size}" if gang else "some")
    return obstacle("after") if task.state == "after" else None


def _notes(
    reader: Reader, task: Task, asker: Task, gang: Task | None, line: Line | None
) -> Iterator[str]:
    if gang:
        hosts = phrases.listing(list(dict.fromkeys(peer.host for peer in gang.peers)))
        what = f"which runs on {hosts}" if hosts else "which starts all at once"
        yield f"It is rank {task.rank} of a gang of {len(gang.members)}, {what}."
    if (within := asker.request.within) and (lender := reader.task(within.uid)):
        yield f"It runs within {'the lease of' if within.token else 'the reservation'} {lender.id}."
    if line and line.hold and line.head == asker.uid and not (line.victims or line.awaits):
        held = (each.partition(":") for each in line.hold.limits)
        where = [KINDS[kind].title.replace("The", "the").format(x) for kind, _, x in held]
        where += line.hold.hosts
        where += ["the reservation or lease it runs within"] * bool(line.hold.lenders)
        yield f"Later requests cannot overtake it: room is held back on {phrases.listing(where)}."
        if line.hold.ends and line.hold.ends > reader.now:
            left = phrases.duration(seconds(line.hold.ends - reader.now))
            yield (
                f"Time limits free that room within {left}, and tasks whose own limits end sooner "
                "use it until then."
            )
    if task.party and (merged := reader.many([("ZCARD", reader.key("party", task.party))])[0]):
        yield f"Its outcome also goes to {phrases.count(merged, 'call')} merged into it."
    if activity := task.activity:
        if activity.lacks_process:
            yield (
                "Its body has not begun. It was in a shared process that died, so it waits for "
                "its host to have room for a process of its own."
            )
        yield from [f"It is in the phase {activity.phase}."] * bool(activity.phase)
        yield from [f"Its latest update_state is {activity.state}."] * bool(activity.state)
    yield from filter(None, [blockage(task)])
    if task.batch:
        yield f"It runs in a batch of {len(task.batch) + 1:,} calls."
    if task.batch_most:
        yield f"It now shares a batch with {task.batch_most - 1:,} others at most, after a crash."
    if task.needs and task.option:
        yield f"It got request {task.option} of its list."
    for label, ids in task.devices.items():
        yield f"It holds {label} {', '.join(ids)}."
    for label in task.released:
        kept = ", but keeps it for now, as it is lent or borrowed" * (label in task.needs)
        yield f"It has released {label}{kept}."
    yield from moves.notes(reader, task)
    if task.run and (state := StoredRun(reader.client, task.run).state()):
        yield f"It is a chunk of the run {state.name}, and takes its items once it runs."
    if task.stop:
        yield f"It {_ending(task.stop.why)}, and keeps its lease until it has stopped."
    if task.expires and task.state not in ("running", "ending"):
        yield f"It expires in {phrases.duration(seconds(task.expires - reader.now))}."


def _silence(reader: Reader, task: Task) -> Iterator[str]:
    worker, meta = reader.record("workers", task.worker, Worker), reader.meta
    if worker and silence(worker, reader.now):
        yield (
            f"Its worker, {worker.name}, has been silent for {_ago(reader, worker.heard)}. "
            f"Another worker frees the lease after {phrases.duration(seconds(worker.period))} "
            "of silence."
        )
    if (
        meta.heard
        and not task.holder_id
        and meta.period
        and reader.now - meta.heard > min(quiet_after(meta.period), meta.period / 2)
    ):
        yield (
            f"No worker has reached the ledger for {_ago(reader, meta.heard)}, and "
            "nothing changes until one does. Check that workers run and can reach Redis."
        )


def _ended(reader: Reader, settings: Settings, task_id: str) -> Why:
    now, entries = seconds(reader.now), history_of(reader, task_id)
    kept, notes = failures.find(reader, task_id), []
    if kept and kept.ending:
        again = phrases.command(reader.app, "replay", task_id)
        notes.append(f"It is kept as failed. To send it again: {again}")
        if not entries:
            title = _title("task", kept.name, task_id, kept.shadow)
            text = f"{title} has failed: {kept.ending.error}"
            return Why(task_id, now, "ended", text, "task", kept.name, notes=tuple(notes))
    if not entries:
        whole = whole_ids(reader, task_id) if SHORT_ID.fullmatch(task_id) else []
        if len(whole) == 1:
            return read_why(reader, settings, whole[0])
        if whole:
            several = f"Several ids start with {task_id}: {phrases.listing(whole)}. Give one whole."
            return Why(task_id, now, "unknown", several)
        unknown = f"The ledger knows no task or reservation with the id {task_id}."
        return Why(task_id, now, "unknown", unknown, notes=UNKNOWN)
    found = attempts(entries, reader.now)
    needs = {k: v for k, v in sorted(entries[-1].needs.items()) if k not in ANY_SLOTS}
    last, ago = found[-1], _ago(reader, entries[-1].ended)
    title = _title("task", last.name, task_id, last.shadow)
    return Why(
        id=task_id,
        now=now,
        state="ended",
        text=f"{title} ended {ago} ago: it {_ending(last.outcome)}.",
        kind="task",
        name=last.name,
        since=last.ended,
        asks=phrases.amounts(needs, {"memory", *entries[-1].sizes}) or None,
        resources=last.resources,
        hosts=(last.host,) if last.host else (),
        notes=(*map(moves.throttles, filter(None, [entries[-1].throttled])), *notes),
        attempts=tuple(found),
    )


def _title(kind: str, name: str | None, task_id: str, shadow: str | None) -> str:
    shown = f", shown as {shadow}" if shadow and shadow != name else ""
    return f"{kind.title()} {task_id}" + (f" ({name}{shown})" if name else "")


def _ending(outcome: str) -> str:
    return _ENDINGS.get(outcome, f"ended as {outcome}")


def _ago(reader: Reader, moment: int) -> str:
    return phrases.duration(seconds(reader.now - moment))
