"""Ends what a process started, should that process die without doing so itself.

Run as a script, it reads `[verb, value]` lines from its parent until the parent is gone.
"""

import contextlib
import json
import os
import select
import shutil
import subprocess
import sys
import threading
import time
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import psutil

_lock = threading.Lock()
_reapers: dict[int, subprocess.Popen[bytes]] = {}  # by parent: a forked child needs its own


def tell(verb: str, value: int | str) -> None:
    """`watch` or `forget` a process id, or `remove` a folder at the end."""
    with _lock:
        reaper = _reapers.get(os.getpid())
        if reaper is None or reaper.poll() is not None:
            reaper = _reapers[os.getpid()] = subprocess.Popen(
                [sys.executable, "-P", __file__, str(os.getpid())],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                bufsize=0,
                start_new_session=True,
            )
        assert reaper.stdin is not None
        reaper.stdin.write(json.dumps([verb, value]).encode() + b"\n")


def is_running(process: "psutil.Process") -> bool:
    import psutil

    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False


def kill_trees(roots: Iterable["psutil.Process"]) -> None:
    """Kill processes with all their descendants, and wait until they have gone."""
    import psutil

    # Each is stopped before its children are listed, so that none can fork out of reach.
    found: set[psutil.Process] = set()
    fresh = set(roots)
    while fresh:
        found |= fresh
        for process in fresh:
            with contextlib.suppress(psutil.Error):
                process.suspend()
        parents = {process.pid for process in fresh if process.is_running()}
        fresh = set()
        for pid in psutil.pids():
            with contextlib.suppress(psutil.Error):
                if (process := psutil.Process(pid)).ppid() in parents and process not in found:
                    fresh.add(process)
    for process in found:
        with contextlib.suppress(psutil.Error):
            process.kill()
    deadline = time.monotonic() + 10
    while any(map(is_running, found)) and time.monotonic() < deadline:
        time.sleep(0.005)


def _orders(parent: int) -> Iterator[bytes]:
    pending = b""
    while True:
        # The pipe alone would not do: the parent's forked children keep it open.
        if select.select([0], [], [], 0.5)[0]:
            if not (data := os.read(0, 65536)):
                return
            *lines, pending = (pending + data).split(b"\n")
            yield from lines
        elif os.getppid() != parent:
            return


def _main(parent: int) -> None:
    import psutil

    watched: dict[int, psutil.Process] = {}
    folders: list[str] = []
    for verb, value in map(json.loads, _orders(parent)):
        if verb == "watch":
            with contextlib.suppress(psutil.Error):
                watched[value] = psutil.Process(value)
        elif verb == "forget":
            watched.pop(value, None)
        else:
            folders.append(value)
    kill_trees(watched.values())
    for folder in folders:
        shutil.rmtree(folder, ignore_errors=True)


if __name__ == "__main__":
    _main(int(sys.argv[1]))
