"""The memory that a worker's processes share. Each field has one writer at a time."""

import contextlib
import ctypes
import enum
import heapq
import json
import mmap
import os
import pickle
import sys
import tempfile
import zlib
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from celery_allot.worker.host import descendants, system
from celery_allot.worker.ipc.totals import Totals

MAX_PROCESSES = 8192
ANY_ID = -1
"""In place of the hash of an id that the consumer has yet to read."""
_NOTES_BYTES = 2**20
_CHARGES_BYTES = 512

OUTCOMES = (
    *("success", "failure", "retry", "ignored", "revoked", "skipped"),
    *("again", "unstarted", "died", "oom", "moved", "timeout"),
)


class Stage(enum.IntEnum):
    IDLE = 0
    SENT = 1
    """It has a task, and has not started it."""
    RUNNING = 2
    WAITING = 3
    """The body has ended. Its outcome is held back until the lease is confirmed."""
    STORING = 4
    DONE = 5


class Closing(enum.IntEnum):
    NO = 0
    WARM = 1
    COLD = 2


class TimeLimits(NamedTuple):
    hard: float | None
    soft: float | None


class Notes(NamedTuple):
    """What the main process learns while it runs."""

    queues: list[str]
    revoked_stamps: dict[str, list[object]]
    time_limits: dict[str, TimeLimits]
    """By task, where remote control has set them."""


def hash_id(task_id: str) -> int:
    return zlib.crc32(task_id.encode(errors="replace"))


class ProcessEntry(ctypes.Structure):
    """One task process or thread. It is kept until the ledger confirms its lease's release."""

    _fields_ = (
        ("pid", ctypes.c_int64),
        ("token", ctypes.c_int64),
        ("id_hash", ctypes.c_int64),  # of the task's id
        ("stage", ctypes.c_int32),
        ("outcome", ctypes.c_int32),  # an index into OUTCOMES, once DONE
        ("began", ctypes.c_int32),  # its task's body has
        ("fenced", ctypes.c_int32),
        ("killed", ctypes.c_int32),  # by the fence
        ("stopped", ctypes.c_int32),  # a thread that must store and send nothing more
        ("lingers", ctypes.c_int32),  # a thread that has ended before its subprocesses
        ("gone", ctypes.c_int32),  # with all that it started, so `pid` may now be a stranger's
        ("full", ctypes.c_int32),  # a runtime.current.Full
        ("notice", ctypes.c_int32),  # from 1, an index into model.moving.REASONS
        ("moves_at", ctypes.c_double),  # when its grace is over
        ("started", ctypes.c_double),
        ("item", ctypes.c_int64),  # of a chunk: the one that runs, from 1
        ("item_started", ctypes.c_double),
        ("soft_limit", ctypes.c_double),
        ("hard_limit", ctypes.c_double),
        ("memory_before", ctypes.c_int64),
        ("charges", ctypes.c_char * _CHARGES_BYTES),  # as JSON, what its task has settled
    )

    def read_charges(self) -> dict[str, int]:
        """None count if the task was killed while it wrote them."""
        with contextlib.suppress(ValueError):
            return dict(json.loads(self.charges))
        return {}

    def note_charge(self, label: str, charge: int) -> None:
        """For the guard to report, should the consumer never hear of it."""
        with contextlib.suppress(ValueError):
            self.charges = json.dumps(self.read_charges() | {label: charge}).encode()


class _Layout(ctypes.Structure):
    _fields_ = (
        ("valid_until", ctypes.c_double),  # every lease is surely held until then
        ("ticked", ctypes.c_double),  # when the consumer last showed life
        ("worked", ctypes.c_double),  # when it last had a task
        ("worker_id", ctypes.c_char * 32),  # until the ledger has heard of its end
        ("guard", ctypes.c_int64),
        ("consumer", ctypes.c_int64),
        ("calling", ctypes.c_int32),  # the consumer is waiting for Redis
        ("frozen", ctypes.c_int32),  # the main process is stopped, so nothing is renewed
        ("linked", ctypes.c_int32),  # its last call to the ledger went well
        ("joined", ctypes.c_int32),
        ("closing", ctypes.c_int32),
        ("events", ctypes.c_int32),
        ("stopped", ctypes.c_int32),  # the guard has seen the last task stop
        ("entries_used", ctypes.c_int32),
        ("notes_version", ctypes.c_int64),  # odd while they are being written
        ("notes", ctypes.c_ubyte * _NOTES_BYTES),
        ("entries", ProcessEntry * MAX_PROCESSES),
    )


