import os

import pytest

from tests.setups.rig import Gate, Rig


@pytest.fixture
def rig(tmp_path, monkeypatch):
    # These would outrank the addresses that a test gives its app.
    for name in list(os.environ):
        if name.startswith("CELERY_") or name in ("BROKER_URL", "RESULT_BACKEND"):
            monkeypatch.delenv(name)
    with Rig(tmp_path) as rig:
        yield rig
        print(rig.logs())


@pytest.fixture
def gate(tmp_path):
    return Gate(tmp_path / "gate")
