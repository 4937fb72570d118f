"""Each private name behind worker/upstream.py. A failure here means that upstream has moved it."""

import inspect
import json
import multiprocessing.util
import os

import billiard.process
import billiard.util
import pytest
import redis
from celery import Celery, signals, states
from celery.app.trace import build_tracer
from celery.exceptions import WorkerShutdown, WorkerTerminate
from celery.utils.collections import AttributeDict
from celery.worker import WorkController, state
from celery.worker.control import Panel
from celery.worker.request import Request
from kombu import Message
from kombu.transport import redis as redis_transport

from celery_allot.local import RedisServer
from celery_allot.worker import upstream


@pytest.fixture(scope="module")
def server():
    with RedisServer() as server:
        yield server


@pytest.fixture
def app(server, monkeypatch):
    for name in [name for name in os.environ if name.startswith("CELERY_")]:
        monkeypatch.delenv(name)
    server.client().flushall()
    app = Celery("upstream", broker=server.url(0), backend=server.url(1), set_as_current=False)

    @app.task(name="divide", shared=False)
    def divide(a, b):
        return a / b

    with app:
        yield app


def message_of(body, headers=None):
    return Message(json.dumps(body), content_type="application/json", headers=headers)


def request_of(app, *args, **embedded):
    message = message_of([args, {}, embedded], {"id": "the-id", "task": "divide", "group": "g"})
    return Request(message, app=app, task=app.tasks["divide"])


def in_a_fork(action):
    """What `action` returns, for those that change their whole process."""
    reader, writer = os.pipe()
    if not (pid := os.fork()):
        try:
            os.write(writer, json.dumps(action()).encode())
        except BaseException as error:
            os.write(writer, json.dumps(repr(error)).encode())
        finally:
            os._exit(0)
    os.close(writer)
    with open(reader) as answer:
        os.waitpid(pid, 0)
        return json.load(answer)


@pytest.mark.parametrize("util", [multiprocessing.util, billiard.util], ids=lambda m: m.__name__)
def test_after_fork_runs_the_after_fork_hooks_and_drops_the_parents_finalizers(util):
    def action():
        calls = []
        util.register_after_fork(action, lambda _: calls.append("hook"))
        finalizer = util.Finalize(None, print, exitpriority=0)
        upstream.after_fork("Named", 7)
        process = billiard.process.current_process()
        return [calls, finalizer.still_active(), process.name, process.index]

    assert in_a_fork(action) == [["hook"], False, "Named", 7]


def test_a_task_process_gets_its_tracers_and_sends_celerys_signals(app):
    def action():
        heard = []
        signals.worker_process_init.connect(lambda **_: heard.append("init"), weak=False)
        signals.worker_process_shutdown.connect(lambda **_: heard.append("end"), weak=False)
        upstream.start_task_process(app, "w@a")
        upstream.end_task_process(0)
        return [heard, callable(app.tasks["divide"].__trace__)]

    assert in_a_fork(action) == [["init", "end"], True]


def test_a_task_process_keeps_no_request_that_never_ends(app):
    def action():
        upstream.start_task_process(app, "w@a")
        (request := request_of(app, 1, 1)).on_accepted(1, 0)
        return request.id in state.requests

    assert in_a_fork(action) is False


def test_socket_of_is_the_socket_of_a_connection(server):
    connection = redis.Connection("127.0.0.1", server.port)
    connection.connect()

    assert upstream.socket_of(connection).getpeername() == ("127.0.0.1", server.port)


def test_trace_runs_a_request_and_returns_its_result_or_its_failure(app):
    task = app.tasks["divide"]
    task.__trace__ = build_tracer("divide", task, app=app)

    failure = upstream.trace(task, request_of(app, 1, 0))[1]
    assert (failure.state, type(failure.retval)) == (states.FAILURE, ZeroDivisionError)

    following = task.s(2).set(task_id="next")
    result, failure, runtime, shown = upstream.trace(task, request_of(app, 6, 3, chain=[following]))
    assert (result, failure, shown) == (2, None, "2.0")
    assert runtime > 0
    assert app.backend.get_task_meta("the-id")["children"][0][0][0] == "next"


