import os
from unittest.mock import patch

import pytest


@pytest.fixture(autouse=True, scope="module")
def own_environment():
    """Celery's variables outrank an app's settings, so none may pass from one file to the next."""
    with patch.dict(os.environ):
        yield
