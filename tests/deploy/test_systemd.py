"""deploy/systemd: `systemd-analyze verify`, and the units' commands in systemd's order."""

import json
import re
import shlex
import subprocess
import sys

import pytest

from celery_allot import LeaseLost
from tests.deploy.machine import DEPLOY, Machine
from tests.setups.rig import both

pytestmark = pytest.mark.manifests

UNITS = DEPLOY / "systemd"


def text(name):
    return (UNITS / name).read_text().replace("/opt/allot/.venv", sys.prefix)


def settings(name):
    return dict(re.findall(r"^(\w+)=(.*)$", text(name), re.MULTILINE))


def command(line, env):
    """As systemd reads it: ${NAME} is one word, $NAME is split, and $$ is a dollar sign."""
    words = []
    for word in shlex.split(line):
        if re.fullmatch(r"\$\w+", word):
            words += env[word[1:]].split()
        else:
            words.append(
                re.sub(r"\$\{(\w+)\}", lambda found: env[found[1]], word).replace("$$", "$")
            )
    return words


def verify(folder, name, unit):
    (folder / name).write_text(unit)
    done = subprocess.run(
        ["systemd-analyze", "verify", folder / name], capture_output=True, text=True
    )
    return done.returncode, done.stdout + done.stderr


@pytest.mark.parametrize("name", ["allot-worker.service", "allot-flower.service"])
def test_systemd_finds_no_fault(tmp_path, name):
    assert verify(tmp_path, name, text(name)) == (0, "")
    assert "Restrat" in verify(tmp_path, name, text(name).replace("Restart=", "Restrat="))[1]


def test_a_crashed_workers_cap_is_free_before_systemd_kills_the_rest(rig, gate):
    machine, unit = Machine(rig), settings("allot-worker.service")
    machine.spawn_redis(["redis-server", str(DEPLOY / "redis.conf"), "--dir", "/data"])
    env = settings("allot.env") | {
        "ALLOT_APP": "tests.setups.desk:app",
        "ALLOT_WORKER_FLAGS": "--concurrency=1 --hostname=unit@a",
        "DESK": json.dumps([{"allot_lease_seconds": 600}, "desk"]),
    }
    url = f"redis://127.0.0.1:{machine.redis_port}"
    conf = both(f"{url}/0") | {"result_backend": f"{url}/1"}
    worker, app = machine.spawn("worker", command(unit["ExecStart"], env), env), rig.app(conf)
    holder = app.locked.delay(gate.path)
    rig.until(gate.reached)
    waiting = app.locked.delay()

    worker.kill()
    assert machine.passes(command(unit["ExecStop"], env))
    worker.kill(everything=True)

    rig.worker(conf, "b")
    assert waiting.get(timeout=60)["host"] == "b"
    with pytest.raises(LeaseLost):
        holder.get(timeout=60)


def test_flower_starts_only_with_a_login(rig):
    machine, unit, env = Machine(rig), settings("allot-flower.service"), settings("allot.env")
    machine.spawn_redis(["redis-server", str(DEPLOY / "redis.conf"), "--dir", "/data"])
    assert not machine.passes(command(unit["ExecStartPre"], env), env)

    env["FLOWER_BASIC_AUTH"] = "me:secret"
    assert machine.passes(command(unit["ExecStartPre"], env), env)
    machine.spawn("flower", command(unit["ExecStart"], env), env)

    assert rig.until(lambda: machine.flower_status("/allot")) == 401
