"""Stores results in Celery's Redis backend with the same commands, and far less Python.

redis-py's pool, pipeline and packer cost more than all the rest of a short task.
"""

import os
from typing import Any

from redis import exceptions

from celery_allot.ledger.client import Connection
from celery_allot.ledger.codec import command
from celery_allot.worker import upstream

_MULTI, _EXEC = command(b"MULTI"), command(b"EXEC")


def shorten_path(backend: Any) -> None:
    """Leaves any other backend as it is, and one that reads or writes in a way of its own."""
    if stock := upstream.redis_get_and_set(backend):
        direct = _Direct(backend, *stock)
        upstream.replace_get_and_set(backend, direct.get, direct.set)


class _Direct:
    """On any fault of Redis's, Celery's own method takes over, with its retries and errors."""

    def __init__(self, backend: Any, get: Any, set_: Any) -> None:
        self._backend = backend
        self._get, self._set = get, set_
        self._pid = os.getpid()
        self._idle: list[Connection] = []

    def get(self, key: Any) -> Any:
        replies = isinstance(key, bytes) and self._call(command(b"GET", key), 1)
        return replies[0] if replies else self._get(key)

    def set(self, key: Any, value: Any, *own_expiry: Any) -> None:
        data = value.encode() if isinstance(value, str) else value
        expires = next((each for each in own_expiry if each is not None), self._backend.expires)
        if isinstance(key, bytes) and isinstance(data, bytes) and isinstance(expires or 0, int):
            lifetime = (b"EX", b"%d" % expires) if expires else ()
            write = command(b"SET", key, data, *lifetime) + command(b"PUBLISH", key, data)
            replies = self._call(_MULTI + write + _EXEC, 4)
            if replies and not any(isinstance(each, Exception) for each in replies[-1]):
                return
        self._set(key, value, *own_expiry)

    def _call(self, packed: bytes, count: int) -> list[Any] | None:
        if os.getpid() != self._pid:
            return None
        try:
            connection = self._idle.pop()
        except IndexError:
            pool = self._backend.client.connection_pool
            connection = pool.connection_class(**pool.connection_kwargs)
        try:
            connection.send_packed_command([packed], check_health=False)
            replies = [connection.read_response() for _ in range(count)]
        except BaseException as error:
            connection.disconnect()
            if isinstance(error, exceptions.RedisError | OSError):
                return None
            raise
        self._idle.append(connection)
        return replies
