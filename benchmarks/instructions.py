"""Instructions in Redis for one task from a backlog, its submit included, by callgrind.

Unlike a time, the count is the same whatever else the machine does. Workers are simulated, on a
clock of their own. Each has four slots, whose tasks it releases in one call.
"""

import argparse
import itertools
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

from benchmarks.scale.fleet import Fleet, shape
from celery_allot.local.redis_server import find_server

_SLOTS = 4
# Redis keeps a short line in another encoding, at another cost.
_BACKLOG = 1000
_SECONDS_A_SYNC = 0.01
# Until as many starts leave the rate's window as enter it.
_WARM_UP = 800
_LABELS = {"db": {"total": 1000}, "api": {"rate": "100000/s"}}


class Case(NamedTuple):
    needs: dict[str, int]
    workers: int = 1


CASES = {
    "a quota and a cap": Case({"cpu": 1, "db": 1}),
    "the same, with a GPU": Case({"cpu": 1, "db": 1, "gpu": 1}),
    "the same, with a rate": Case({"cpu": 1, "db": 1, "api": 1}),
    "the same, two workers on the host": Case({"cpu": 1, "db": 1}, workers=2),
}


class _Counter:
    def __init__(self, folder: Path) -> None:
        self.server = folder / "redis-server"
        self._counts = folder / "counts"
        tool = ["valgrind", "-q", "--tool=callgrind", f"--callgrind-out-file={self._counts}"]
        self.server.write_text(
            f'#!/bin/sh\nexec {shlex.join([*tool, find_server() or ""])} "$@" --hz 1\n'
        )
        self.server.chmod(0o700)
        self._dumps = itertools.count(1)

    def lap(self, pid: int) -> int:
        """Instructions since the last lap."""
        subprocess.run(["vgdb", f"--pid={pid}", "dump"], check=True, capture_output=True)
        dump = Path(f"{self._counts}.{next(self._dumps)}").read_text()
        return int(re.findall(r"^(?:summary|totals): (\d+)", dump, re.MULTILINE)[0])


def count(case: Case, tasks: int) -> tuple[float, float]:
    """For a submit, and for a release with the next grant."""
    with tempfile.TemporaryDirectory(prefix="bench-") as folder:
        counter, packed = _Counter(Path(folder)), shape(case.needs)
        with Fleet(_LABELS, counter.server, is_clocked=True) as fleet:
            size = _SLOTS * case.workers
            quotas = {"cpu": size, "gpu": size if "gpu" in case.needs else 0}
            for number in range(case.workers):
                fleet.scene.join("host", name=f"w{number}", period=3600, **quotas)
            fleet.fill(itertools.repeat(packed, _BACKLOG + _WARM_UP))
            _drain(fleet, _WARM_UP)
            counter.lap(fleet.pid)
            for _ in range(tasks):
                fleet.send(packed)
            fleet.ledger.client.flush()
            submits, granted = counter.lap(fleet.pid), _drain(fleet, tasks)
            return submits / tasks, counter.lap(fleet.pid) / granted


def _drain(fleet: Fleet, tasks: int) -> int:
    granted = 0
    for worker in itertools.cycle(fleet.workers):
        fleet.wait(_SECONDS_A_SYNC)
        fleet.sync(worker, release=_SLOTS)
        if (granted := granted + len(worker.grants)) >= tasks:
            break
    fleet.ledger.client.flush()
    return granted


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.instructions", description=__doc__)
    parser.add_argument("--tasks", type=int, default=3200, help="default: %(default)s")
    tasks = parser.parse_args().tasks
    if not shutil.which("valgrind"):
        sys.exit("Counting instructions needs valgrind. On Debian: apt-get install valgrind")
    print("| Thousands of instructions | Submit | Release and grant | Both |\n|---|---|---|---|")
    for name, case in CASES.items():
        submit, release = (each / 1000 for each in count(case, tasks))
        print(f"| {name} | {submit:,.0f} | {release:,.0f} | {submit + release:,.0f} |", flush=True)


if __name__ == "__main__":
    main()
