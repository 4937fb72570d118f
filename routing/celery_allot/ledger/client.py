"""Talks to Redis: runs scripts and commands, retries what is safe, and turns faults into errors."""

import contextlib
import hashlib
import logging
import math
import os
import time
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import redis
from redis import exceptions

from celery_allot.ledger import faults, upstream
from celery_allot.ledger.address import Address
from celery_allot.ledger.cluster import Slot
from celery_allot.ledger.keys import FORMAT, Keys
from celery_allot.ledger.schema.base import Record
from celery_allot.ledger.schema.meta import Meta
from celery_allot.ledger.schema.operating import NoteServer
from celery_allot.ledger.schema.repair import RepairCall, RepairReply
from celery_allot.ledger.scripts import library
from celery_allot.model.errors import (
    AllotError,
    ConfigError,
    LedgerDamaged,
    LedgerFull,
    LedgerMoving,
    LedgerNotReady,
    LedgerUnavailable,
)

logger = logging.getLogger("celery_allot")

T = TypeVar("T")
Command = Sequence[str | bytes | int | float]
# redis-py's connection classes are not typed.
Connection = Any

NO_RUN_ID = "(hidden)"

_FOLLOW_SECONDS = 0.05
_SLOWEST_LINK = 2**16
"""Bytes a second. What a socket has taken is not yet across, so progress cannot be watched."""


