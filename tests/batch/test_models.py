"""Slow set-ups stay loaded."""

import random
import time

import psutil

from tests.batch.foundry import infer, infer_on_a_cpu, infer_rarely
from tests.support.gates import jotted

HOSTS = {"a": {"cpu": 4, "gpu": ["0", "1", "2", "3"], "memory": "2GB"}}


def test_a_backlog_for_three_models_loads_each_about_once(cluster, log):
    models = [f"backlog-{n}" for n in range(3)] * 40
    random.Random(1).shuffle(models)

    for result in [infer.delay(model, str(log)) for model in models]:
        result.get(timeout=60)

    assert len(jotted(log)) <= 6


def test_calls_one_after_another_load_each_model_once(cluster, log):
    for n in range(60):
        infer.delay(f"turn-{n % 3}", str(log), seconds=0).get(timeout=30)
        # A process is busy for a moment after its result is stored.
        cluster.wait_until(lambda: not cluster.app.allot.status().running)

    assert len(jotted(log)) == 3


def test_a_busy_model_spreads_to_idle_gpus_and_a_rare_one_is_not_starved(cluster, log):
    busy = [infer.delay("busy", str(log), 0.2, 0.1) for _ in range(200)]
    cluster.wait_until(lambda: len(jotted(log)) == 4)

    infer.delay("rare", str(log), 0.2).get(timeout=30)

    for result in busy:
        result.get(timeout=60)


def test_a_model_stays_in_memory_between_rare_calls(cluster, log):
    for pause in (0, 7, 7):
        time.sleep(pause)
        infer_on_a_cpu.delay("large", str(log), 0, megabytes=300).get(timeout=30)

    assert len(jotted(log)) == 1


def test_keep_warm_ends_an_idle_process(cluster, log):
    cluster.add_worker("b", {"cpu": 1})
    pid = infer_rarely.apply_async(["brief", str(log), 0], on_host="b").get(timeout=30)

    cluster.wait_until(lambda: not psutil.pid_exists(pid))
