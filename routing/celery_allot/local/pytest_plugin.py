"""The `allot_cluster` fixture. Only pytest imports this module."""

import sys
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from .cluster import LocalCluster


@pytest.fixture
def allot_cluster() -> Iterator[Callable[..., "LocalCluster"]]:
    """Start local clusters that end with the test.

    `allot_cluster("proj.tasks:app", hosts={"a": {"big_ram": 1}, "b": {}})` takes the arguments
    of `celery_allot.local.LocalCluster`.
    """
    from .cluster import LocalCluster

    with ExitStack() as stack:
        yield lambda *args, **options: stack.enter_context(LocalCluster(*args, **options))


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport() -> Generator[None, Any, None]:
    """Show the logs of the open clusters under a test that fails."""
    report = (yield).get_result()
    if report.failed and (module := sys.modules.get(f"{__package__}.cluster")):
        for cluster in module.open_clusters:
            report.sections.append(("local cluster logs", cluster.logs()))
