"""Every change to the ledger. Each method is one Lua function; schema/ describes the fields."""

import contextlib
import math
import os
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any

from msgspec.structs import replace

from celery_allot.ledger.client import Client
from celery_allot.ledger.schema import operating, permits, sending, working
from celery_allot.ledger.schema.base import Amounts, Packed, raw
from celery_allot.ledger.schema.tasks import Task
from celery_allot.ledger.shapes import lua_pattern
from celery_allot.ledger.submitter import Submitter
from celery_allot.model.labels import Quota

SECOND = 1_000_000
MAX_MESSAGE_BYTES = 32 * 2**20
TASKS_A_CALL = 24
BYTES_A_CALL = 2**20
"""A call that carries several messages takes no further one once it has this much."""
_PULLS_A_CALL = 256
_TOKEN = b"\x81\xa5token\xcf"
"""A layer of one field, up to its value."""
_STORED = ("success", "failure", "ignored")

Relaying = Callable[[int, int, bytes, bytes], None]
"""Hears of a slot that goes on, before its record is read: both tokens, that, and the message."""


class Ledger:
    def __init__(self, client: Client) -> None:
        self.client = client
        self._run = client.run
        self.submit = Submitter(client).submit

    def refusal(
        self, over: dict[str, sending.Over], within: Packed | None = None
    ) -> sending.Refusal | None:
        """Why `submit` would refuse a request that its sender finds above these caps."""
        call = sending.CheckCaps(over=over, within=within)
        return sending.Verdict.decode(self._run("refusal", call)).refused

    def share(self, party: str, outcome: sending.Outcome) -> None:
        self._run("share", sending.Share(party=party), outcome.encode())

    def outcome(self, party: str) -> sending.Outcome | None:
        """What `share` was given, unless Redis has lost it."""
        packed = self.client.command("GET", self.client.keys("outcome", party))
        with contextlib.suppress(ValueError):
            return sending.Outcome.decode(packed or b"")
        return None

    def follow_up(self, uid: str, made: int | None = None) -> sending.FollowedUp:
        call = sending.FollowUp(uid=uid, made=made)
        return sending.FollowedUp.decode(self._run("follow_up", call))

    def abandon(self, gang: str, error: str) -> None:
        self._run("abandon", sending.Abandon(id=gang, error=error))

    def reserve(self, call: sending.Reserve) -> sending.Refusal | None:
        return sending.Verdict.decode(self._run("reserve", call)).refused

    def renew(self, uid: str, seconds: float) -> sending.Renewed:
        call = sending.Renew(uid=uid, period=int(seconds * SECOND))
        return sending.Renewed.decode(self._run("renew", call))

    def unreserve(self, uid: str) -> None:
        self._run("unreserve", sending.Renew(uid=uid))

    def acquire(self, call: permits.Acquire) -> permits.PermitState:
        return permits.PermitState.decode(self._run("acquire", call))

    def renew_permits(self, uids: list[str], seconds: float) -> permits.PermitStates:
        call = permits.RenewPermits(uids=uids, period=int(seconds * SECOND))
        return permits.PermitStates.decode(self._run("renew_permits", call))

    def amend_permit(self, call: permits.AmendPermit) -> None:
        self._run("amend_permit", call)

    def join(self, offer: working.Offer) -> working.Identity:
        return working.Identity.decode(self._run("join", replace(offer, run=self._server())))

    def sync(
        self,
        call: working.Sync,
        releases: Sequence[working.Release] = (),
        relay: Relaying | None = None,
    ) -> tuple[working.Synced, list[working.Delivery]]:
        """The deliveries are endings where their state says so, and else grants."""
        finished: list[bytes] = []
        others: list[bytes] = []
        call.finished = []
        for each in releases:
            if each.id and each.outcome in _STORED and len(finished) < _PULLS_A_CALL:
                call.finished += each.uid, each.token, each.id
                finished.append(each.encode())
            else:
                others.append(each.encode())
        head, *rest = self._run("sync", call, *finished, *others)
        reply, deliveries = working.Synced.decode(head), []
        for packed, message in delivered(rest):
            if relay and reply.goes_on:
                relay(releases[0].token, rest[3], packed, message)
            record = Task.decode(packed)
            peers, doubt = reply.peers.get(record.gang or "", []), record.at < reply.doubt
            deliveries.append(working.Delivery(record, packed, message, peers, doubt))
        return reply, deliveries

    def report(self, call: working.Holdings, held: Sequence[working.Delivery]) -> working.Identity:
        call = replace(call, offer=replace(call.offer, run=self._server()))
        leases = (part for grant in held for part in (grant.packed, grant.message))
        return working.Identity.decode(self._run("report", call, *leases))

    def deregister(
        self, worker: str, outcomes: Mapping[int, str], charges: Mapping[int, Amounts] | None = None
    ) -> None:
        call = working.Deregister(id=worker, outcomes={str(k): v for k, v in outcomes.items()})
        call.charges = {str(token): each for token, each in (charges or {}).items()}
        self._run("deregister", call)

    def rendezvous(self, call: working.Rendezvous) -> working.Gathering:
        return working.Gathering.decode(self._run("rendezvous", call))

    def refile(self, tasks: list[working.Refiled]) -> None:
        self._run("refile", working.Refile(tasks=tasks))

    def revoke(
        self, ids: Sequence[str], signal: int | None, seconds: float, uids: Sequence[str] = ()
    ) -> set[str]:
        """Returns the ids of the tasks that were running."""
        call = operating.Revoke(signal=signal, keep=int(seconds * SECOND))
        calls = [replace(call, ids=some) for some in _steps(ids)]
        calls += [replace(call, uids=some) for some in _steps(uids)]
        replies = (operating.Revoked.decode(self._run("revoke", each)) for each in calls)
        return {task_id for reply in replies for task_id in reply.running}

    def revoke_found(
        self, uids: list[str], signal: int | None, is_by_label: bool = False
    ) -> list[str]:
        """Returns those that are now revoked."""
        call = operating.RevokeFound(uids=uids, signal=signal, is_by_label=is_by_label)
        return operating.RevokedFound.decode(self._run("revoke_found", call)).uids

    def read_stamps(self, uids: list[str]) -> Iterator[tuple[str, bytes]]:
        """Each of these submissions whose message has stamps, and that message without its body."""
        while uids:
            call = operating.ReadStamps(uids=uids[:TASKS_A_CALL])
            reply = operating.Stamped.decode(self._run("read_stamps", call))
            yield from ((uid, raw(head)) for uid, head in reply.heads.items())
            uids = uids[reply.read :]

    def purge(self, queues: Collection[str]) -> int:
        """Discards the tasks now in line for these queues, with no outcome. Returns how many."""
        call, count = operating.Purge(queues=dict.fromkeys(queues, True)), 0
        while True:
            reply = operating.Purged.decode(self._run("purge", call))
            count += reply.count
            if reply.cursor is None:
                return count
            call = replace(call, cursor=reply.cursor, before=reply.before)

    def discard(self, uids: Sequence[str]) -> int:
        replies = (self._run("discard", operating.Discard(uids=some)) for some in _steps(uids))
        return sum(operating.Purged.decode(reply).count for reply in replies)

    def eject(self, uids: list[str]) -> None:
        self._run("eject", operating.Discard(uids=uids))

    def set_limit(self, label: str, value: object, kind: str = "cap") -> None:
        self._run("set_limit", operating.SetLimit(label=label, kind=kind, value=value))

    def set_quota(self, label: str, quota: Quota | None, host: str) -> None:
        call = operating.SetLimit(label=label, value=quota, host=host, pattern=lua_pattern(host))
        self._run("set_limit", call)

    def pause(self, label: str, seconds: float | None) -> operating.Paused:
        length = None if seconds is None else math.ceil(seconds * SECOND)
        call = operating.PauseCall(label=label, id=os.urandom(8).hex(), length=length)
        return operating.Paused.decode(self._run("pause", call))

    def unpause(self, label: str) -> operating.Paused:
        return operating.Paused.decode(self._run("pause", operating.PauseCall(label=label)))

    def drain(self, host: str, drained: bool, evict: bool = False) -> bool:
        """Returns whether the host is known."""
        reply = self._run("drain", operating.Drain(host=host, drained=drained, evict=evict))
        return operating.Drained.decode(reply).known

    def _server(self) -> str:
        self.client.command("PING")
        return self.client.server["run_id"]


def delivered(items: Sequence[Any]) -> Iterator[tuple[bytes, bytes]]:
    """Each record and message of a sync's reply. Joining them would cost Lua far more."""
    for at in range(0, len(items), 5):
        *layers, token, message = items[at : at + 5]
        yield b"".join((*layers, _TOKEN + token.to_bytes(8) if token else b"")), message


def _steps(items: Sequence[str]) -> list[list[str]]:
    return [list(items[at : at + TASKS_A_CALL]) for at in range(0, len(items), TASKS_A_CALL)]
