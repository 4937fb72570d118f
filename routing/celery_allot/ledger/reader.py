"""Plain reads of the ledger, each short however large the ledger is."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import compress, islice
from typing import Any, TypeVar

from celery_allot.ledger.client import Client, Command
from celery_allot.ledger.keys import FORMAT
from celery_allot.ledger.schema.base import Record, raw, text
from celery_allot.ledger.schema.meta import Meta
from celery_allot.ledger.schema.tasks import Task
from celery_allot.model.errors import LedgerDamaged

PAGE = 100
_COMMANDS_A_TRIP = 100


R = TypeVar("R", bound=Record)


class Reader:
    """Serves one view: `now` and `meta` are read once."""

    def __init__(self, client: Client, app: str = "proj") -> None:
        self.client, self.app = client, app
        meta = "HMGET", self.key("meta"), "format", "state", "journal"
        clock, (version, state, journal) = client.commands([("TIME",), meta])
        if version is None and not client.is_cluster:
            version = client.command("HGET", raw(f"{client.keys.outer}meta"), "format")
        if version is not None and text(version) != str(FORMAT):
            raise client.wrong_format(text(version))
        self.meta = Meta.decode(state) if state else Meta()
        if self.meta.repair and self.meta.repair.migrating:
            raise client.under_repair(migrating=True)
        if not self.meta.repair and (journal or self._has_pushes()) and client.flush():
            clock, (_, state, _) = client.commands([("TIME",), meta])
            self.meta = Meta.decode(state) if state else Meta()
        self.now = int(clock[0]) * 1_000_000 + int(clock[1])

    def _has_pushes(self) -> bool:
        name = self.meta.inbox
        # The next worker to meet a garbled inbox starts a repair.
        with suppress(LedgerDamaged):
            return bool(name and self.client.command("LLEN", self.key("inbox", name)) > 1)
        return False

    def key(self, *parts: str) -> bytes:
        return raw(self.client.keys(*parts))

    def many(self, commands: Sequence[Command]) -> list[Any]:
        return [
            reply
            for start in range(0, len(commands), _COMMANDS_A_TRIP)
            for reply in self.client.commands(commands[start : start + _COMMANDS_A_TRIP])
        ]

    def fields(self, name: str, fields: Iterable[str], page: int = PAGE) -> dict[str, bytes]:
        """Those fields of a hash that still exist."""
        found: dict[str, bytes] = {}
        pending = iter(dict.fromkeys(fields))
        while some := list(islice(pending, page)):
            values = self.client.command("HMGET", self.key(name), *map(raw, some))
            found |= {k: v for k, v in zip(some, values, strict=True) if v is not None}
        return found

    def records(self, name: str, fields: Iterable[str], kind: type[R]) -> dict[str, R]:
        found = self.fields(name, fields).items()
        return {field: record for field, packed in found for record in intact([packed], kind)}

    def record(self, name: str, field: str | None, kind: type[R]) -> R | None:
        return None if field is None else self.records(name, [field], kind).get(field)

    def tasks(self, uids: Iterable[str]) -> dict[str, Task]:
        return self.records("tasks", uids, Task)

    def task(self, uid: str | None) -> Task | None:
        return self.record("tasks", uid, Task)

    def every(self, name: str, kind: type[R]) -> Iterator[R]:
        """The records of a hash, in no order. One may come twice."""
        for page in self.pages("HSCAN", name):
            yield from intact(page[1::2], kind)

    def host_names(self) -> list[str]:
        return sorted({text(name) for page in self.pages("ZSCAN", "names") for name in page[::2]})

    def known(self, profiles: Iterable[str], entries: Iterable[str]) -> set[tuple[str, str]]:
        """Each pair of a profile and an entry that it knows: see `knows` in keys.py."""
        listed = list(entries)
        asked = [
            (x, listed[at : at + PAGE]) for x in profiles for at in range(0, len(listed), PAGE)
        ]
        replies = self.many(
            [("SMISMEMBER", self.key("knows", x), *map(raw, some)) for x, some in asked]
        )
        return {
            (profile, entry)
            for (profile, some), reply in zip(asked, replies, strict=True)
            for entry in compress(some, reply)
        }

    def pages(self, command: str, name: str, *options: str) -> Iterator[list[bytes]]:
        return pages(self.client, command, self.key(name), *options)

    def table(self, name: str, most: int | None = None) -> tuple[dict[str, bytes], bool]:
        """A hash, and whether `most` cut it short."""
        found: dict[str, bytes] = {}
        for items in self.pages("HSCAN", name):
            found.update(zip(map(text, items[::2]), items[1::2], strict=True))
            if most is not None and len(found) > most:
                return dict(islice(found.items(), most)), True
        return found, False

    def members(self, names: Sequence[str], most: int | None = None) -> tuple[list[str], bool]:
        """The members of several sets, and whether `most` cut them short."""
        found: dict[str, None] = {}
        pending = [(name, b"0") for name in names]
        while pending:
            some, pending = pending[:10], pending[10:]
            scans = [("SSCAN", self.key(name), cursor, "COUNT", PAGE) for name, cursor in some]
            for (name, _), (cursor, items) in zip(some, self.many(scans), strict=True):
                found |= dict.fromkeys(map(text, items))
                pending += [] if cursor == b"0" else [(name, cursor)]
            if most is not None and len(found) > most:
                return list(found)[:most], True
        return list(found), False


def pages(client: Client, command: str, key: bytes, *options: str) -> Iterator[list[bytes]]:
    """The pages of an HSCAN, SSCAN or ZSCAN. An item may come twice."""
    cursor = None
    while cursor != b"0":
        cursor, items = client.command(command, key, cursor or 0, *options, "COUNT", PAGE)
        yield items


def intact(records: Iterable[bytes], kind: type[R]) -> Iterator[R]:
    """One damaged record must not hide the rest. The audit reports it."""
    for packed in records:
        with suppress(ValueError, TypeError):
            yield kind.decode(packed)


def flat(reply: list[bytes] | list[list[bytes]]) -> list[bytes]:
    """Members and scores in turn. Version 3 of the protocol sends them as pairs."""
    return [item for entry in reply for item in (entry if isinstance(entry, list) else [entry])]
