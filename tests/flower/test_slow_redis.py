"""Flower while the ledger's Redis does not answer."""

import contextlib
import http.client
import select

import pytest
from playwright.sync_api import expect

from celery_allot.local import LocalCluster, RedisServer
from tests.flower import studio
from tests.flower.support import APP, OPEN_API, ask, scrape
from tests.support.scene import Scene


@pytest.fixture(scope="module")
def ledger():
    with RedisServer() as ledger:
        Scene(ledger.url(), labels=studio.LABELS).join("a")
        yield ledger


@pytest.fixture(scope="module")
def cluster(ledger):
    with LocalCluster(APP) as cluster:
        cluster.start_flower(env=OPEN_API | {"CELERY_ALLOT_URL": ledger.url()})
        yield cluster


@contextlib.contextmanager
def frozen(redis):
    redis.process.freeze()
    try:
        yield
    finally:
        redis.process.thaw()


def begin(flower, path):
    link = http.client.HTTPConnection("127.0.0.1", flower.port, 60)
    link.request("GET", path)
    return link


def test_flower_answers_while_reads_of_the_ledger_hang(cluster, ledger, visit):
    flower = cluster.flower
    page = visit(flower)
    expect(page.locator(".allot-host")).to_have_count(1)

    with frozen(ledger):
        # More than Flower's five threads for blocking calls, and than the page's own.
        hanging = [begin(flower, f"/allot/why?id={number}") for number in range(12)]
        for path in ("/healthcheck", "/tasks", "/allot", "/api/task/result/some-id"):
            assert ask(flower, path).status == 200
        answered, _, _ = select.select([link.sock for link in hanging], [], [], 0)
        assert len(answered) < len(hanging)

        samples = cluster.wait_until(lambda: (x := scrape(flower))["allot_up",] == 0 and x)
        assert [key for key in samples if key[0].startswith("allot_")] == [("allot_up",)]
        assert len(samples) > 1
        refusal = hanging[0].getresponse()
        assert (refusal.status, refusal.read()[:18]) == (503, b"The ledger's Redis")
        expect(page.locator("#problem")).to_contain_text("out of date")
        expect(page.locator(".allot-host")).to_have_count(1)

    expect(page.locator("#problem")).to_be_hidden()
    cluster.wait_until(lambda: scrape(flower)["allot_up",] == 1)
    for link in hanging:
        link.close()


def test_a_revoke_that_did_not_reach_the_ledger_is_not_reported_as_done(cluster, ledger):
    Scene(ledger.url(), labels=studio.LABELS).send({"db": 1}, id="waits", name="unknown")
    # Redis then still answers reads, but refuses every write.
    ledger.client().config_set("min-replicas-to-write", 1)
    try:
        answer = ask(cluster.flower, "/allot/revoke", form={"id": "waits"})
    finally:
        ledger.client().config_set("min-replicas-to-write", 0)

    assert answer.status == 503
    assert Scene(ledger.url()).views.why("waits").state == "waiting"