class Client:
    """Safe to share between threads, and across a fork."""

    def __init__(
        self, address: Address, keys: Keys, timeout: float = 2.0, patience: float = 2.0
    ) -> None:
        """One try waits `timeout`, and more to send much. No new try starts after `patience`."""
        self.address = address
        self.keys = keys
        self.server: dict[str, str] = {}
        """INFO, as of the latest connection. Any field may be missing but `run_id`."""
        self.is_cluster = False
        self.answered = 0.0
        self.lost_replies = 0
        self._timeout = timeout
        self._patience = patience
        self._meta = self.keys("meta").encode(errors="surrogateescape")
        self._format_1_meta = f"{keys.outer}meta".encode(errors="surrogateescape")
        self._slot = Slot(address, self._meta, timeout)
        self._pools: dict[upstream.Place | None, redis.ConnectionPool] = {}
        # A pool only makes them. Taking one from it for each call would add 4 % to a `.delay()`.
        self._idle: list[Connection] = []
        self._pid = os.getpid()

    def run(self, name: str, arguments: Record, *rest: bytes) -> Any:
        """Every script is safe to run twice, so a lost reply is simply asked for again."""
        packed = arguments.encode()
        try:
            return self._call(name, packed, *rest)
        except LedgerNotReady as error:
            call = RepairCall(begin=isinstance(error, LedgerDamaged))
            if name == "repair" or not self._patience:
                raise
            if call.begin:
                logger.error("allot: %s", error)
            if isinstance(error, LedgerMoving) or not self.repair(call, self._patience):
                # Most callers try again at once. A producer goes through the broker.
                time.sleep(0 if name == "submit" else _FOLLOW_SECONDS)
                raise
        return self._call(name, packed, *rest)

    def flush(self) -> bool:
        """Returns whether the journal and the inbox are now empty. No call is lost if not."""
        try:
            self.run("flush", Record())
        except AllotError:
            return False
        return True

    def repair_step(self, call: RepairCall) -> RepairReply:
        reply = RepairReply.decode(self.run("repair", call))
        # Who asked for it reads the findings afterwards.
        for damage in () if call.force else reply.damage:
            logger.error("allot: damage in the ledger: %s.", damage)
        return reply

    def repair(self, call: RepairCall, seconds: float = math.inf) -> bool:
        """Takes part in a repair until it is `seconds` old. Returns whether it is complete."""
        while (reply := self.repair_step(call)).is_under_way and reply.age < seconds * 1e6:
            call.begin = False
            if reply.state == "following":
                time.sleep(_FOLLOW_SECONDS)
        return reply.state == "done"

    def keeps_leases(self, period: float) -> bool:
        """Whether the last call, refused with LedgerMoving, has yet renewed the caller's leases.

        No lease ends while the slot is half moved. After half a period in which no worker was
        heard, the ledger gives each lease a whole one, on whichever node the move ends.
        """
        return self._slot.moving_for > period / 2

    def command(self, *command: str | bytes | int | float) -> Any:
        """The raw reply to one command that is safe to repeat."""

        def send(connection: Connection) -> Any:
            connection.send_command(*command, check_health=False)
            return connection.read_response()

        return self._use(send)

    def commands(self, commands: Sequence[Command]) -> list[Any]:
        """The raw replies to several commands, sent in one round trip."""

        def send(connection: Connection) -> list[Any]:
            connection.send_packed_command(connection.pack_commands(commands))
            return [connection.read_response() for _ in commands]

        return self._use(send) if commands else []

    def require_connection(self) -> None:
        """Raises if Redis cannot be reached. With a connection that is open, it sends nothing."""
        with contextlib.suppress(LedgerMoving):
            self._use(lambda connection: connection.can_read(0))

    def connect(self) -> Connection:
        """A connection for the caller to keep."""
        try:
            return self._open()
        except faults.ERRORS as error:
            raise self._explain(error) from None

    def close(self) -> None:
        idle, self._idle = self._idle, []
        for connection in idle:
            connection.disconnect()

    def wrong_format(self, stored: str) -> AllotError:
        start = f"The ledger's Redis at {self.address} holds a ledger of format {stored}"
        if stored.isdecimal() and int(stored) < FORMAT:
            return LedgerNotReady(
                f"{start}, which the first worker of this release migrates once no older one is "
                "alive. Until then, run this with the old release."
            )
        return ConfigError(
            f"{start}, but this release reads format {FORMAT}. Upgrade celery-allot here, or use "
            "another allot_namespace."
        )

    def under_repair(self, migrating: bool) -> LedgerNotReady:
        work = f"migrated to format {FORMAT}" if migrating else "repaired"
        return LedgerNotReady(
            f"The ledger at {self.address} is being {work}. Try again soon. If no worker is up, "
            "start one or run `celery allot check --repair`."
        )

    def _call(self, name: str, *arguments: bytes) -> Any:
        def call(connection: Connection) -> Any:
            if (size := sum(map(len, arguments))) < _SLOWEST_LINK:
                return self._evaluate(connection, name, *arguments)
            # A Redis that is away is still found out in the usual time.
            connection.send_command("PING")
            connection.read_response()
            with upstream.waiting(connection, self._timeout + size / _SLOWEST_LINK):
                return self._evaluate(connection, name, *arguments)

        reply = self._use(call)
        self.answered = time.monotonic()
        return reply

    def _use(self, action: Callable[[Connection], T]) -> T:
        if self._pid != os.getpid():
            self._pid, self._pools, self._idle = os.getpid(), {}, []
        sent = time.monotonic()
        give_up, is_repeat = sent + self._patience, False
        while True:
            connection = None
            try:
                try:
                    connection = self._idle.pop()
                except IndexError:
                    connection = self._open()
                result = action(connection)
            except BaseException as error:
                # Its reply may still come, and must not be taken for that of the next call.
                if connection is not None:
                    connection.disconnect()
                if not isinstance(error, faults.ERRORS):
                    raise
                self.close()
                self._slot.note_refusal(sent, faults.is_moving(error), self.answered)
                problem = self._explain(error)
                if is_repeat and type(problem) in (LedgerNotReady, LedgerMoving):
                    # The try before may have taken effect, so the caller must not go another way.
                    problem = LedgerUnavailable(str(problem))
                if connection is not None and not isinstance(error, faults.REDIRECTS):
                    is_repeat = True
                    self.lost_replies += not isinstance(error, exceptions.ResponseError)
                has_waited = time.monotonic() >= give_up or self._slot.moving_for > self._patience
                if has_waited or not faults.may_pass(error):
                    raise problem from None
                if connection is None or isinstance(error, exceptions.ResponseError):
                    time.sleep(0.1)
                sent = time.monotonic()
            else:
                self._idle.append(connection)
                return result

    def _open(self) -> Connection:
        owner = self._slot.owner
        try:
            return self._open_at(owner)
        except faults.ERRORS as error:
            if faults.may_pass(error) and not faults.is_moving(error):
                self._slot.look_up(owner_answers=isinstance(error, exceptions.MovedError))
            if self._slot.owner == owner:
                raise
        return self._open_at(self._slot.owner)

    def _open_at(self, owner: upstream.Place | None) -> Connection:
        """In a cluster only the slot's owner can be noted, and a move counts as a restart."""
        if owner not in self._pools:
            self._pools[owner] = self.address.pool(self._timeout, owner)
        connection: Connection = self._pools[owner].make_connection()
        try:
            _connect(connection)
            server = self.server = {"run_id": NO_RUN_ID} | _info(connection)
            self._check_server()
            if server["run_id"] == NO_RUN_ID:
                self._note_if_new(connection)
            elif not (self.answered and self._noted_run(connection) == server["run_id"]):
                self._evaluate(connection, "note_server", NoteServer(run=server["run_id"]).encode())
        except BaseException:
            connection.disconnect()
            raise
        return connection

    def _noted_run(self, connection: Connection) -> str | None:
        """A plain read, so that views can still connect while Redis has paused its writes."""
        connection.send_command("HGET", self._meta, "state")
        with contextlib.suppress(ValueError, TypeError):
            return Meta.decode(connection.read_response()).run
        return None

    def _note_if_new(self, connection: Connection) -> None:
        """Tells a new server with no run_id by its script cache, which Redis keeps to itself.

        A made-up id for each connection would be safe too, but each would pause all grants.
        """
        database = getattr(connection, "db", 0)
        mark = f"return 1 -- noted {database} {self._meta.hex()}".encode()
        try:
            connection.send_command("EVALSHA", hashlib.sha1(mark).hexdigest(), 1, self._meta)
            connection.read_response()
        except exceptions.NoScriptError:
            # A replica refuses this write. If it had the mark, its promotion would go unseen.
            connection.send_command("DEL", self._meta + b":none")
            connection.read_response()
            self._evaluate(connection, "note_server", NoteServer(run=os.urandom(20).hex()).encode())
            # Last, so that whoever finds the mark finds the ledger noted.
            connection.send_command("EVAL", mark, 1, self._meta)
            connection.read_response()

    def _check_server(self) -> None:
        self.is_cluster |= self._slot.meet(self.server.get("cluster_enabled"))
        if "sentinel" in (self.server.get("redis_mode"), self.server.get("server_mode")):
            raise ConfigError(
                f"{self.address} is a Sentinel, which holds no data. Write "
                "sentinel://HOST:PORT/DATABASE?master_name=NAME."
            )
        major = self.server.get("redis_version", "").partition(".")[0]
        if major.isdecimal() and int(major) < 7:
            raise ConfigError(
                f"{self.address} runs Redis {self.server['redis_version']}, but the ledger needs "
                "Redis 7 or later, or Valkey."
            )

    def full(self) -> LedgerFull:
        return LedgerFull(
            f"The ledger's Redis at {self.address} is out of memory, so nothing was submitted. "
            "Running work goes on. Raise its maxmemory, or wait for the backlog to shrink."
        )

    def _evaluate(self, connection: Connection, name: str, *arguments: bytes) -> Any:
        keys = (b"1", self._meta) if self.is_cluster else (b"2", self._meta, self._format_1_meta)
        call = b"FCALL", library().function(name), *keys, *arguments
        try:
            connection.send_command(*call, check_health=False)
            return connection.read_response()
        except exceptions.ClusterCrossSlotError:
            if len(keys) == 2:
                raise
            # A proxy that passes for one server.
            self.is_cluster = True
            return self._evaluate(connection, name, *arguments)
        except exceptions.ResponseError as error:
            # All that a function itself replies has a code, so this one was not found.
            if not faults.is_generic(error):
                raise
        try:
            connection.send_command("FUNCTION", "LOAD", "REPLACE", library().code)
            connection.read_response()
            connection.send_command(*call)
            return connection.read_response()
        except exceptions.ResponseError as error:
            raise faults.NoFunctions(error) if faults.is_generic(error) else error from None

    def _explain(self, error: Exception) -> AllotError:
        code, detail = faults.code(error), str(error).partition(" ")[2]
        if code == "ALLOTFORMAT":
            return self.wrong_format(detail)
        if code == "ALLOTREPAIR":
            return self.under_repair(migrating=detail == "migration")
        if isinstance(error, exceptions.OutOfMemoryError):
            return self.full()
        return faults.explain(error, self.address, self.keys)


def _connect(connection: Connection) -> None:
    try:
        connection.connect()
    except exceptions.ResponseError as error:
        raise (
            faults.NoDatabase(error) if connection.db and faults.is_generic(error) else error
        ) from None


def _info(connection: Connection) -> dict[str, str]:
    """The fields that have a value. A server that has turned INFO off has none."""
    connection.send_command("INFO")
    try:
        lines = connection.read_response().decode(errors="replace").splitlines()
    except exceptions.ResponseError as error:
        # An ACL that lacks INFO is the user's to mend.
        if faults.may_pass(error) or isinstance(error, exceptions.NoPermissionError):
            raise
        return {}
    fields = (line.partition(":") for line in lines)
    return {name: value for name, _, value in fields if value}
