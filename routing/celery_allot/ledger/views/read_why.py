"""Reads a Why."""

import dataclasses
from collections import Counter
from collections.abc import Iterator

from celery_allot.ledger.codec import Record, unpack
from celery_allot.ledger.views.data import numbers, ready_at, seconds
from celery_allot.ledger.views.history import attempts, history_of
from celery_allot.ledger.views.holders import reason, reason_with_holders
from celery_allot.ledger.views.lines import line_id
from celery_allot.ledger.views.reader import Reader, raw, text
from celery_allot.ledger.views.snapshot import Kin, read_cluster
from celery_allot.ledger.views.why import Place, Reason, Why
from celery_allot.model import phrases
from celery_allot.model.obstacles import obstacles
from celery_allot.model.plans import outline
from celery_allot.model.reasons import READY, Obstacle
from celery_allot.model.settings import Settings

_ENDINGS = {
    "success": "succeeded",
    "failure": "failed",
    "retry": "asked for a retry",
    "again": "was sent back to run again",
    "ignored": "ended with no result, by Ignore or replace()",
    "skipped": "was skipped by its worker",
    "revoked": "was revoked",
    "expired": "expired",
    "lost": "was lost with its worker",
    "died": "lost its process",
    "oom": "ran out of memory",
    "gang": "was stopped, because another member of its gang failed",
    "closed": "was stopped, because its reservation closed",
    "gone": "could not run, because its host is gone",
    "incomplete": "could not run, because the rest of its gang was never sent",
    "forgotten": "was stopped, because Redis lost the state of its gang",
}
_UNKNOWN = (
    "The ledger holds only tasks that ask for something, such as resources or one_per_host, and "
    "reservations that are open.",
    "This may be an ordinary task, one that is still on the broker, or one that has dropped out "
    "of the history (allot_history).",
)


def find(reader: Reader, task_id: str) -> Record | None:
    """The latest submission with that id."""
    sub = reader.fields("ids", [task_id]).get(task_id)
    return None if sub is None else reader.record("tasks", text(sub))


def read_why(reader: Reader, settings: Settings, task_id: str) -> Why:
    record = find(reader, task_id)
    if record is None:
        return _ended(reader, task_id)
    gang = reader.record("tasks", record["gang"]) if "gang" in record else None
    # A member does not wait itself: its gang does.
    asker = gang if gang and record["state"] == "member" else record
    shape, state = unpack(asker["shape"]), record["state"]
    kind, name = record.get("kind", "task"), record.get("name") or record.get("holder")
    asked = outline(shape)
    totals: Counter[str] = Counter()
    for bundle in shape["bundles"]:
        totals.update(dict(bundle["needs"]))
    hosts = [record["host"]] if "needs" in record else [x[0] for x in record.get("peers", ())]
    since = record.get("claimed") or (record["granted"] if hosts else ready_at(asker))
    length, where = _ago(reader, since), phrases.listing(list(dict.fromkeys(hosts)))
    words = {
        "granted": f"was granted to {where} {length} ago, and its worker has not yet claimed it",
        "running": f"has been running on {where} for {length}",
        "held": f"has been held on {where} for {length}",
        "ending": f"{_ending(record.get('ending', {}).get('why'))}, and a worker is to store that",
    }
    if state == "ending" and not reader.meta.get("workers"):
        words[state] += ", but none is online"
    earlier = history_of(reader, task_id) if _has_past(record) else []
    why = Why(
        id=task_id,
        now=seconds(reader.now),
        state=state if state in words else "waiting",
        text=f"{_title(kind, name, task_id)} {words.get(state, f'has been waiting for {length}')}.",
        kind=kind,
        name=name,
        since=seconds(since),
        asks=phrases.request(asked),
        resources=numbers(totals, asked.sizes),
        hosts=tuple(hosts),
        notes=tuple(_notes(reader, record, gang, shape)),
        attempts=tuple(attempts([*earlier, *[record] * ("needs" in record)], reader.now)),
    )
    if why.state != "waiting":
        return why
    place, reasons = _waiting(reader, settings, asker, shape)
    return dataclasses.replace(why, place=place, reasons=reasons)


