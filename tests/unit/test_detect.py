import os
import socket
import subprocess
import sys

import psutil
import pytest

from celery_allot.model.amounts import UNIT
from celery_allot.worker.host.detect import address, detect, oom_kills

GIB = 2**30
V2 = {
    "proc/self/cgroup": "0::/job/step\n",
    "proc/self/mountinfo": "30 23 0:26 / /cg rw shared:4 - cgroup2 cgroup2 rw\n",
}
V1 = {
    "proc/self/cgroup": "4:memory:/job/step\n3:cpu,cpuacct:/job/step\n0::/other\n",
    "proc/self/mountinfo": (
        "29 23 0:25 / /cg/unified rw - cgroup2 cgroup2 rw\n"
        "30 23 0:26 / /cg/memory rw - cgroup cgroup rw,memory\n"
        "31 23 0:27 / /cg/cpu,cpuacct rw - cgroup cgroup rw,cpu,cpuacct\n"
    ),
}


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """Writes the kernel's files for a machine with 16 CPUs and 64 GiB."""
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: set(range(16)), raising=False)

    def write(files):
        for name, text in ({"proc/meminfo": f"MemTotal:   {64 * 2**20} kB\n"} | files).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(str(text))
        return tmp_path

    return write


def cpus_and_gib(root, **environ):
    found = detect(root, environ)
    return found["cpu"] / UNIT, found["memory"] / GIB


def test_the_tightest_v2_limit_counts_wherever_it_is_in_the_chain(machine):
    files = {
        "cg/job/step/cpu.max": "max 100000\n",
        "cg/job/step/memory.max": "max\n",
        "cg/job/cpu.max": "250000 100000\n",
        "cg/job/memory.max": 8 * GIB,
        "cg/memory.max": 4 * GIB,
        "cg/other/memory.max": GIB,
    }
    assert cpus_and_gib(machine(V2 | files)) == (2.5, 4)
    assert cpus_and_gib(machine({"cg/job/step/memory.high": 2 * GIB})) == (2.5, 2)


def test_v1_limits_count_and_its_words_for_unlimited_do_not(machine):
    unlimited = {
        "cg/memory/job/step/memory.limit_in_bytes": 9223372036854771712,
        "cg/cpu,cpuacct/job/step/cpu.cfs_quota_us": -1,
        "cg/cpu,cpuacct/job/step/cpu.cfs_period_us": 100000,
    }
    limited = {
        "cg/memory/job/memory.limit_in_bytes": 3 * GIB,
        "cg/cpu,cpuacct/job/cpu.cfs_quota_us": 50000,
        "cg/cpu,cpuacct/job/cpu.cfs_period_us": 100000,
    }
    assert cpus_and_gib(machine(V1 | unlimited)) == (16, 64)
    assert cpus_and_gib(machine(limited)) == (0.5, 3)


def test_a_container_finds_its_group_at_the_top_of_its_mount(machine):
    files = {
        "proc/self/cgroup": "4:memory:/docker/a b\n",
        "proc/self/mountinfo": "30 23 0:26 /docker/a\\040b /c\\040g rw - cgroup cgroup rw,memory\n",
        "c g/memory.stat": f"cache 0\nhierarchical_memory_limit {2 * GIB}\n",
    }
    assert cpus_and_gib(machine(files)) == (16, 2)


@pytest.mark.parametrize(
    ("environ", "expected"),
    [
        ({"CPUS_ON_NODE": "8", "CPUS_PER_TASK": "2", "MEM_PER_NODE": "4096"}, (8, 4)),
        ({"CPUS_PER_TASK": "4", "MEM_PER_CPU": "512"}, (4, 2)),
        ({"GPUS_ON_NODE": "2", "MEM_PER_GPU": "8192"}, (16, 16)),
        ({"CPUS_ON_NODE": "128", "MEM_PER_NODE": "0"}, (16, 64)),
        ({"CPUS_ON_NODE": ""}, (16, 64)),
    ],
)
def test_a_slurm_allocation_only_lowers_what_is_found(machine, environ, expected):
    assert cpus_and_gib(machine({}), **{f"SLURM_{k}": v for k, v in environ.items()}) == expected


def test_a_system_with_no_proc_and_no_affinity_has_the_whole_machine(tmp_path, monkeypatch):
    monkeypatch.delattr(os, "sched_getaffinity", raising=False)
    assert cpus_and_gib(tmp_path) == (os.cpu_count(), psutil.virtual_memory().total / GIB)
    assert oom_kills(tmp_path) == 0


@pytest.mark.skipif(sys.platform != "linux", reason="CPU affinity is Linux's")
def test_a_pinned_process_has_only_its_cpus(tmp_path):
    script = (
        "import os, pathlib; from celery_allot.worker.host.detect import detect\n"
        "os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])\n"
        "print(detect(pathlib.Path.cwd(), {})['cpu'])"
    )
    assert int(subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path)) == UNIT


def test_oom_kills_come_from_the_nearest_counter_and_are_read_afresh(machine):
    assert oom_kills(machine(V2 | {"proc/vmstat": "pgfault 1\noom_kill 9\n"})) == 9
    assert oom_kills(machine({"cg/job/memory.events": "oom 7\noom_kill 2\n"})) == 2
    assert oom_kills(machine({"cg/job/step/memory.events": "oom 7\noom_kill 0\n"})) == 0


def test_oom_kills_are_counted_under_v1(machine):
    control = {"cg/memory/job/step/memory.oom_control": "oom_kill_disable 0\noom_kill 3\n"}
    assert oom_kills(machine(V1 | control)) == 3


@pytest.mark.parametrize("redis", [None, "/run/redis.sock", "127.0.0.1", "localhost"])
def test_the_address_is_loopback_when_redis_is_local(redis):
    assert address(redis, 1) == "127.0.0.1"


def test_the_address_is_the_host_name_when_redis_cannot_be_resolved(monkeypatch):
    def unresolved(*args, **kwargs):
        raise socket.gaierror

    monkeypatch.setattr(socket, "getaddrinfo", unresolved)
    assert address("redis", 1) == socket.gethostname()
