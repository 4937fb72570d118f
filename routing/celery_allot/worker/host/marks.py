"""Marks a process with the task process and the attempt that it comes from.

A daemon leaves its parent, group and session, and may clear its environment, but it keeps its
resource limits. Linux has ignored one of them, RLIMIT_LOCKS, since 2.4.25, so that one is the mark.
"""

import contextlib
import os
import resource
import secrets
import sys
from typing import NamedTuple

_LOCKS = 10
_PIDS = 2**22
_ATTEMPTS = 2**20
_WORKERS = 2**20

worker = 1 + secrets.randbelow(_WORKERS - 1)
"""Tells this worker's marks from those of one in another container, whose process ids repeat."""


class Mark(NamedTuple):
    leader: int
    attempt: int
    """0 if unknown."""


def attempt_of(token: int) -> int:
    return token and token % (_ATTEMPTS - 1) + 1


def put(token: int = 0, pid: int = 0) -> None:
    """In a task process: marks itself, or its child `pid`, and all that either then starts."""
    if sys.platform == "linux":
        mark = (worker * _PIDS + os.getpid()) * _ATTEMPTS + attempt_of(token)
        try:
            resource.prlimit(pid, _LOCKS, (mark, resource.RLIM_INFINITY))
        except (OSError, ValueError):
            return


def pass_on(pid: int) -> None:
    """To a process that another has started for this one."""
    if sys.platform == "linux":
        with contextlib.suppress(OSError, ValueError):
            resource.prlimit(pid, _LOCKS, resource.getrlimit(_LOCKS))


def read(pid: int) -> Mark | None:
    if sys.platform == "linux":
        with contextlib.suppress(OSError):
            rest, attempt = divmod(resource.prlimit(pid, _LOCKS)[0], _ATTEMPTS)
            if rest // _PIDS == worker:
                return Mark(rest % _PIDS, attempt)
    return None
