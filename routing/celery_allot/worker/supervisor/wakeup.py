"""A blocking read that ends when the ledger has something for this worker."""

from celery_allot.ledger.client import Client, Connection
from celery_allot.ledger.faults import ERRORS
from celery_allot.model.errors import LedgerUnavailable
from celery_allot.worker import upstream
from celery_allot.worker.host import system

_WAIT_SECONDS = 20


class Wakeup:
    """A missed wakeup costs only time: the next heartbeat picks up whatever it stood for."""

    def __init__(self, client: Client, worker_id: str) -> None:
        self.fd: int | None = None
        self._client = client
        self._key = client.keys("wakeup", worker_id)
        self._connection: Connection = None
        self._overdue = 0.0
        self._is_waiting = False

    def listen(self) -> None:
        """After each sync. Until then, one wakeup stands for all."""
        if self._is_waiting and system.now() > self._overdue:
            self.close()
        if self.fd is None:
            self._connection = self._client.connect()
            self.fd = upstream.socket_of(self._connection).fileno()
        if not self._is_waiting:
            self._wait()

    def answer(self) -> None:
        """Call when `fd` is readable. A closed connection counts as a wakeup."""
        try:
            if self._connection.can_read(0):
                self._connection.read_response()
                self._is_waiting = False
        except ERRORS:
            self.close()

    def close(self) -> None:
        if self._connection is not None:
            self._connection.disconnect()
        self.fd = self._connection = None
        self._is_waiting = False

    def _wait(self) -> None:
        self._overdue, self._is_waiting = system.now() + _WAIT_SECONDS + 2, True
        try:
            self._connection.send_command("BLPOP", self._key, _WAIT_SECONDS)
        except ERRORS as error:
            self.close()
            raise LedgerUnavailable(str(error)) from None
