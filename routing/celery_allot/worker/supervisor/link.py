"""The consumer's conversation with the ledger: joining, syncing, and reporting after a restart."""

import logging
from collections import deque
from collections.abc import Iterator

from msgspec import Struct
from msgspec.structs import replace

from celery_allot.ledger.reader import Reader
from celery_allot.ledger.schema.sending import LeaseId
from celery_allot.ledger.schema.working import (
    Delivery,
    Holdings,
    Identity,
    Offer,
    Release,
    Settled,
    Sync,
    Synced,
)
from celery_allot.ledger.transitions import BYTES_A_CALL, TASKS_A_CALL, Relaying
from celery_allot.worker.host import system
from celery_allot.worker.ipc.setup import Setup
from celery_allot.worker.ipc.shared import Notes
from celery_allot.worker.supervisor.arrival import Surroundings
from celery_allot.worker.supervisor.disagreement import warn_of_disagreement
from celery_allot.worker.supervisor.progress import News, Progress
from celery_allot.worker.supervisor.transfers import Transfers

logger = logging.getLogger("celery_allot")

_REMEMBERED_RELEASES, _REMEMBERED_COMPANIONS = 5000, 20_000
_RELEASES_A_REPORT = 100
_REPORT_SECONDS = 1.0
# Half the life of a dead worker's tombstone. Past it, the ledger could take this one for alive.
_LONGEST_SILENCE = 12 * 3600


class DeclaredDead(Exception):
    """The ledger has given this worker's leases to others."""


class Exchange(Struct):
    reply: Synced
    sent: float
    released: list[int]
    """The tokens whose release it confirms."""
    grants: list[Delivery]
    endings: list[Delivery]
    stops: dict[int, int | None]
    """Token to the signal that it gets first."""


