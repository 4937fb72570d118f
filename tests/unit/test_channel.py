import contextlib

import pytest

from celery_allot.ledger.schema.tasks import BatchEnd, Peer, Phase, Report
from celery_allot.ledger.schema.working import Amendment, Redefined
from celery_allot.worker.ipc import channel, jobs
from celery_allot.worker.ipc.shared import TimeLimits

RUN = jobs.Run(b"\xff", b"", [Peer("a", "10.0.0.1")], True, 1.5, {"s": [1]}, TimeLimits(2, None))
REPORT = Report(pid=1, phases=[Phase("load", 0, 1)], error="\udcff", companions=BatchEnd(ids=["a"]))


@pytest.mark.parametrize(
    "message",
    [
        RUN,
        jobs.RunInThread(3, RUN),
        jobs.Ended("success", Report()),
        jobs.Ended("unstarted", REPORT, Redefined(shape="\udc82"), True),
        jobs.FromThread(7, jobs.Ended("failure", REPORT)),
        Amendment(uid="u", token=7, label="llm"),
        jobs.Ready(),
        None,
    ],
)
def test_a_message_arrives_as_it_was_sent(message):
    ours, theirs = channel.pair()
    with contextlib.closing(ours), contextlib.closing(theirs):
        ours.send(message)
        ours.send(message)
        assert [repr(each) for each in theirs.receive()] == [repr(message)] * 2
