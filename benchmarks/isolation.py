"""A network namespace with nothing but loopback, which Ray must never run outside."""

import fcntl
import os
import shutil
import socket
import struct
import subprocess
import sys

_ENTERED = "ALLOT_BENCH_UNSHARED"
_SIOCSIFFLAGS = 0x8914
_IFF_UP = 0x1


class NotIsolated(RuntimeError):
    """This process could reach other machines."""


def _other_interfaces() -> list[str]:
    return [name for _, name in socket.if_nameindex() if name != "lo"]


def is_isolated() -> bool:
    return not _other_interfaces()


def require_isolation() -> None:
    if others := _other_interfaces():
        raise NotIsolated(
            "Ray runs only in a network namespace with nothing but loopback, and this one has "
            f"{', '.join(others)}. Use Linux with `unshare` and user namespaces, or pass "
            "--without ray."
        )


def enter_namespace(module_args: list[str]) -> None:
    """Run `python -m MODULE_ARGS` again in a new namespace. Return if in it, or none is allowed."""
    if os.environ.pop(_ENTERED, None):
        with socket.socket() as sock:
            fcntl.ioctl(sock, _SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", _IFF_UP))
        return
    unshare = ["unshare", "--net"] + ([] if os.geteuid() == 0 else ["--map-root-user"])
    if not shutil.which("unshare"):
        return
    if subprocess.run([*unshare, "true"], capture_output=True).returncode == 0:
        command = [*unshare, sys.executable, "-m", *module_args]
        os.execvpe("unshare", command, {**os.environ, _ENTERED: "1"})
