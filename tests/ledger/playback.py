"""Runs tasks of known lengths on a rig's clock."""

import heapq

from celery_allot.ledger.reader import Reader
from celery_allot.ledger.transitions import SECOND
from celery_allot.model.amounts import UNIT


class Playback:
    """Times are seconds from when this was made."""

    def __init__(self, rig):
        self.rig, self.origin = rig, rig.client.now
        self.starts, self.lengths, self.needs = {}, {}, {}
        self._ends = []

    @property
    def now(self):
        return self.seconds(self.rig.client.now)

    def seconds(self, moment):
        return (moment - self.origin) / SECOND

    def record(self, uid):
        return Reader(self.rig.client).task(uid)

    def send(self, needs, length, **fields):
        uid = self.rig.send(needs, **fields)
        self.lengths[uid] = length
        return uid

    def run(self, until):
        while True:
            self._note_starts()
            # Workers have to keep up their heartbeats, and run the timers.
            due = min(self.seconds(Reader(self.rig.client).meta.due), self.now + 5)
            at = min(self._ends[0][0] if self._ends else until, until, due)
            self.rig.client.now = max(self.rig.client.now, self.origin + round(at * SECOND))
            while self._ends and self._ends[0][0] <= at:
                uid = heapq.heappop(self._ends)[1]
                self.rig.holder(uid).end(uid)
            if at >= until:
                return self._note_starts()

    def busy(self, label, until):
        """The mean amount in use."""
        spans = {uid: min(self.lengths[uid], until - at) for uid, at in self.starts.items()}
        return sum(self.needs[x][label] * max(span, 0) for x, span in spans.items()) / until / UNIT

    def _note_starts(self):
        self.rig.settle()
        for worker in self.rig.workers:
            for uid in [x for x in worker.held if x in self.lengths and x not in self.starts]:
                self.starts[uid], self.needs[uid] = self.now, worker.held[uid].record.needs
                heapq.heappush(self._ends, (self.now + self.lengths[uid], uid))
                if worker.held[uid].record.spends:
                    worker.begin(uid)
                    worker.sync()
