"""What this worker may really use, and how its peers reach it."""

import os
import socket
from collections.abc import Mapping
from pathlib import Path

import psutil

from celery_allot.model.amounts import UNIT
from celery_allot.model.labels import Quota
from celery_allot.worker.host import cgroups
from celery_allot.worker.host.gpus import cuda_started, gpu_ids, gpu_model

__all__ = ["address", "cuda_started", "detect", "granted", "oom_kills", "tags"]

_ROOT = Path("/")
_MIB = 2**20


def detect(root: Path = _ROOT, environ: Mapping[str, str] = os.environ) -> dict[str, Quota]:
    """The lowest of every limit on `cpu` and on `memory`, and the ids of `gpu`."""
    cpu, memory = _limits(root, environ)
    cpu, memory = [_usable_cpus() * UNIT, *cpu], [_installed_memory(root), *memory]
    return {"cpu": min(cpu), "memory": min(memory), "gpu": gpu_ids(environ)}


def granted(root: Path = _ROOT, environ: Mapping[str, str] = os.environ) -> dict[str, Quota]:
    """Only what Slurm or a cgroup sets, so that one machine can still stand in for a larger."""
    limits = zip(("cpu", "memory"), _limits(root, environ), strict=True)
    found: dict[str, Quota] = {label: min(amounts) for label, amounts in limits if amounts}
    if (gpus := gpu_ids(environ)) or "SLURM_JOB_ID" in environ:
        found["gpu"] = gpus
    return found


def _limits(root: Path, environ: Mapping[str, str]) -> tuple[list[int], list[int]]:
    cpu, memory = [*cgroups.cpu_limits(root)], [*cgroups.memory_limits(root)]

    def slurm(name: str) -> int:
        text = environ.get(f"SLURM_{name}", "")
        return int(text) if text.isdecimal() else 0

    # Workers on a host share its quotas, so the node's part of the job counts, not one task's.
    cpus = slurm("CPUS_ON_NODE") or slurm("CPUS_PER_TASK")
    mebibytes = (
        slurm("MEM_PER_NODE")
        or slurm("MEM_PER_CPU") * cpus
        or slurm("MEM_PER_GPU") * slurm("GPUS_ON_NODE")
    )
    if cpus:
        cpu.append(cpus * UNIT)
    if mebibytes:
        memory.append(mebibytes * _MIB)
    return cpu, memory


def tags(gpus: Quota, environ: Mapping[str, str] = os.environ) -> dict[str, str]:
    """`gpus` is the host's quota of them."""
    model = None if isinstance(gpus, int) else gpu_model(gpus, environ)
    return {"gpu_model": model} if model else {}


def oom_kills(root: Path = _ROOT) -> int:
    """How many processes the kernel has killed for memory: in our cgroup, or else anywhere."""
    kills = cgroups.oom_kills(root)
    if kills is None:
        kills = cgroups.counter(root / "proc/vmstat", "oom_kill")
    return kills or 0


def address(toward: str | None, port: int) -> str:
    """Our address on the route to Redis's host. None or a path stands for a unix socket."""
    if not toward or toward.startswith("/"):
        return "127.0.0.1"
    try:
        routes = socket.getaddrinfo(toward.strip("[]"), port, type=socket.SOCK_DGRAM)
    except (OSError, UnicodeError):
        routes = []
    # IPv4 first: people join an address and a port with a colon.
    for kind, _, _, _, peer in sorted(routes, key=lambda route: route[0] != socket.AF_INET):
        try:
            with socket.socket(kind, socket.SOCK_DGRAM) as probe:
                probe.connect(peer)  # for UDP this only picks a route
                return str(probe.getsockname()[0])
        except OSError:
            continue
    return socket.gethostname()


def _usable_cpus() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def _installed_memory(root: Path) -> int:
    kibibytes = cgroups.counter(root / "proc/meminfo", "MemTotal:")
    return kibibytes * 1024 if kibibytes else psutil.virtual_memory().total
