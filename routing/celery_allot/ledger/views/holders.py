"""Names who is behind an obstacle."""

from collections.abc import Mapping, Sequence

from celery_allot.ledger.codec import Record
from celery_allot.ledger.views.data import ready_at, seconds
from celery_allot.ledger.views.leases import read_leases
from celery_allot.ledger.views.lines import faces
from celery_allot.ledger.views.reader import Reader
from celery_allot.ledger.views.snapshot import Kin, charged
from celery_allot.ledger.views.why import Holder, Reason
from celery_allot.model.amounts import to_number
from celery_allot.model.cluster import Cluster
from celery_allot.model.reasons import Obstacle

_READ = 2000
_SHOWN = 10


def reason(obstacle: Obstacle) -> Reason:
    return Reason(obstacle.kind, obstacle.summary, obstacle.sentence, obstacle.help)


def reason_with_holders(
    reader: Reader, obstacle: Obstacle, shape: Record, cluster: Cluster, kin: Kin, size: bool
) -> Reason:
    label = obstacle.subject if obstacle.subject in cluster.limits else None
    parents = {parent["sub"] for parent in kin.ancestors(shape)}
    leases = _leases(reader, obstacle, shape, cluster, kin)
    leases.sort(key=lambda lease: (lease["sub"] not in parents, lease["token"]))
    shown = leases[:_SHOWN]
    reservations = reader.records("tasks", (x["reservation"] for x in shown if "reservation" in x))
    holders = [_holder(x, label or "", size, reservations, x["sub"] in parents) for x in shown]
    return Reason(
        kind=obstacle.kind,
        summary=obstacle.summary,
        text=obstacle.sentence,
        help=obstacle.help,
        label=label,
        size=size,
        short=obstacle.short and to_number(obstacle.short, size),
        holders=tuple(_kept_for(reader, obstacle.line) if obstacle.line else holders),
        more_holders=len(leases) - len(shown),
    )


def _leases(
    reader: Reader, obstacle: Obstacle, shape: Record, cluster: Cluster, kin: Kin
) -> list[Record]:
    label = obstacle.subject
    if obstacle.kind == "lender":
        subs = [sub for lender in kin.lenders(shape) for sub in lender.get("children", ())]
        borrowers = reader.records("tasks", subs[:_READ]).values()
        return [each for each in borrowers if label in each.get("borrowed", ())]
    if obstacle.kind == "parent":
        leases = kin.ancestors(shape)
    elif obstacle.kind in ("cap", "hosts_full", "slots"):
        names = obstacle.hosts and set(obstacle.hosts)
        hosts = [
            h for h in cluster.hosts if label in h.account.used and (not names or h.name in names)
        ]
        leases = read_leases(reader, hosts, _READ)[0]
    else:
        return []
    return [lease for lease in leases if label in charged(lease)]


def _holder(
    lease: Record, label: str, size: bool, reservations: Mapping[str, Record], parent: bool
) -> Holder:
    reservation = reservations.get(lease.get("reservation", ""), {})
    return Holder(
        id=lease["id"],
        name=lease.get("name") or reservation.get("holder") or "",
        kind="reservation" if "reservation" in lease else "task",
        host=lease["host"],
        amount=to_number(lease["needs"][label], size),
        since=seconds(lease["granted"]),
        parent=parent,
    )


def _kept_for(reader: Reader, line_id: str) -> Sequence[Holder]:
    line = reader.record("lines", line_id)
    head = line and reader.record("tasks", line["head"])
    if not head:
        return []
    known_as, name = faces(reader, [head])[0]
    since = seconds(ready_at(head))
    return [Holder(known_as, name, head.get("kind", "task"), None, None, since)]
