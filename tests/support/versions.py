import celery
import pytest


def since_celery_5_7(what):
    return pytest.mark.skipif(celery.VERSION < (5, 7), reason=f"Only from 5.7 does Celery {what}")
