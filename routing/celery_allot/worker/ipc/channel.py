"""Messages between the consumer and a task process, over a pair of pipes."""

import os
import pickle
import select
from typing import Any

from celery_allot.worker.host import system
from celery_allot.worker.ipc import jobs

_LENGTH = 4
_CHUNK = 2**16


class Channel:
    def __init__(self, read_fd: int, write_fd: int) -> None:
        self.fd = read_fd
        self.fds = read_fd, write_fd
        self._write_fd = write_fd
        self._buffer = bytearray()

    def send(self, message: object, timeout: float | None = None) -> None:
        """Raises OSError if the other side has gone, or takes nothing for `timeout` seconds."""
        packed = pickle.dumps(jobs.flatten(message), pickle.HIGHEST_PROTOCOL)
        left: bytes | memoryview = len(packed).to_bytes(_LENGTH) + packed
        while True:
            try:
                if (written := os.write(self._write_fd, left)) == len(left):
                    return
                left = memoryview(left)[written:]
            except BlockingIOError:
                poller = system.native("select", "poll")()
                poller.register(self._write_fd, select.POLLOUT)
                if not poller.poll(timeout and timeout * 1000):
                    raise TimeoutError from None

    def receive(self) -> list[Any]:
        """Reads once, and returns the messages that are now whole. Raises EOFError."""
        try:
            data = os.read(self.fd, _CHUNK)
        except BlockingIOError:
            return []
        if not data:
            raise EOFError
        if (
            not self._buffer
            and (rest := data[_LENGTH:])
            and data[:_LENGTH] == len(rest).to_bytes(_LENGTH)
        ):
            return [jobs.restore(pickle.loads(rest))]
        buffer, messages = self._buffer, []
        buffer += data
        while len(buffer) >= _LENGTH:
            end = _LENGTH + int.from_bytes(buffer[:_LENGTH])
            if len(buffer) < end:
                break
            messages.append(jobs.restore(pickle.loads(buffer[_LENGTH:end])))
            del buffer[:end]
        return messages

    def close(self) -> None:
        system.close(self.fd)
        system.close(self._write_fd)


class _TaskEnd(Channel):
    def send(self, message: object, timeout: float | None = None) -> None:
        try:
            Channel.send(self, message, timeout)
        except OSError:
            # The consumer has died, or the task has closed the pipe. Its entry has the outcome.
            raise SystemExit(1) from None


def pair() -> tuple[Channel, Channel]:
    """The consumer's end, which never blocks, and the task process's, which does."""
    down_read, down_write = os.pipe()
    try:
        up_read, up_write = os.pipe()
    except OSError:
        system.close(down_read)
        system.close(down_write)
        raise
    os.set_blocking(down_write, False)
    os.set_blocking(up_read, False)
    return Channel(up_read, down_write), task_end(down_read, up_write)


def task_end(read_fd: int, write_fd: int) -> Channel:
    return _TaskEnd(read_fd, write_fd)
