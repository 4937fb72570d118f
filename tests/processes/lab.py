"""The app that the tests of subprocesses, kept memory and GPUs run."""

import os
import re
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from multiprocessing.shared_memory import SharedMemory
from pathlib import Path

from celery import Celery

from celery_allot import Allot, current_lease
from tests.failures.signs import is_running
from tests.processes import driver

# A cluster overrides both addresses. Nothing listens on port 1.
app = Celery(
    "lab", broker="redis://127.0.0.1:1/0", backend="redis://127.0.0.1:1/1", set_as_current=False
)
allot = Allot(app)
app.conf.allot_labels = {"lock": {"total": 1}}
app.conf.allot_lease_seconds = float(os.environ.get("LAB_LEASE", 30))
MB = 10**6

driver.install()
if _group := os.environ.get("LAB_CGROUP"):
    Path(_group, "cgroup.procs").write_text("0")
if os.environ.get("LAB_STARTS_CUDA"):
    driver.start_cuda()
if _kills := os.environ.get("LAB_KILLS"):

    @sys.addaudithook
    def _note_kill(event, args):
        if event in ("os.kill", "os.killpg") and args[1]:
            with open(_kills, "a") as file:
                print(args[0], file=file)


AT_IMPORT = {
    name: os.environ.get(name) for name in ("CUDA_VISIBLE_DEVICES", "PYTORCH_NVML_BASED_CUDA_CHECK")
}

_CHILD = """
import os, signal, sys, time
path, how, megabytes, delay = sys.argv[1:]
signal.signal(signal.SIGTERM, signal.SIG_IGN)
if how in ("unmarked", "vanished"):
    import resource
    resource.setrlimit(10, (-1, -1))
if how in ("daemon", "vanished"):
    os.setsid()
    if os.fork():
        os._exit(0)
with open(path + ".new", "w") as file:
    file.write(str(os.getpid()))
os.rename(path + ".new", path)
time.sleep(float(delay))
meal = b"x" * int(megabytes) * 10**6
time.sleep(300)
"""


def _wait_for(path):
    while not os.path.exists(path):
        time.sleep(0.01)


def _start(path, how, megabytes=0, delay=0):
    command = [sys.executable, "-Sc", _CHILD, path, how, str(megabytes), str(delay)]
    if how == "system":
        Path(path + ".py").write_text(_CHILD)
        os.system(f"{sys.executable} -S {path}.py {path} {how} 0 0 &")
    else:
        leaves = how in ("session", "unmarked")
        subprocess.Popen(command, start_new_session=leaves, env={} if how == "daemon" else None)
    _wait_for(path)


def _task(name, function, **options):
    return app.task(name=f"lab.{name}", shared=False, **options)(function)


def launch(path, how="child", megabytes=0, delay=0, then="wait"):
    """Starts a subprocess that ignores SIGTERM and writes its id to `path`."""
    _start(path, how, megabytes, delay)
    while then == "wait":
        time.sleep(0.01)
    if then == "raise":
        raise ValueError("as asked")
    return os.getpid()


@app.task(name="lab.lead_and_hang_up", shared=False, resources={"lock": 1})
def lead_and_hang_up():
    """Returns its session, that of its parent, and its own id."""
    os.setpgrp()
    terminal, device = os.openpty()
    Path(os.ttyname(device)).open("r+b", buffering=0).close()
    os.close(device)
    os.close(terminal)
    return os.getsid(0), os.getsid(os.getppid()), os.getpid()


def survivors(*paths):
    return [pid for path in paths if is_running(pid := int(Path(path).read_text()))]


def hold(gate):
    _wait_for(gate) if isinstance(gate, str) else time.sleep(gate)
    return os.getpid()


_cache = {}


def cache(key, megabytes, seconds=0.2):
    """Returns its process, and whether it had to load."""
    if loads := key not in _cache:
        _cache[key] = b"x" * (megabytes * MB)
    time.sleep(seconds)
    return os.getpid(), loads


def use_pool():
    """As joblib does, it keeps its workers for the next call."""
    if "pool" not in _cache:
        _cache["pool"] = ProcessPoolExecutor(1, get_context("fork"))
    return _cache["pool"].submit(os.getpid).result()


@app.task(name="lab.use_fork_server", shared=False)
def use_fork_server(megabytes, seconds):
    # Its child does not import this module.
    code = f"meal = b'x' * {megabytes * MB}; import time; time.sleep({seconds})"
    process = get_context("forkserver").Process(target=exec, args=[code, {}])
    process.start()
    process.join()
    return os.getpid()


@app.task(name="lab.share_memory", shared=False, resources={"lock": 1})
def share_memory(name, then):
    _cache[name] = SharedMemory(name, create=True, size=MB)
    if then == "raise":
        raise ValueError("as asked")
    if then == "grow":
        cache.run(name + then, 300, 30)


def compute(share=0.0, gate=0, error=None):
    """Takes `share` of its GPU's memory, and keeps it. Returns what it saw as it began."""
    seen = {"pid": os.getpid(), "others": driver.others(), "env": dict(os.environ)}
    seen |= {"at_import": AT_IMPORT, "gpus": current_lease().devices["gpu"]}
    driver.take(share)
    hold(gate)
    if error == "caught":
        driver.break_cuda()
    elif error:
        raise RuntimeError(error)
    return seen


@app.task(name="lab.describe_torch", shared=False)
def describe_torch():
    import torch

    torch.ones(100, 100) @ torch.ones(100, 100)
    mkl = re.search(r"mkl_get_max_threads\(\) : (\d+)", torch.__config__.parallel_info())
    threads = [torch.get_num_threads(), int(mkl[1]) if mkl else torch.get_num_threads()]
    allocator = os.environ.get("PYTORCH_CUDA_ALLOC_CONF")
    return {"pid": os.getpid(), "threads": threads, "allocator": allocator}


launch_in_thread = _task("launch_in_thread", launch, resources={"lock": 1}, run_in="thread")
cache_too, compute_too = _task("cache_too", cache), _task("compute_too", compute)
cache_by_key = _task("cache_by_key", cache, affinity="{key}")
launch = _task("launch", launch, resources={"lock": 1})
survivors = _task("survivors", survivors, resources={"lock": 1})
sleep, cache = _task("hold", hold), _task("cache", cache)
use_pool, compute = _task("use_pool", use_pool), _task("compute", compute)