def not_in_line(reader: Reader, record: Record) -> Obstacle | None:
    if record["state"] == "delayed":
        left = phrases.duration(seconds(record["eta"] - reader.now))
        return Obstacle("eta", f"it gets in line at its ETA, in {left}")
    if record["state"] == "after":
        return Obstacle("after", "it is a retry or a replacement, and its sender still runs")
    if record["state"] == "forming":
        forming = reader.record("forming", record["forming"]) or {"count": "some", "size": "its"}
        sent = f"its gang has {forming['count']} of {forming['size']} members so far"
        return Obstacle("forming", sent, "It fails if the rest do not come within a minute.")
    return None


def _waiting(
    reader: Reader, settings: Settings, record: Record, shape: Record
) -> tuple[Place | None, tuple[Reason, ...]]:
    if early := not_in_line(reader, record):
        return None, (reason(early),)
    line = reader.record("lines", line_id(record["shape"])) or {}
    place = _place(reader, line, record["sub"]) if line else None
    cluster, kin = read_cluster(reader, settings, [shape]), Kin(reader, [shape])
    plan = kin.plan(shape, cluster, line.get("order", float("inf")))
    reasons = tuple(
        reason_with_holders(reader, each, shape, cluster, kin, each.subject in plan.sizes)
        for each in obstacles(plan, cluster)
    )
    return place, reasons or (reason(READY),)


def _place(reader: Reader, line: Record, sub: str) -> Place | None:
    key, room = reader.key("line", line["id"]), reader.key("room", line.get("room", ""))
    rank, length, ahead = reader.many(
        [("ZRANK", key, raw(sub)), ("ZCARD", key), ("ZRANK", room, line["id"])]
    )
    return None if rank is None else Place(rank + 1, max(length, rank + 1), ahead or 0)


def _notes(reader: Reader, record: Record, gang: Record | None, shape: Record) -> Iterator[str]:
    if gang:
        size = len(gang["members"])
        yield f"It is rank {record['rank']} of a gang of {size}, which starts all at once."
    if "within" in shape:
        lender = reader.record("tasks", shape["within"]["sub"])
        if lender:
            what = "the lease of" if "token" in shape["within"] else "the reservation"
            yield f"It runs within {what} {lender['id']}."
    line = reader.record("lines", line_id((gang or record)["shape"])) or {}
    if "hold" in line and line["head"] == (gang or record)["sub"]:
        where = [*(f"the cap on {x}" for x in line["hold"]["caps"]), *line["hold"]["hosts"]]
        yield f"Later requests no longer overtake it: room is held back on {phrases.listing(where)}."
    for label, ids in dict(record.get("devices", ())).items():
        yield f"It holds {label} {', '.join(ids)}."
    if "stop" in record:
        yield f"It {_ending(record['stop']['why'])}, and keeps its lease until it has stopped."
    if "expires" in record and record["state"] not in ("running", "ending"):
        yield f"It expires in {phrases.duration(seconds(record['expires'] - reader.now))}."
    worker = reader.record("workers", record["worker"]) if "worker" in record else None
    if worker and reader.now - worker["heard"] > worker["period"] / 2:
        yield (
            f"Its worker, {worker['name']}, has been silent for {_ago(reader, worker['heard'])}. "
            f"The lease is freed after {phrases.duration(seconds(worker['period']))} of silence."
        )


def _has_past(record: Record) -> bool:
    """Whether this submission has ended before. Searching the history is the slow part."""
    deliveries = int(record.get("deliveries", 0))
    return record["state"] == "ending" or deliveries > ("claimed" in record)


def _ended(reader: Reader, task_id: str) -> Why:
    now, entries = seconds(reader.now), history_of(reader, task_id)
    if not entries:
        unknown = f"The ledger knows no task or reservation with the id {task_id}."
        return Why(task_id, now, "unknown", unknown, notes=_UNKNOWN)
    found = attempts(entries, reader.now)
    last, ago = found[-1], _ago(reader, entries[-1]["ended"])
    return Why(
        id=task_id,
        now=now,
        state="ended",
        text=f"{_title('task', last.name, task_id)} ended {ago} ago: it {_ending(last.outcome)}.",
        kind="task",
        name=last.name,
        since=last.ended,
        resources=last.resources,
        hosts=(last.host,) if last.host else (),
        attempts=tuple(found),
    )


def _title(kind: str, name: str | None, task_id: str) -> str:
    return f"{kind.title()} {task_id}" + (f" ({name})" if name else "")


def _ending(outcome: str | None) -> str:
    return _ENDINGS.get(outcome or "", f"ended as {outcome}")


def _ago(reader: Reader, moment: int) -> str:
    return phrases.duration(seconds(reader.now - moment))
