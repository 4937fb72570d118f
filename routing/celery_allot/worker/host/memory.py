"""How much memory a task's processes use, not counting what they share with the worker.

Shared memory counts: anonymous shared maps, memfds, System V segments and mapped files of a tmpfs.
The kernel can drop a page of any other file, so those do not.
"""

import functools
import os
import re
import resource
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import psutil

_PAGE = os.sysconf("SC_PAGE_SIZE")
# Shared memory is looked into again only when it has changed by about this much.
_STEP = 2 * 2**20
_REGION = re.compile(
    rb"^([0-9a-f]+)-([0-9a-f]+) \S+ ([0-9a-f]+) (\w+):(\w+) (\d+) *(.*)\n((?:[A-Z].*\n)*)", re.M
)
_TMPFS = re.compile(rb"^\d+ \d+ (\d+):(\d+) .* - tmpfs ", re.M)
# These are files of a tmpfs that is mounted nowhere.
_UNMOUNTED = (b"/dev/zero", b"/memfd:", b"/SYSV", b"[anon_shmem:")


class _Resident(NamedTuple):
    anonymous: int
    shared: int


class _Region(NamedTuple):
    """One mapping of one process."""

    segment: tuple[int, int] | None
    """The device and inode of the shared memory that it maps, if it maps any."""
    start: int
    end: int
    """Offsets in the segment."""
    counts: bytes


def resident(pid: int) -> int:
    """Anonymous and shared memory, or 0 if unknown. Cheap, but it includes inherited pages.

    A process that asks about itself leaves out its parent's shared memory, as `used_by` will.
    """
    anonymous, shared = _resident(pid)
    if shared >= _STEP and pid == os.getpid():
        shared = max(0, shared - _shared_with_parent(pid, shared // _STEP))
    return anonymous + shared


class PageFaults:
    """Without one, a process has neither taken more memory nor loaded a library."""

    def __init__(self) -> None:
        self._seen = 0, 0

    def have_changed(self) -> bool:
        """Since the last time that this was asked. A sandbox such as gVisor counts none."""
        before, faults = self._seen, resource.getrusage(resource.RUSAGE_SELF).ru_minflt
        self._seen = os.getpid(), faults
        return not faults or self._seen != before


def used_by(leader: int, before: int, others: Iterable[int], limit: int) -> int:
    """What the task's process has grown by since `before`, and what its subprocesses add.

    The caller stands for the worker. Each count is closer and slower than the last, and is made
    only when the last is high enough to matter.
    """
    own = _resident(leader)
    rest = {pid: _resident(pid) for pid in others}
    used = max(0, sum(own) - before) + sum(map(sum, rest.values()))
    if rest and used > limit // 8:
        used = _by_process(leader, own, before, rest)
    in_doubt = rest or used - own.shared <= limit
    if (
        0 < limit < used
        and in_doubt
        and (closer := _by_region(leader, before, [*rest])) is not None
    ):
        return closer
    return used


def added_by(leader: int, others: Iterable[int]) -> int:
    """What these processes hold beyond what the leader does."""
    return used_by(leader, sys.maxsize, others, 0)


def _resident(pid: int) -> _Resident:
    if sys.platform != "linux":
        try:
            return _Resident(psutil.Process(pid).memory_info().rss, 0)
        except (OSError, psutil.Error):
            return _Resident(0, 0)
    status = _read(pid, "status")
    if anonymous := _size(status, b"RssAnon"):
        return _Resident(anonymous, _size(status, b"RssShmem"))
    # Not every sandbox has those fields.
    pages = _read(pid, "statm").split()
    return _Resident((int(pages[1]) - int(pages[2])) * _PAGE if pages else 0, 0)


def _by_process(leader: int, own: _Resident, before: int, rest: dict[int, _Resident]) -> int:
    """Counts a page that several of the processes map once, from each one's totals."""
    if sys.platform != "linux":
        return max(0, own.anonymous - before) + sum(map(_unique, rest))
    private = 0
    shares = _size(_read(leader, "smaps_rollup"), b"Pss_Shmem", own.shared)
    for pid, other in rest.items():
        totals = _read(pid, "smaps_rollup")
        private += min(_size(totals, b"Private_Dirty"), _size(totals, b"Pss_Anon", other.anonymous))
        shares += _size(totals, b"Pss_Shmem", other.shared)
    shared = max(shares, own.shared, *(other.shared for other in rest.values()))
    return max(0, sum(own) - before) + private + shared - own.shared


def _by_region(leader: int, before: int, others: Sequence[int]) -> int | None:
    """Also leaves out the worker's own shared memory. None if the mappings cannot be read."""
    tmpfs = _tmpfs_devices()
    own = list(_regions(leader, "smaps", tmpfs))
    if not own:
        return None
    rest = [region for pid in others for region in _regions(pid, "smaps", tmpfs)]
    workers = {region.segment for region in _regions(os.getpid(), "maps", tmpfs)}
    segments = defaultdict(list)
    for region in own + rest:
        if region.segment and region.segment not in workers:
            segments[region.segment].append(region)
    anonymous = sum(_size(region.counts, b"Anonymous") for region in own)
    private = sum(
        min(_size(region.counts, b"Private_Dirty"), _size(region.counts, b"Anonymous"))
        for region in rest
    )
    return max(0, anonymous + sum(map(_touched, segments.values())) - before) + private


def _touched(regions: Sequence[_Region]) -> int:
    """How much of one segment these mappings have in memory between them."""
    each = [_shared_in(region) for region in regions]
    shares = sum(min(size, _size(x.counts, b"Pss")) for size, x in zip(each, regions, strict=True))
    # Shares add up to too little if a stranger maps it too, and to too much if one of the
    # processes ends while the others are being read.
    extent = max(x.end for x in regions) - min(x.start for x in regions)
    return max(*each, min(shares, extent))


@functools.lru_cache(maxsize=1)
def _shared_with_parent(pid: int, _steps: int) -> int:
    tmpfs = _tmpfs_devices()
    parents = {region.segment for region in _regions(os.getppid(), "maps", tmpfs)} - {None}
    return sum(_shared_in(x) for x in _regions(pid, "smaps", tmpfs) if x.segment in parents)


def _shared_in(region: _Region) -> int:
    return _size(region.counts, b"Rss") - _size(region.counts, b"Anonymous")


def _tmpfs_devices() -> set[int]:
    mounts = _TMPFS.findall(_read(os.getpid(), "mountinfo"))
    return {os.makedev(int(major), int(minor)) for major, minor in mounts}


def _regions(pid: int, file: str, tmpfs: set[int]) -> Iterator[_Region]:
    for low, high, offset, major, minor, inode, path, counts in _REGION.findall(_read(pid, file)):
        device, start = os.makedev(int(major, 16), int(minor, 16)), int(offset, 16)
        segment = (device, int(inode)) if device in tmpfs or path.startswith(_UNMOUNTED) else None
        yield _Region(segment, start, start + int(high, 16) - int(low, 16), counts)


def _unique(pid: int) -> int:
    try:
        return int(psutil.Process(pid).memory_full_info().uss)
    except (OSError, psutil.Error):
        return 0


def _read(pid: int, file: str) -> bytes:
    try:
        with open(f"/proc/{pid}/{file}", "rb", buffering=0) as opened:
            return opened.readall()
    except OSError:
        return b""


def _size(counts: bytes, field: bytes, default: int = 0) -> int:
    """From a line, not the first, such as `Rss:  12 kB`."""
    _, found, rest = counts.partition(b"\n%s:" % field)
    return int(rest.split(None, 1)[0]) * 1024 if found else default
