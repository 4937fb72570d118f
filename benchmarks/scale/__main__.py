"""python -m benchmarks.scale [--quick] [--json FILE]"""

import argparse
import json
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks import scale
from benchmarks.scale import grants, stalls
from benchmarks.scale.fleet import Fleet

Row = dict[str, Any]
Events = Mapping[str, Callable[[Fleet], stalls.Stall]]

_CAPACITY = """
Redis's CPU for a task, from submit to release, network calls included, and what one core carries:
  one release to a call    {cpu_us_a_task:5.0f} us  {grants_a_second:7,.0f} grants a second
  four releases to a call  {cpu_us_a_task_in_fours:5.0f} us  {grants_a_second_in_fours:7,.0f}
  a worker's heartbeat     {cpu_us_a_heartbeat:5.0f} us, once a second"""


def _row(name: str, value: float, base: float, **more: object) -> Row:
    return {"measure": name, "base_us": base, "us": value, "ratio": value / base, **more}


def _pair(name: str, fleets: list[Fleet], releases: int) -> Row:
    small, large = grants.compare(fleets, releases)
    submits = {"base_submit_us": small.submit, "submit_us": large.submit}
    return _row(f"A grant: {name}", large.grant, small.grant, **submits)


def _fleets(stack: ExitStack, *builders: Callable[[Fleet], None]) -> list[Fleet]:
    fleets = [stack.enter_context(Fleet()) for _ in builders]
    for fleet, build in zip(fleets, builders, strict=True):
        build(fleet)
    return fleets


def _rows(plain: Fleet, quick: bool) -> Iterator[Row]:
    waiting, hosts, keys, sizes, rise, releases = (
        (10_000, 100, 2000, 1000, 1000, 300)
        if quick
        else (1_000_000, 10_000, 100_000, 10_000, 100_000, 2000)
    )
    usual = partial(grants.backlog, waiting=1000)
    pairs = {
        f"10 to {hosts:,} hosts, all full": (usual, partial(usual, hosts=hosts)),
        f"10 to {hosts:,} hosts, under a cap": (
            partial(usual, cap=20),
            partial(usual, hosts=hosts, cap=2 * hosts),
        ),
        f"10 to {keys:,} keys": (partial(grants.keys, count=10), partial(grants.keys, count=keys)),
        f"1 to {sizes:,} memory sizes": (
            partial(grants.sizes, count=1),
            partial(grants.sizes, count=sizes),
        ),
    }
    for name, builders in pairs.items():
        with ExitStack() as stack:
            yield _pair(name, _fleets(stack, *builders), releases)
    with Fleet() as fleet:
        grants.sizes(fleet, sizes)
        yield _pair(f"a fixed amount to {sizes:,} memory sizes", [plain, fleet], releases)

    with Fleet() as fleet:
        grants.backlog(fleet, waiting)
        yield _pair(f"1,000 to {waiting:,} waiting", [plain, fleet], releases)
        events = {
            f"a cap rises by {rise:,}": partial(stalls.cap_rises, by=rise),
            f"a host with {stalls.LEASES:,} leases dies": stalls.host_dies,
            "status": stalls.status,
            "why": stalls.why,
        }
        yield from _longest(events, fleet, plain, releases)
    with Fleet() as fleet:
        usual(fleet, hosts=hosts)
        events = {
            f"a quota for {hosts:,} hosts": stalls.quota_changes,
            f"a gang for 2 of {hosts:,} hosts": stalls.gang_for_few_hosts,
            f"status of {hosts:,} hosts": stalls.status,
            f"why, among {hosts:,} hosts": stalls.why,
            f"a restart under {hosts:,} hosts": stalls.redis_restarts,
        }
        yield from _longest(events, fleet, plain, releases)


def _longest(events: Events, fleet: Fleet, plain: Fleet, releases: int) -> Iterator[Row]:
    for name, event in events.items():
        stall = event(fleet)
        release = grants.compare([plain], releases // 2)[0].grant
        more = {"raw_us": stall.raw, "steps": stall.steps}
        yield _row(f"Longest command: {name}", stall.longest, release, **more)


def _capacity(plain: Fleet, calls: int) -> Row:
    alone, batched = (grants.cpu_for_a_task(plain, calls, batch) for batch in (1, 4))
    return {
        "cpu_us_a_task": alone,
        "cpu_us_a_task_in_fours": batched,
        "grants_a_second": 1e6 / alone,
        "grants_a_second_in_fours": 1e6 / batched,
        "cpu_us_a_heartbeat": grants.cpu_for_a_heartbeat(plain, calls),
    }


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.scale", description=scale.__doc__)
    parser.add_argument("--quick", action="store_true", help="small sizes, for development")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the figures here")
    options = parser.parse_args()
    if options.json and not options.json.parent.is_dir():
        sys.exit(f"--json: there is no folder {options.json.parent}. Make it first.")

    with Fleet() as plain:
        grants.backlog(plain, 1000)
        print(f"{scale.__doc__}\nRedis {plain.version}. Times are Redis's own, in microseconds.")
        print("The base of a longest command is a plain release that takes the next task.\n")
        print(f"{'Measure':<52}{'Base':>7}{'Time':>8}{'Ratio':>8}")
        rows = []
        for row in _rows(plain, options.quick):
            rows.append(row)
            times = f"{row['base_us']:>7,.0f}{row['us']:>8,.0f}{row['ratio']:>8.2f}"
            raw = f" (unfiltered: {row['raw_us']:,})" if "raw_us" in row else ""
            print(f"{row['measure']:<52}{times}{raw}", flush=True)
        capacity = _capacity(plain, 1000 if options.quick else 8000)
        figures = {"redis": plain.version, "quick": options.quick, "rows": rows} | capacity

    print(_CAPACITY.format(**capacity))
    if options.json:
        options.json.write_text(json.dumps(figures, indent=2) + "\n")


if __name__ == "__main__":
    main()
