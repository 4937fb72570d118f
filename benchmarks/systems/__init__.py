"""The product and its peers. Each is imported only by the process that drives it."""

from importlib import import_module
from typing import NamedTuple

from benchmarks.systems.base import System


class Entry(NamedTuple):
    title: str
    module: str
    class_name: str
    package: str


SYSTEMS = {
    "allot": Entry("celery-allot", "allot", "Placed", "celery_allot"),
    "tenants": Entry("celery-allot, 50 tenant keys", "allot", "Tenants", "celery_allot"),
    "metered": Entry("celery-allot, GPU and rate", "allot", "Metered", "celery_allot"),
    "in-threads": Entry("celery-allot, in threads", "allot", "InThreads", "celery_allot"),
    "async": Entry("celery-allot, async", "allot", "Async", "celery_allot"),
    "batched": Entry("celery-allot, batch=100", "allot", "Batched", "celery_allot"),
    "models": Entry("celery-allot, affinity", "allot", "Models", "celery_allot"),
    "ordinary": Entry("Ordinary tasks, plug-in on", "allot", "Ordinary", "celery_allot"),
    "celery": Entry("Celery, default", "celery_plain", "Default", "celery"),
    "tuned": Entry("Celery, tuned", "celery_plain", "Tuned", "celery"),
    "bare": Entry("Celery's own share", "bare", "Bare", "celery"),
    "lock": Entry("Celery, lock and retry", "celery_plain", "Locked", "celery"),
    "unbuffered": Entry("Celery, -c 1, no prefetch", "celery_plain", "Unbuffered", "celery"),
    "threads": Entry("Celery, threads pool", "celery_plain", "Threads", "celery"),
    "gevent": Entry("Celery, gevent pool", "celery_plain", "Gevent", "celery"),
    "chunks": Entry("Celery's chunks", "celery_plain", "Chunks", "celery"),
    "bag": Entry("Dask bag", "dask_peer", "Bag", "distributed"),
    "ray-pool": Entry("Ray's Pool.imap", "ray_peer", "RayPool", "ray"),
    "dask": Entry("Dask", "dask_peer", "Dask", "distributed"),
    "ray": Entry("Ray", "ray_peer", "Ray", "ray"),
    "luigi": Entry("Luigi", "luigi_peer", "Luigi", "luigi"),
}


def load(name: str) -> type[System]:
    entry = SYSTEMS[name]
    found: type[System] = getattr(import_module(f"{__name__}.{entry.module}"), entry.class_name)
    return found
