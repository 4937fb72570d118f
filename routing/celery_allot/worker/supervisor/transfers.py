"""Moves large messages between the ledger and the consumer, one part before each sync.

In one piece, on a slow link, one could keep the consumer from its leases until they had lapsed.
"""

from collections.abc import Collection
from dataclasses import dataclass, field

from msgspec.structs import replace

from celery_allot.ledger.client import Client
from celery_allot.ledger.schema.parts import Part
from celery_allot.ledger.schema.working import Delivery, Release
from celery_allot.ledger.transitions import BYTES_A_CALL, MAX_MESSAGE_BYTES, SECOND, TASKS_A_CALL
from celery_allot.worker.host import system
from celery_allot.worker.ipc.setup import Setup

_LEAST = 2**15
_GROWTH = 8
_NEED_NO_MESSAGE = ("success", "failure", "retry", "ignored")


@dataclass
class _Download:
    delivery: Delivery
    got: bytearray = field(default_factory=bytearray)
    is_whole: bool = False

    @property
    def is_ending(self) -> bool:
        return self.delivery.record.state == "ending"


@dataclass
class _Upload:
    grant: Delivery
    sent: int | None = None
    """None until the ledger has said whether it needs the message."""


class Transfers:
    def __init__(self, client: Client, setup: Setup) -> None:
        self._client = client
        self._period = int(setup.period * SECOND)
        self._seconds = setup.call_timeout / 8
        """How long a part should take."""
        self._size = _LEAST * _GROWTH
        self._downloads: dict[str, _Download] = {}
        self._uploads: dict[int, _Upload] = {}

    def __bool__(self) -> bool:
        return bool(self._uploads or self._downloads)

    @property
    def are_under_way(self) -> bool:
        return bool(self._uploads) or not all(each.is_whole for each in self._downloads.values())

    @property
    def has_an_ending(self) -> bool:
        return any(x.is_ending for x in self._downloads.values())

    def step(self) -> None:
        if not self.are_under_way:
            return
        began, size, self._size = system.now(), self._size, _LEAST
        if self._uploads:
            moved = self._upload(next(iter(self._uploads.values())), size)
        else:
            # An ending first, since it is kept from other workers only while it is being read.
            begun = (each for each in self._downloads.values() if not each.is_whole)
            moved = self._download(max(begun, key=lambda each: each.is_ending), size)
        took = max(system.now() - began, 1e-6)
        if moved == size or took > self._seconds:
            size = min(int(moved * self._seconds / took), size * _GROWTH, MAX_MESSAGE_BYTES)
        self._size = max(size, _LEAST)

    def arrived(
        self, deliveries: list[Delivery], stopped: Collection[int], takes_endings: bool
    ) -> list[Delivery]:
        """Keeps those that came without their message, and adds those that now have it."""
        ready = [each for each in deliveries if each.message]
        if len(ready) == len(deliveries) and not self._downloads:
            return ready
        self._downloads |= {x.record.uid: _Download(x) for x in deliveries if not x.message}
        for uid, each in list(self._downloads.items()):
            if each.is_ending:
                is_ready = each.is_whole and takes_endings
            else:
                is_ready = each.is_whole or each.delivery.record.token in stopped
            if is_ready:
                ready.append(replace(self._downloads.pop(uid).delivery, message=bytes(each.got)))
        return ready

    def begin_report(self) -> None:
        """What the report leaves out goes back in line, or to the outbox."""
        self._downloads.clear()

    def lightened(self, grant: Delivery) -> Delivery:
        """For a report. A large message follows it, if the ledger has lost that."""
        if len(grant.message) <= BYTES_A_CALL:
            return grant
        self._uploads[grant.record.token] = _Upload(grant)
        return replace(grant, message=b"")

    def releasable(self, releases: list[Release]) -> list[Release]:
        """Those for the next sync. Any that must wait for its message is moved behind them."""
        for each in releases:
            if each.outcome in _NEED_NO_MESSAGE:
                self._uploads.pop(each.token, None)
        releases.sort(key=lambda each: each.token in self._uploads)
        return [each for each in releases[:TASKS_A_CALL] if each.token not in self._uploads]

    def _download(self, download: _Download, size: int) -> int:
        call = Part(uid=download.delivery.record.uid, at=len(download.got), size=size)
        call.keep = self._period if download.is_ending else None
        if not (reply := self._client.run("read_part", call)):
            del self._downloads[call.uid]
            return 0
        whole, part = reply
        download.got += part
        # If Redis has lost it meanwhile, the task fails, as any whose message is damaged.
        del download.got[whole:]
        download.is_whole = len(download.got) == whole
        return len(part)

    def _upload(self, upload: _Upload, size: int) -> int:
        record, message, at = upload.grant.record, upload.grant.message, upload.sent or 0
        part = b"" if upload.sent is None else message[at : at + size]
        call = Part(uid=record.uid, at=at, size=len(message))
        upload.sent = self._client.run("write_part", call, part)
        if upload.sent == len(message):
            del self._uploads[record.token]
        return len(part)
