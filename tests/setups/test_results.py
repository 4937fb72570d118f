"""The short path to Celery's Redis backend leaves what Celery's own code would."""

import os

import pytest
from celery import Celery, states
from celery.backends.redis import RedisBackend
from redis import exceptions

from celery_allot.local import RedisServer
from celery_allot.worker import results


@pytest.fixture
def server():
    with RedisServer() as server:
        yield server


@pytest.fixture
def backend_of(server):
    def make(kind=RedisBackend, short=True, **conf):
        app = Celery("results", broker=server.url(0), set_as_current=False, changes=conf)
        backend = kind(app=app, url=server.url(0))
        if short:
            results.shorten_path(backend)
        return backend

    return make


def refuse_celerys_path(backend):
    backend.client.pipeline = backend.client.get = lambda *_: pytest.fail("Celery's path was used")


@pytest.mark.parametrize("state", [states.SUCCESS, states.FAILURE])
@pytest.mark.parametrize(
    "conf",
    [
        {},
        {"result_expires": None},
        {"result_expires": 500},
        {"result_serializer": "msgpack", "accept_content": ["msgpack"]},
        {"result_backend_transport_options": {"global_keyprefix": "ü:"}},
    ],
    ids=str,
)
def test_a_result_is_stored_and_announced_as_celery_does(server, backend_of, conf, state):
    client, value = server.client(), "é\r\n$1" if state == states.SUCCESS else KeyError("é")

    def traces_of(backend):
        key = backend.get_key_for_task("the-id")
        client.delete(key)
        with client.pubsub() as listener:
            listener.subscribe(key)
            assert listener.get_message(timeout=30)["type"] == "subscribe"
            backend.store_result("the-id", value, state)
            announced = listener.get_message(timeout=30)["data"]
        assert announced == client.get(key) == backend.get(key)
        return backend.decode(announced) | {"date_done": None}, client.ttl(key)

    short = backend_of(**conf)
    refuse_celerys_path(short)
    (ours, our_life), (theirs, their_life) = map(
        traces_of, (short, backend_of(short=False, **conf))
    )

    assert ours == theirs
    assert our_life == pytest.approx(their_life, rel=0.1)


def test_a_success_is_not_overwritten(backend_of):
    backend = backend_of()
    backend.store_result("the-id", 1, states.SUCCESS)
    backend.store_result("the-id", None, states.STARTED)

    assert backend.get_task_meta("the-id")["result"] == 1


def test_a_closed_connection_loses_no_result(server, backend_of):
    backend = backend_of()
    backend.set(b"key", "first")
    assert server.client().client_kill_filter(_type="normal")

    backend.set(b"key", "second")

    assert server.client().get("key") == b"second"


def test_a_refusal_is_redis_pys_error_and_leaves_no_reply_for_the_next_call(server, backend_of):
    backend, client = backend_of(), server.client()
    backend.set(b"key", "first")
    client.config_set("maxmemory", 1)

    with pytest.raises(exceptions.OutOfMemoryError):
        backend.set(b"key", "second")

    assert backend.get(b"key") == b"first"


def test_a_fork_does_not_use_its_parents_connection(server, backend_of):
    backend, client = backend_of(), server.client()
    backend.get(b"key")

    if not (pid := os.fork()):
        try:
            backend.set(b"key", "child")
        finally:
            os._exit(0)
    os.waitpid(pid, 0)

    assert client.get("key") == b"child"
    assert "get" in [each["cmd"] for each in client.client_list()]


def test_a_backend_that_writes_in_its_own_way_keeps_doing_so(server, backend_of):
    class Shouting(RedisBackend):
        def _set(self, key, value, *rest):
            super()._set(key, value.upper(), *rest)

    backend_of(Shouting).set(b"key", "quiet")

    assert server.client().get("key") == b"QUIET"
