"""The words for notices to stop: who is being moved, for whom, and until when."""

from collections.abc import Iterator
from dataclasses import replace

from celery_allot.ledger import backlog
from celery_allot.ledger.reader import Reader
from celery_allot.ledger.schema.hosts import Worker
from celery_allot.ledger.schema.lines import Line
from celery_allot.ledger.schema.tasks import Task, Throttles
from celery_allot.ledger.shapes import SPARE, grace_in
from celery_allot.ledger.transitions import SECOND
from celery_allot.model import phrases
from celery_allot.model.moving import MOVES, USUAL_GRACE
from celery_allot.model.reasons import Obstacle, obstacle
from celery_allot.reports.data import ready_at

_CAUSES = {
    "shutdown": "a worker is shutting down",
    "evicted": "a host is being emptied, or a member of its gang has gone back in line",
    "preempted": "it is preempted",
    "wall_time": "a worker's wall time is ending",
    "time_limit": "a time limit is near",
    "revoked": "it was revoked",
}


def of_line(reader: Reader, line: Line | None) -> Obstacle | None:
    """For a line that waits for its victims, for a warm process, or for more calls."""
    if line and (line.wait_set or "").startswith("warm:"):
        return obstacle("warm")
    if line and (line.wait_set or "").startswith("batch:"):
        bundle, head = line.shape.bundles[0], backlog.head(reader, line)
        ends = (ready_at(head) if head else reader.now) + (bundle.batch_wait or 0)
        left = phrases.duration(max(ends - reader.now, 0) / SECOND)
        return replace(obstacle("batch", size=bundle.batch, left=left), ends=ends)
    leases = reader.tasks(line.victims or line.awaits).values() if line else ()
    victims = [x for x in leases if x.notice]
    if not victims:
        return None
    names = phrases.listing([f"{x.name}[{x.id}] on {x.host}" for x in victims])
    left = phrases.duration(max(_left(reader, each) for each in victims))
    return obstacle("preempting", victims=names, are="are" if victims[1:] else "is", left=left)


def notes(reader: Reader, task: Task) -> Iterator[str]:
    if task.throttled:
        yield throttles(task.throttled)
    elif task.moves:
        yield f"It has gone back in line {phrases.count(task.moves, 'time')} after it had started."
    if task.state == "waiting" and task.request.priority >= SPARE:
        yield "It is preemptible, so it waits behind every request that is not."
    if task.notice:
        line = backlog.line(reader, task.notice.line)
        head = backlog.head(reader, line) if line else None
        cause = _CAUSES[task.notice.why]
        if head:
            cause += f" for {head.name or head.kind}[{head.id}]"
        is_moved = task.notice.why in MOVES and grace_in(task.shape) is not None
        left = phrases.duration(_left(reader, task))
        then = f" It goes back in line within {left}." * (is_moved or task.notice.is_binding)
        yield f"It has notice to stop: {cause}.{then}"
    elif worker := reader.record("workers", task.worker, Worker):
        grace = grace_in(task.shape)
        then = ""
        if grace is not None:
            then = f" It goes back in line within {phrases.duration(grace / SECOND)} of that."
        if worker.closing:
            yield f"It has notice to stop: its worker is shutting down.{then}"
        elif task.token <= worker.evicted:
            yield f"It has notice to stop: {task.host} is being emptied.{then}"


def throttles(found: Throttles) -> str:
    times = phrases.count(found.times, "time")
    return f"The service behind {found.label} has refused it {times}, which spent no retry."


def _left(reader: Reader, task: Task) -> float:
    assert task.notice
    grace = grace_in(task.shape)
    seconds = USUAL_GRACE if grace is None else grace / SECOND
    return max(seconds - (reader.now - task.notice.since) / SECOND, 0)
