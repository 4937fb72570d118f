"""Who tells the ledger of a revoke."""

import contextlib
import re

import pytest
from celery import Celery
from celery.exceptions import TaskRevokedError

from celery_allot import Allot
from tests.support import shop
from tests.support.gates import running

HOSTS = {"a": {"video": 1}, "b": {}, "c": {}}
EVERY_WORKER = {"reply": True, "limit": len(HOSTS), "timeout": 30}
REVOKE_CALL = r"FCALL \w+_revoke "


@contextlib.contextmanager
def commands(cluster, pattern):
    """Gives a list that, after the block, has the commands like `pattern` that Redis ran in it."""
    calls = []
    with cluster.redis.client(socket_timeout=30) as client, client.monitor() as monitor:
        yield calls
        client.echo("over")
        while (command := monitor.next_command()["command"]) != "ECHO over":
            if re.match(pattern, command):
                calls.append(command)


@pytest.fixture
def holder_and_waiter(cluster, gate):
    holder = shop.video.delay(gate)
    running(cluster, 1)
    yield holder, shop.video.delay()
    gate.open()


def test_a_revoke_reaches_the_ledger_once_however_many_workers_hear_it(
    cluster, gate, holder_and_waiter
):
    holder, waiter = holder_and_waiter
    with commands(cluster, REVOKE_CALL) as calls:
        assert len(shop.app.control.revoke([holder.id, waiter.id], **EVERY_WORKER)) == len(HOSTS)

    assert len(calls) == 1
    with pytest.raises(TaskRevokedError):
        waiter.get(timeout=30)
    assert holder.state == "PENDING"
    gate.open()
    assert holder.get(timeout=30) == "a"


def test_only_the_worker_that_runs_a_task_repeats_its_terminate(cluster, holder_and_waiter):
    holder, _ = holder_and_waiter
    with commands(cluster, REVOKE_CALL) as calls:
        shop.app.control.terminate(holder.id, signal="SIGKILL", **EVERY_WORKER)

    assert len(calls) <= 2
    with pytest.raises(TaskRevokedError):
        holder.get(timeout=30)


@pytest.mark.parametrize("namespace", [None, "other"], ids=["no plug-in", "another ledger"])
def test_workers_pass_on_a_revoke_that_their_ledger_has_not_heard(
    cluster, gate, holder_and_waiter, namespace
):
    holder, waiter = holder_and_waiter
    with Celery(broker=cluster.broker_url, set_as_current=False) as sender:
        if namespace:
            sender.conf.allot_namespace = namespace
            Allot(sender)
        with commands(cluster, rf"ZADD allot:\S+ \S+ revoke:{waiter.id}") as writes:
            sender.control.revoke([holder.id, waiter.id], **EVERY_WORKER)

    assert len(writes) == 1
    assert shop.allot.why(waiter.id).state != "waiting"
    assert holder.state == "PENDING"
    gate.open()
    assert holder.get(timeout=30) == "a"