def test_context_of_carries_the_canvas(app):
    context = upstream.context_of(request_of(app, chord={"task": "divide"}, errbacks=["e"]))

    assert (context.id, context.chord, context.errbacks) == ("the-id", {"task": "divide"}, ["e"])


def test_announce_revoked_stores_the_state_and_its_reason(app):
    upstream.announce_revoked(request_of(app), "expired", None, True)

    stored = app.backend.get_task_meta("the-id")
    assert (stored["status"], str(stored["result"])) == (states.REVOKED, "expired")


def test_the_redis_backend_counts_a_chords_part_once(app, server):
    context = upstream.context_of(request_of(app, chord=app.tasks["divide"].s()))
    app.backend.set_chord_size("g", 2)

    for _ in range(2):
        app.backend.on_chord_part_return(context, states.SUCCESS, 1)

    assert upstream.counts_chord_parts_once(app.backend)
    assert not server.client().exists("celery")


def test_revoked_stamps_are_those_that_remote_control_keeps(app, monkeypatch):
    monkeypatch.setitem(upstream.revoked_stamps(), "batch", [])

    Panel.data["revoke_by_stamped_headers"](_control_state(app), {"batch": "7"})

    assert upstream.revoked_stamps()["batch"] == ["7"]


def _control_state(app):
    return AttributeDict(app=app, hostname="w@a", consumer=AttributeDict(controller=None))


def test_is_terminating_agrees_with_celery(monkeypatch):
    assert not upstream.is_terminating()
    monkeypatch.setattr(state, "should_terminate", 0)

    with pytest.raises(WorkerTerminate):
        state.maybe_shutdown()
    assert upstream.is_terminating()


def test_shut_down_ends_a_worker_warmly_with_a_failure(monkeypatch):
    monkeypatch.setattr(state, "should_stop", None)

    upstream.shut_down()

    with pytest.raises(WorkerShutdown, match="1"):
        state.maybe_shutdown()


def test_a_cold_shutdown_first_calls_the_method_that_the_worker_replaces():
    from celery.apps.worker import on_cold_shutdown

    assert callable(WorkController.wait_for_soft_shutdown)
    assert "worker.wait_for_soft_shutdown()" in inspect.getsource(on_cold_shutdown)


@pytest.mark.parametrize("arguments", [{"args": [1, 2]}, {"kwargs": {"a": 1}}])
def test_a_message_of_the_first_protocol_is_converted(arguments):
    message = message_of({"id": "the-id", "task": "divide", "taskset": "g", **arguments})

    (args, kwargs, embedded), headers = upstream.as_second_protocol(message, None)

    assert (list(args), kwargs) == (arguments.get("args", []), arguments.get("kwargs", {}))
    assert (headers["id"], headers["group"], "chord" in embedded) == ("the-id", "g", True)
    assert upstream.as_second_protocol(message_of([[], {}, {}]), None) is None


def test_around_control_wraps_a_command_once(app, monkeypatch):
    monkeypatch.setitem(Panel.data, "ping", Panel.data["ping"])

    for _ in range(2):
        upstream.around_control("ping", lambda handler, state: ["wrapped", handler(state)])

    assert app.control.mailbox.Node("w@a", handlers=Panel.data).handle("ping") == [
        "wrapped",
        {"ok": "pong"},
    ]


def test_a_hardened_channel_reports_a_corrupt_item_and_a_closed_connection(app, server):
    def action():
        corrupt = []
        upstream.harden_redis_transport(lambda _, queue, item: corrupt.append(item.decode()))
        connection = app.connection_for_read()
        queue = connection.SimpleQueue("q")
        server.client().lpush("q", "not json")
        queue.put("fine")
        received = queue.get(timeout=10).payload
        channel = queue.channel
        channel.connection.client = None
        with pytest.raises(redis.ConnectionError):
            channel._connparams()
        return [
            corrupt,
            received,
            redis.ReadOnlyError in redis_transport.Transport.connection_errors,
        ]

    assert in_a_fork(action) == [["not json"], "fine", True]
