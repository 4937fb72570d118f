"""A cluster whose producers and workers each get their own code for tests/failures/store.py."""

import json

from celery_allot.local import LocalCluster
from celery_allot.local.redirect import forget_connections
from tests.failures import store


class Fleet(LocalCluster):
    def __init__(self):
        super().__init__("tests.failures.store:app")

    def deploy(self, host, code, quotas=None, env=None, **options):
        return self.add_worker(host, quotas, env=_env(code) | (env or {}), **options)

    def producer(self, code):
        app = store.make(*code)
        self._cleanup.callback(forget_connections, app)
        return app

    def check(self, code):
        """Its exit status, and its findings about waiting calls."""
        done = self.celery("allot", "check", "--json", env=_env(code))
        findings = json.loads(done.stdout)["findings"]
        return done.returncode, [
            (x["level"], x["text"]) for x in findings if x["part"] == "waiting"
        ]

    def values(self, results):
        return [self.app.AsyncResult(each.id).get(timeout=30) for each in results]

    def reasons(self, result):
        return [reason.kind for reason in self.app.allot.why(result.id).reasons]


def _env(code):
    return {store.CODE: json.dumps(code)}
