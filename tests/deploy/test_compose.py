"""docker-compose.yml and deploy/Dockerfile, as far as they can be checked with no Docker engine."""

import json
import os
import shlex
import shutil
import subprocess
import sys

import pytest
import redis
import yaml

from tests.deploy.machine import DEPLOY, INPUT, Machine
from tests.setups.rig import ROOT, tool

SERVICES = yaml.safe_load((ROOT / "docker-compose.yml").read_text())["services"]
HOSTS = {"a": 1, "b": 2, "c": 3}


def command(name):
    given = SERVICES[name]["command"]
    return shlex.split(given) if isinstance(given, str) else given


def health_check(name):
    kind, *words = SERVICES[name]["healthcheck"]["test"]
    assert kind == "CMD"
    return words


def instructions():
    lines = (DEPLOY / "Dockerfile").read_text().splitlines()
    return [line.split(" ", 1) for line in lines if line and not line.startswith("#")]


@pytest.mark.timeout(240)
def test_the_files_own_commands_run_both_jobs(rig):
    machine, env = Machine(rig), SERVICES["submit"]["environment"]
    source, target, _ = SERVICES["redis"]["volumes"][0].split(":")
    machine.swaps[target] = str(ROOT / source)
    for job in ("archive", "index"):
        machine.swaps[f"app {job}"] = f"app {job} --folder {shlex.quote(str(INPUT))}"

    server = machine.spawn_redis(command("redis"))
    assert machine.passes(health_check("redis"))
    assert not machine.passes([*health_check("a"), "--host", "a"], env)
    assert not machine.passes(health_check("flower"))
    workers = {}
    for name in HOSTS:
        node = f"--hostname=celery@{SERVICES[name]['hostname']}"
        workers[name] = machine.spawn(name, [*command(name), node], SERVICES[name]["environment"])
    machine.spawn("flower", command("flower"), SERVICES["flower"]["environment"])
    for name, worker in workers.items():
        worker.wait_for_start(lambda worker=worker: "allot: ready" in worker.log)
        assert f"big_ram={HOSTS[name]}" in worker.log
        assert machine.passes([*health_check(name), "--host", name], env)
    rig.until(lambda: machine.flower_status("/allot") == 200)
    assert machine.passes(health_check("flower"))

    job = machine.run(command("submit"), env)

    assert job.returncode == 0, job.stdout
    assert "Compressed" in job.stdout and "Indexed" in job.stdout
    assert len(list(machine.output.glob("*.tar.xz"))) == 12
    assert (machine.output / "index.sqlite").exists()
    settings = redis.Redis("127.0.0.1", machine.redis_port, decode_responses=True).config_get()
    assert (settings["appendonly"], settings["maxmemory-policy"]) == ("yes", "noeviction")
    for worker in workers.values():
        worker.stop(wait=False)
    assert [worker.wait() for worker in workers.values()] == [0, 0, 0]
    server.stop()
    assert not machine.passes(health_check("redis"))


@pytest.mark.manifests
def test_compose_accepts_the_file_and_opens_only_loopback_ports():
    compose = [tool("docker-compose", "docker-compose"), "config", "--format=json"]
    done = subprocess.run(compose, cwd=ROOT, capture_output=True, text=True)

    assert (done.returncode, done.stderr) == (0, "")
    services = json.loads(done.stdout)["services"]
    ports = [port for service in services.values() for port in service.get("ports", ())]
    assert [port["host_ip"] for port in ports] == ["127.0.0.1"] * 2
    assert [name for name, service in services.items() if "healthcheck" not in service] == [
        "submit"
    ]
    assert services["redis"]["user"] == "redis"
    assert dict(instructions())["USER"] == "10001:10001"


@pytest.mark.manifests
@pytest.mark.timeout(600)
def test_what_the_dockerfile_copies_and_installs_runs_a_job(tmp_path):
    subprocess.run([sys.executable, "-m", "venv", tmp_path / "venv"], check=True)
    programs, sent = tmp_path / "venv" / "bin", (ROOT / ".dockerignore").read_text().split()
    for verb, rest in instructions():
        words = [f"{tmp_path}{word}" if word[0] == "/" else word for word in rest.split()]
        if verb == "COPY":
            for source in words[:-1]:
                assert f"!{source}" in sent
                if (ROOT / source).is_dir():
                    litter = shutil.ignore_patterns("__pycache__", "*.egg-info")
                    shutil.copytree(ROOT / source, words[-1], ignore=litter)
                else:
                    (tmp_path / words[-1]).mkdir(exist_ok=True)
                    shutil.copy(ROOT / source, words[-1])
        elif verb == "RUN" and words[0] == "pip":
            subprocess.run([programs / "pip", *words[1:]], check=True)
        elif verb == "WORKDIR":
            (workdir,) = words

    job = [programs / "python", "-m", "app", "archive", "--local", "--folder", INPUT]
    env = {"PATH": os.environ["PATH"], "APP_OUTPUT": str(tmp_path / "output")}
    done = subprocess.run(job, cwd=workdir, env=env, capture_output=True, text=True)

    assert done.returncode == 0, done.stderr
    assert len(list((tmp_path / "output").glob("*.tar.xz"))) == 12
