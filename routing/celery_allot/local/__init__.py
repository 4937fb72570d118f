"""A private Redis and real workers on this machine, for tests, demos and `allot up`."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .cluster import LocalCluster
    from .process import ClusterError, free_port
    from .records import Run
    from .redis_server import RedisServer
    from .services import Flower, Worker

__all__ = ["ClusterError", "Flower", "LocalCluster", "RedisServer", "Run", "Worker", "free_port"]

_HOMES = {
    "ClusterError": "process",
    "Flower": "services",
    "LocalCluster": "cluster",
    "RedisServer": "redis_server",
    "Run": "records",
    "Worker": "services",
    "free_port": "process",
}


def __getattr__(name: str) -> Any:
    # Every pytest run in an environment that has celery-allot imports this package.
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f".{_HOMES[name]}", __name__), name)
