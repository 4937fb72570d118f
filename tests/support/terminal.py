"""Runs a command as a user would in a terminal, and a user's project to run it on."""

import os
import re
import shlex
import signal
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from celery_allot.local.process import Process

ROOT = Path(__file__).parents[2]

SHOP = """
import os
from celery import Celery
from celery_allot import Allot, current_lease

app = Celery("shop", broker="memory://", backend="cache+memory://")
app.conf.allot_labels = {"big_ram": {"per_host": 0}}
app.conf.allot_url = "unix://" + os.path.abspath("production.sock")
allot = Allot(app)

@app.task(resources={"big_ram": 2})
def where():
    return current_lease().host
"""


def shell_env(**extra: str) -> dict[str, str]:
    """The environment of a fresh shell, whichever clusters this test process has open."""
    kept = {k: v for k, v in os.environ.items() if not k.startswith(("CELERY_", "PYTHONPATH"))}
    return {**kept, "PYTHONUNBUFFERED": "1", **extra}


@contextmanager
def terminal(argv: list, folder: Path, cwd: Path | None = None, **env: str) -> Iterator[Process]:
    # A suite that was started in the background ignores SIGINT, and its children would too.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        log = folder / "terminal.log"
        process = Process(str(argv[0]), argv, log, shell_env(**env), cwd or folder)
    finally:
        signal.signal(signal.SIGINT, before)
    try:
        yield process
    finally:
        process.close()


def wait_for_text(process: Process, text: str) -> None:
    process.wait_for_start(lambda: text in process.log)


def second_shell(up: Process, python: str | Path, code: str, cwd: Path) -> str:
    """Paste the exports that `allot up` printed into a shell, and run Python there."""
    exports = re.findall(r"^export .*$", up.log, re.MULTILINE)
    script = "\n".join([*exports, shlex.join([str(python), "-c", code])])
    done = subprocess.run(
        ["sh", "-c", script], cwd=cwd, env=shell_env(), capture_output=True, text=True, timeout=60
    )
    assert done.returncode == 0, done.stderr + up.log
    return done.stdout.strip()


def left_behind(process: Process) -> list:
    """The descendants seen so far that still run, given time to notice that it has gone."""
    deadline = time.monotonic() + 20
    while (left := process.processes()) and time.monotonic() < deadline:
        time.sleep(0.02)
    return left