class Link:
    def __init__(self, setup: Setup, worker_id: str) -> None:
        self.ledger = setup.ctx.open_ledger(setup.call_timeout, patience=0)
        self.held: dict[int, Delivery] = {}
        """By token, until the ledger confirms the release."""
        self.releases: list[Release] = []
        self.settled: list[Settled] = []
        self.returned: list[LeaseId] = []
        self.refused: set[int] = set()
        """Held tokens whose tasks have moved on without this worker."""
        self.joined = False
        self._setup = setup
        self._offer = setup.offer(worker_id, (), {})
        self._offered = False
        self._known = Identity()
        self._seq = self._acked = 0
        self._heard = system.now()
        self._finished: deque[tuple[str, int, str]] = deque(maxlen=_REMEMBERED_RELEASES)
        self._companions: deque[tuple[str, int, str]] = deque(maxlen=_REMEMBERED_COMPANIONS)
        self._found_away = False
        self._progress = Progress()
        self._transfers = Transfers(self.ledger.client, setup)
        self._surroundings = Surroundings(self.ledger.client)

    @property
    def has_news(self) -> bool:
        return bool(self.releases or self.settled or self.returned or self._progress)

    def note_progress(self, news: News) -> None:
        # A thread that a task has left behind may still have its lease.
        if news.token in self.held:
            self._progress.add(news)

    def offer(self, notes: Notes) -> None:
        offer = self._setup.offer(self._offer.id, notes.queues, notes.time_limits)
        self._offered = self._offered and offer == self._offer
        self._offer = offer

    def pause_before_joining(self) -> float:
        """A Redis that was away may be back empty, and look new until its workers have reported."""
        was_away, self._found_away = self._found_away, True
        self.ledger.client.command("PING")
        self._found_away = False
        return self._setup.call_timeout + _REPORT_SECONDS if was_away else 0

    def sync(self, call: Sync, relay: Relaying) -> Exchange:
        """Adds its numbers and the news of the leases to `call`."""
        if system.now() - self._heard > _LONGEST_SILENCE and self.held:
            raise DeclaredDead
        if not self.joined:
            self._join()
        takes_endings, releases = call.endings > 0, self.releases[:TASKS_A_CALL]
        if self._transfers:
            self._transfers.step()
            releases = self._transfers.releasable(self.releases)
            call.endings = 0 if self._transfers.has_an_ending else call.endings
        call.settled, call.returned = self.settled, self.returned
        while True:
            self._seq += 1
            call.seq, call.acked, sent = self._seq, self._acked, system.now()
            if self._progress:
                call.began, call.amendments = self._progress.began, self._progress.amendments
                call.noticed = self._progress.noticed
            if told := self._progress.activities:
                ended = {release.token for release in releases}
                call.activities = [each for token, each in told.items() if token not in ended]
            reply, deliveries = self.ledger.sync(call, releases, relay)
            if reply.status == "ok":
                break
            if reply.status == "dead":
                raise DeclaredDead
            if reply.status == "report":
                self._progress.repeat()
                self._report()
                releases = self._transfers.releasable(self.releases)

        self._acked, self._heard = self._seq, sent
        self._known.roster, self._known.workers = reply.roster, reply.workers
        del self.releases[: len(releases)], self.settled[:], self.returned[:]
        self._progress.confirm()
        stops = {x.token: x.signal for x in reply.stops.values() if not x.notice}
        done = Exchange(reply, sent, [], [], [], stops)
        for release in releases:
            self.held.pop(release.token, None)
            self._progress.forget(release.token)
            self.refused.discard(release.token)
            *companions, own = release.outcomes()
            self._companions += companions
            self._finished.append(own)
            done.released.append(release.token)
        for delivery in self._transfers.arrived(deliveries, done.stops, takes_endings):
            if delivery.record.state == "ending":
                done.endings.append(delivery)
            elif delivery.record.token not in self.held:
                self.held[delivery.record.token] = delivery
                done.grants.append(delivery)
        done.stops.update(dict.fromkeys(self.refused))
        if self.releases or (self._transfers and self._transfers.are_under_way):
            reply.more = True
        return done

    def update_offer(self) -> None:
        """After a sync, so that a ledger that has lost state first hears what is held."""
        if not self._offered:
            self._join()
        self._surroundings.note_roster(self._known, self._offer.address)

    def _current_offer(self) -> Offer:
        return replace(self._offer, lifetime=self._setup.lifetime())

    def _join(self) -> None:
        offer = self._current_offer()
        reply = self.ledger.join(offer if self.joined else self._surroundings.arrival(offer))
        if reply.dead:
            raise DeclaredDead
        self._offered = True
        if not self.joined:
            self._known, self.joined = replace(reply, host=None), True
            neighbours = reply.host.workers.keys() - {self._offer.id} if reply.host else ()
            warn_of_disagreement(Reader(self.ledger.client), self._offer, neighbours)
            self._surroundings.announce_wait()

    def _report(self) -> None:
        logger.warning(
            "allot: Redis has restarted, or the ledger was repaired. Reporting %d leases.",
            len(self.held),
        )
        self._transfers.begin_report()
        for call, held in self._holdings():
            reply = self.ledger.report(call, held)
            if reply.dead:
                raise DeclaredDead
            self.refused.update(reply.refused)
        self._known.born, self._known.epoch, self._acked = reply.born, reply.epoch, self._seq

    def _holdings(self) -> Iterator[tuple[Holdings, list[Delivery]]]:
        call = Holdings(offer=self._current_offer(), known=self._known, acked=self._acked)
        every = *self._companions, *self._finished
        finished = [Release(uid=s, token=t, outcome=o) for s, t, o in every]
        for at in range(0, len(finished), _RELEASES_A_REPORT):
            yield replace(call, finished=finished[at : at + _RELEASES_A_REPORT]), []
        some: list[Delivery] = []
        for grant in self.held.values():
            some.append(self._transfers.lightened(grant))
            if len(some) == TASKS_A_CALL or sum(len(x.message) for x in some) >= BYTES_A_CALL:
                yield call, some
                some = []
        yield replace(call, tokens=list(self.held), seq=self._seq), some
