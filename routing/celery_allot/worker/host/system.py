"""Processes, signals and clocks, as the system has them even when gevent has patched them."""

import contextlib
import ctypes
import functools
import importlib
import logging
import os
import resource
import signal
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any

import psutil

logger = logging.getLogger("celery_allot")

_CHILD_SUBREAPER = 36
_CLOCK = getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC)

now = functools.partial(time.clock_gettime, _CLOCK)
"""Shared by all processes of a machine. On Linux it also runs while that is suspended."""


def native(module: str, name: str) -> Any:
    if monkey := sys.modules.get("gevent.monkey"):
        return monkey.get_original(module, name)
    return getattr(importlib.import_module(module), name)


def is_green() -> bool:
    """Sentry, for one, imports gevent only to ask."""
    gevent, eventlet = sys.modules.get("gevent.monkey"), sys.modules.get("eventlet.patcher")
    return bool(
        (gevent and gevent.is_anything_patched())
        or (eventlet and eventlet.is_monkey_patched("thread"))
    )


def sleep(seconds: float) -> None:
    native("time", "sleep")(seconds)


def close(descriptor: int) -> None:
    """At once, where gevent would leave it to its loop."""
    native("os", "close")(descriptor)


def on_signal(signum: int, handler: Any) -> None:
    native("signal", "signal")(signum, handler)


def spawn(run: Callable[[], object]) -> int:
    """Forks a process that calls `run` and exits, with no exit handler of its parent's."""
    _flush()
    pid: int = native("os", "fork")()
    if pid:
        return pid
    status = 1
    try:
        if "gevent.monkey" in sys.modules and is_green():
            sys.modules["gevent"].reinit()
        signal.set_wakeup_fd(-1)
        run()
        status = 0
    except SystemExit as leaving:
        status = status_of(leaving)
    except BaseException:
        logger.exception("allot: a process of this worker has crashed")
    finally:
        _flush()
        os._exit(status)


@contextlib.contextmanager
def spawn_leader(run: Callable[[], object], seconds: float) -> Iterator[int]:
    """As `spawn`, for a process that leads a group. It calls `run` only after the block has ended.

    Linux may share the CPU by session, so there it gets one of its own. A go-between opens that,
    since a session's leader cannot call `setpgrp`, and dies with any terminal that it has opened.
    """
    ours, theirs = native("_socket", "socketpair")()

    def lead(go_between: int | None = None) -> None:
        os.setpgid(0, 0)
        ours.close()
        is_wanted = False
        with contextlib.closing(theirs), contextlib.suppress(ConnectionError):
            theirs.send(b"%d" % os.getpid())
            is_wanted = bool(theirs.recv(1))
        if is_wanted:
            while os.getppid() == go_between:
                sleep(0.0005)
            run()

    def open_session() -> None:
        os.setsid()
        try:
            spawn(functools.partial(lead, os.getpid()))
        except OSError as error:
            theirs.send(str(error).encode())

    with contextlib.closing(ours):
        with contextlib.closing(theirs):
            # An app may have set a default timeout for all sockets.
            theirs.settimeout(None)
            first = spawn(open_session if adopt_orphans() else lead)
        ours.settimeout(seconds)
        try:
            answer = ours.recv(1024).decode()
        except TimeoutError:
            os.kill(first, signal.SIGKILL)
            signal_group(first, signal.SIGKILL)
            raise TimeoutError(f"it took over {seconds:g} s, as with a slow fork hook") from None
        if not answer.isdigit():
            raise ChildProcessError(answer or "the new process ended at once")
        yield int(answer)
        ours.send(b".")


def status_of(leaving: SystemExit) -> int:
    return leaving.code if isinstance(leaving.code, int) else int(leaving.code is not None)


def adopt_orphans() -> bool:
    """So that they stay below this process, and are reaped, which a container's init may not do."""
    return sys.platform == "linux" and not ctypes.CDLL(None).prctl(_CHILD_SUBREAPER, 1, 0, 0, 0)


def allow_descriptors(count: int) -> Callable[[], None]:
    """As far as the hard limit goes. Returns what undoes that."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    most = count if hard == resource.RLIM_INFINITY else min(count, hard)
    if 0 <= soft < most:
        with contextlib.suppress(ValueError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (most, hard))
    return lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))


def reap() -> dict[int, int]:
    """The exit code of each child that has ended; negative for a signal."""
    ended: dict[int, int] = {}
    waitpid = native("os", "waitpid")
    with contextlib.suppress(ChildProcessError):
        while (child := waitpid(-1, os.WNOHANG))[0]:
            ended[child[0]] = os.waitstatus_to_exitcode(child[1])
    return ended


def signal_group(leader: int, signum: int) -> bool:
    """Returns whether the group still has a process."""
    if not leader:
        # An entry that has just been vacated. To the system, 0 means the caller's own group.
        return False
    try:
        os.killpg(leader, signum)
    except ProcessLookupError:
        return False
    except PermissionError:
        # macOS says this of a group of zombies. On Linux, a member runs as another user.
        return sys.platform == "linux"
    return True


def kill_leader(leader: int) -> None:
    """But not the rest of its group."""
    with contextlib.suppress(OSError):
        if os.getpgid(leader) == leader:
            os.kill(leader, signal.SIGKILL)


def kill(pid: int) -> None:
    """Returns once the process, which need not be a child, can run no more."""
    os.kill(pid, signal.SIGKILL)
    while not has_ended(pid):
        sleep(0.002)


def is_frozen(pid: int) -> bool:
    try:
        return psutil.Process(pid).status() == psutil.STATUS_STOPPED
    except psutil.Error:
        return False


def is_dead(process: psutil.Process) -> bool:
    try:
        # A process shows as a zombie as soon as its first thread has gone.
        is_zombie = process.status() == psutil.STATUS_ZOMBIE and process.num_threads() <= 1
        return is_zombie or not process.is_running()
    except psutil.NoSuchProcess:
        return True


def has_ended(pid: int) -> bool:
    try:
        return is_dead(psutil.Process(pid))
    except psutil.NoSuchProcess:
        return True


def is_below_us(pid: int) -> bool:
    try:
        return any(each.pid == os.getpid() for each in psutil.Process(pid).parents())
    except psutil.Error:
        return False


def _flush() -> None:
    for stream in (sys.__stdout__, sys.__stderr__):
        with contextlib.suppress(Exception):
            if stream:
                stream.flush()
