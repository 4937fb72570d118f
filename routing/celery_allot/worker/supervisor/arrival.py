"""What a new worker can tell the ledger about survivors that an emptied Redis would not know of."""

import contextlib
import hashlib
import logging
import os
from pathlib import Path

from msgspec.structs import asdict

from celery_allot.ledger.address import is_loopback
from celery_allot.ledger.client import Client
from celery_allot.ledger.health import undisturbed_seconds
from celery_allot.ledger.reader import Reader
from celery_allot.ledger.schema.arrival import Arrival
from celery_allot.ledger.schema.hosts import Worker
from celery_allot.ledger.schema.working import Identity, Offer
from celery_allot.ledger.transitions import SECOND
from celery_allot.model.phrases import duration
from celery_allot.reports.windows import caps_wait_until
from celery_allot.worker.host import detect

logger = logging.getLogger("celery_allot")


class Surroundings:
    """A Redis on this machine is trusted to be new, unless it has had workers on others.

    An emptied Redis cannot say that it has, so a file here does.
    """

    def __init__(self, client: Client) -> None:
        self._client = client
        self._is_local = is_loopback(detect.address(client.address.hostname, client.address.port))
        place = f"{client.address} {client.keys.prefix}".encode(errors="replace")
        folder = os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")
        name = f"shared-{hashlib.blake2b(place, digest_size=8).hexdigest()}"
        self._mark = Path(folder, "celery-allot", name)
        self._has_seen_others = False
        self._roster = 0, 0

    def arrival(self, offer: Offer) -> Offer:
        if self._is_local and not os.path.exists(self._mark):
            return offer
        seconds = undisturbed_seconds(self._client)
        return Arrival(**asdict(offer), uptime=None if seconds is None else seconds * SECOND)

    def announce_wait(self) -> None:
        reader = Reader(self._client)
        if ends := caps_wait_until(reader):
            logger.warning(
                "allot: Redis is new or was emptied, so caps wait for %s at most. A worker that "
                "has yet to reach it may still hold them. Tasks with no cap run now.",
                duration((ends - reader.now) / SECOND),
            )

    def note_roster(self, known: Identity, own: str) -> None:
        """`own` is this worker's address."""
        roster = known.roster, known.workers
        if not self._is_local or self._has_seen_others or roster == self._roster:
            return
        reader = Reader(self._client)
        addresses = {each.address for each in reader.every("workers", Worker)} - {own, ""}
        self._roster, self._has_seen_others = roster, not all(map(is_loopback, addresses))
        with contextlib.suppress(OSError):
            if self._has_seen_others:
                self._mark.parent.mkdir(parents=True, exist_ok=True)
                self._mark.touch()
            elif not (reader.meta.is_new or reader.meta.recovery):
                self._mark.unlink()