def _file_in_memory() -> int:
    # A Python that was built for an old libc lacks it, as conda-forge's does.
    if hasattr(os, "memfd_create"):
        return os.memfd_create("allot")
    with tempfile.TemporaryFile(dir="/dev/shm" if os.access("/dev/shm", os.W_OK) else None) as file:
        return os.dup(file.fileno())


class SharedState:
    def __init__(self, task_names: Iterable[str] = (), fd: int = -1) -> None:
        """`fd` is that of another process's, for one that is no fork of it."""
        self.totals = Totals(task_names)
        if fd < 0 and sys.platform == "linux":
            os.ftruncate(fd := _file_in_memory(), ctypes.sizeof(_Layout))
        self.fd, self._free = fd, list[int]()
        self._memory = mmap.mmap(fd, ctypes.sizeof(_Layout))
        self.state: Any = _Layout.from_buffer(self._memory)
        self.wake_fd, self._wake_write = os.pipe()
        os.set_blocking(self.wake_fd, False)
        os.set_blocking(self._wake_write, False)

    def entries(self) -> Iterator[Any]:
        """Those of which something may still run."""
        return (x for x in self.state.entries[: self.state.entries_used] if x.pid and not x.gone)

    def count_active(self) -> int:
        return sum(bool(x.token) and Stage.SENT <= x.stage < Stage.DONE for x in self.entries())

    def take_entry(self) -> Any:
        """For the consumer, as is `give_back`. Raises IndexError if none is left."""
        index = heapq.heappop(self._free) if self._free else self.state.entries_used
        entry = self.state.entries[index]
        entry.gone, self.state.entries_used = 0, max(self.state.entries_used, index + 1)
        return entry

    def give_back(self, entry: Any) -> None:
        entry.pid = 0
        heapq.heappush(self._free, self.index_of(entry))

    def index_of(self, entry: Any) -> int:
        offset = ctypes.addressof(entry) - ctypes.addressof(self.state.entries)
        return offset // ctypes.sizeof(ProcessEntry)

    def clear_entries(self) -> None:
        ctypes.memset(self.state.entries, 0, self.state.entries_used * ctypes.sizeof(ProcessEntry))
        self.state.entries_used = 0

    def close(self, how: Closing) -> None:
        """Safe in a signal handler."""
        self.state.closing = max(self.state.closing, how)
        self.wake()

    def wake(self) -> None:
        with contextlib.suppress(BlockingIOError):
            os.write(self._wake_write, b".")

    def wake_on_signals(self) -> int:
        return self._wake_write

    def is_valid(self) -> bool:
        return bool(system.now() < self.state.valid_until)

    def fence(self) -> None:
        """Once the leases may be lost at any moment, kills all that a cap depends on."""
        doomed = [
            entry
            for entry in self.entries()
            if entry.fenced and (entry.lingers or entry.stage in (Stage.RUNNING, Stage.STORING))
        ]
        if doomed and not self.is_valid():
            for entry in doomed:
                entry.killed = 1
            descendants.kill_all([entry.pid for entry in doomed])

    def write_notes(self, notes: Notes) -> None:
        packed = pickle.dumps(notes)
        if len(packed) > _NOTES_BYTES:
            raise ValueError(f"{len(packed)} bytes of queue names and stamps are too many")
        self.state.notes_version += 1
        ctypes.memmove(self.state.notes, packed, len(packed))
        self.state.notes_version += 1
        self.wake()

    def read_notes(self) -> tuple[int, Notes] | None:
        """None while they are being written."""
        version = self.state.notes_version
        packed = bytes(self.state.notes)
        if version % 2 or version != self.state.notes_version:
            return None
        return version, pickle.loads(packed)
