import itertools

import pytest

from celery_allot.local import LocalCluster
from tests.support import shop
from tests.support.gates import Gate


@pytest.fixture(scope="module")
def module_cluster(request):
    options = getattr(request.module, "CLUSTER", {})
    with LocalCluster("tests.support.shop:app", request.module.HOSTS, **options) as cluster:
        yield cluster


@pytest.fixture
def cluster(module_cluster):
    """The shop on the module's HOSTS. A test fails if it leaves anything held or waiting."""
    module_cluster.clear_records()
    yield module_cluster

    def is_empty():
        status = shop.allot.status()
        return not (status.running or status.waiting or status.delayed or status.groups)

    module_cluster.wait_until(is_empty)


@pytest.fixture
def gates(tmp_path):
    """Makes gates, which are all opened when the test ends."""
    made, numbers = [], itertools.count()

    def make():
        made.append(Gate(tmp_path / f"gate-{next(numbers)}"))
        return made[-1]

    yield make
    for each in made:
        each.open()


@pytest.fixture
def gate(gates):
    return gates()
