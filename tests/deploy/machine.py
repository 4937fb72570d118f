"""Runs a deployment file's own commands here, on free loopback ports and in a test's folder."""

import os
import re
import subprocess
import sys
import urllib.error
import urllib.request
from pathlib import Path

from celery_allot.local import free_port
from tests.setups.rig import ROOT

DEPLOY = ROOT / "deploy"
PATH = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
# A smaller input than the jobs' default.
INPUT = ROOT / "routing" / "celery_allot" / "model"


class Machine:
    def __init__(self, rig):
        self._rig = rig
        self.redis_port, self.flower_port = free_port(), free_port()
        self.output = rig.folder / "output"
        self.swaps = {
            "redis:6379": f"127.0.0.1:{self.redis_port}",
            "6379": str(self.redis_port),
            "5555": str(self.flower_port),
            "0.0.0.0": "127.0.0.1",
            "/data": str(rig.folder),
        }

    def spawn(self, name, command, variables=None):
        return self._rig.spawn(name, self._here(command), self._env(variables))

    def spawn_redis(self, command, variables=None):
        server = self.spawn("redis", [*command, "--port", "6379"], variables)
        server.wait_for_start(lambda: "ready to accept connections" in server.log.lower())
        return server

    def run(self, command, variables=None):
        streams = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        env = self._env(variables)
        return subprocess.run(self._here(command), env=env, cwd=ROOT, timeout=100, **streams)

    def passes(self, command, variables=None):
        return self.run(command, variables).returncode == 0

    def flower_status(self, path, headers=None):
        """The HTTP status of one of Flower's pages; None while it does not listen."""
        url = f"http://127.0.0.1:{self.flower_port}{path}"
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        try:
            with direct.open(
                urllib.request.Request(url, headers=headers or {}), timeout=30
            ) as page:
                return page.status
        except urllib.error.HTTPError as error:
            return error.code
        except urllib.error.URLError:
            return None

    def _here(self, words):
        pattern = "|".join(map(re.escape, self.swaps))
        return [re.sub(pattern, lambda found: self.swaps[found[0]], word) for word in words]

    def _env(self, variables):
        given = dict(variables or {})
        own = {"PATH": PATH, "PYTHONUNBUFFERED": "1", "APP_OUTPUT": str(self.output)}
        return own | dict(zip(given, self._here(given.values()), strict=True))
