"""Reads a Status."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence

from celery_allot.ledger import backlog
from celery_allot.ledger.reader import Reader
from celery_allot.ledger.schema.lines import Line
from celery_allot.ledger.schema.tasks import Task
from celery_allot.model.labels import family
from celery_allot.model.reasons import KINDS
from celery_allot.model.settings import Settings
from celery_allot.reports import in_use
from celery_allot.reports.changes import read_changes
from celery_allot.reports.data import ready_at, seconds
from celery_allot.reports.lines import Blocked, explain_lines, faces, first_call
from celery_allot.reports.read_hosts import named_hosts, read_hosts, running
from celery_allot.reports.requests import asks
from celery_allot.reports.status import SHOWN, GroupStatus, Status, WaitGroup
from celery_allot.reports.windows import caps_wait_until, read_pauses

MOST_GROUPS = 200
_NAMES = 3


def read_status(reader: Reader, settings: Settings) -> Status:
    hosts, waiting = read_hosts(reader, named_hosts(settings)), backlog.counts(reader)
    records, more_lines = backlog.scan_lines(reader)
    uids, more_groups = reader.members(["groups"], MOST_GROUPS)
    groups = sorted(reader.tasks(uids).values(), key=lambda x: (x.state != "held", x.seq))
    if more_lines:
        records = _with_lines_of(reader, groups[:SHOWN], records)
    lines = explain_lines(reader, settings, records)
    delayed = backlog.delayed_count(reader)
    caps, more_labels = in_use.read_caps(reader, settings, hosts, waiting, _held_up(lines))

    explained = sum(line.length for line in lines)
    in_line = max(waiting.get("", 0), explained) if more_lines else explained
    reasons = list(_reasons(reader, lines))
    if delayed:
        reasons.append(WaitGroup("eta", KINDS["eta"], delayed, (), None, None, "", ""))
    notes = {
        f"The reasons, and who is first, are from a sample: {explained:,} of the {in_line:,} "
        "waiting requests. allot why explains any other.": more_lines,
        f"Only {MOST_GROUPS} of the gangs and reservations were read.": more_groups,
        "Some keys with a limit of their own are left out. allot keys lists them.": more_labels,
    }
    recovery, born = reader.meta.recovery, seconds(reader.meta.born) or None
    pauses = read_pauses(reader)
    return Status(
        now=seconds(reader.now),
        ledger=f"{reader.client.address} (keys {reader.client.keys.outer}*)",
        running=running(reader, hosts).total(),
        waiting=in_line,
        delayed=delayed,
        recovery_ends=seconds(recovery.deadline) if recovery else None,
        caps_wait_until=seconds(caps_wait_until(reader) or 0) or None,
        reasons=tuple(sorted(reasons, key=lambda group: -group.count)),
        caps=caps,
        pauses=pauses,
        changes=tuple(read_changes(reader, settings, hosts, pauses)),
        born=born,
        emptied=born if reader.meta.recovered_from else None,
        groups=tuple(_groups(reader, groups, {x.part.line: x.obstacle.summary for x in lines})),
        hosts=in_use.read_host_statuses(reader, hosts),
        capped=tuple(note for note, applies in notes.items() if applies),
    )


def _held_up(lines: Sequence[Blocked]) -> Counter[tuple[str, str]]:
    """How many requests wait for each kind of obstacle, by its label or family."""
    found = Counter[tuple[str, str]]()
    for each in lines:
        found[each.obstacle.kind, family(each.obstacle.subject or "")] += each.length
    return found


def _with_lines_of(reader: Reader, groups: Sequence[Task], lines: list[Line]) -> list[Line]:
    ids = (backlog.line_of(group) for group in groups if group.state == "waiting")
    found = {line.id: line for line in lines} | backlog.lines(reader, ids)
    return sorted(found.values(), key=lambda line: line.precedence)


def _reasons(reader: Reader, lines: Sequence[Blocked]) -> Iterator[WaitGroup]:
    alike = defaultdict(list)
    for each in lines:
        alike[each.obstacle.summary].append(each)
    for summary, group in alike.items():
        obstacle, head = group[0].obstacle, first_call(reader, group[0].part)
        names = (x.name or "a reservation" for each in group for x in each.part.shape.bundles)
        yield WaitGroup(
            kind=obstacle.kind,
            summary=summary,
            count=sum(each.length for each in group),
            names=tuple(dict.fromkeys(names))[:_NAMES],
            since=seconds(ready_at(head)) if head else None,
            id=faces(reader, [head])[0][0] if head else None,
            text=obstacle.sentence,
            help=obstacle.help,
        )


def _groups(
    reader: Reader, records: Sequence[Task], summaries: Mapping[str, str]
) -> Iterator[GroupStatus]:
    for record, (known_as, name) in zip(records, faces(reader, records), strict=True):
        shape = record.request
        yield GroupStatus(
            id=known_as,
            kind=record.kind,
            name=name,
            state=record.state,
            asks=asks(shape),
            strategy=shape.strategy,
            size=len(shape.bundles),
            hosts=tuple(peer.host for peer in record.peers),
            since=seconds(record.granted or record.at),
            reason=summaries.get(backlog.line_of(record)) if record.state == "waiting" else None,
        )
