import pytest

from celery_allot.local import RedisServer
from tests.ledger.rig import Rig


@pytest.fixture(scope="session")
def ledger_redis():
    with RedisServer() as server, server.client() as client:
        yield server, client


@pytest.fixture
def rig(ledger_redis):
    return Rig(ledger_redis[1])
