"""The pytest plug-in of the labelled run: every app has `Allot`, and every task a label."""

from celery import Task
from celery.contrib.testing import app as testing

from celery_allot import Allot


def pytest_configure():
    make_app = testing.TestApp

    def make_app_with_limits(*args, **kwargs):
        app = make_app(*args, **kwargs)
        # One at a time, like the pool of the plain run: some tests rely on a task having to wait.
        app.conf.allot_labels = {"suite": {"per_host": 1, "total": 1}}
        Allot(app)
        return app

    testing.TestApp = make_app_with_limits
    Task.resources = {"suite": 1}
