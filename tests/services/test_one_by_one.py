"""Calls that come one by one share a slot, which a real worker then gives up by itself."""

from celery_allot.ledger.reader import Reader
from tests.services.saas import allot, query

CLUSTER = {"hosts": {"a": {}}}


def test_each_call_of_a_slot_that_idles_has_its_own_result_and_history(cluster):
    sent, client = [], allot._ctx.ledger.client

    def has_idled():
        is_seen = False
        for _ in range(30):
            sent.append(query.delay(len(sent)))
            assert sent[-1].get(timeout=30) == len(sent) - 1
            is_seen |= bool(Reader(client).meta.idle)
        return is_seen and Reader(client).meta.streak >= 8

    cluster.wait_until(has_idled, timeout=90)

    cluster.wait_until(lambda: not allot.status().running)
    ended = [(each.id, each.outcome) for each in allot.history(task="query")]
    assert sorted(ended) == sorted((each.id, "success") for each in sent)
