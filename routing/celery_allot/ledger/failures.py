"""Finds the failed calls that are kept. See lua/store/failures.lua."""

from collections.abc import Iterator

from celery_allot.ledger.reader import PAGE, Reader, flat
from celery_allot.ledger.schema.base import text
from celery_allot.ledger.schema.tasks import Task


def count(reader: Reader) -> int:
    return int(reader.client.command("HLEN", reader.key("failed")))


def find(reader: Reader, id: str) -> Task | None:
    return reader.record("failed", id, Task)


def newest(reader: Reader, most: int) -> list[Task]:
    ids = reader.client.command("ZREVRANGE", reader.key("failed_order"), 0, most - 1)
    return list(reader.records("failed", map(text, ids), Task).values())


def oldest_first(reader: Reader) -> Iterator[Task]:
    """Of those that have been sent so far, so that it ends. None is met twice."""
    key, start = reader.key("failed_order"), "-inf"
    last = reader.client.command("HGET", reader.key("meta"), "seq") or 0
    options = last, "WITHSCORES", "LIMIT", 0, PAGE
    while page := flat(reader.client.command("ZRANGEBYSCORE", key, start, *options)):
        yield from reader.records("failed", map(text, page[::2]), Task).values()
        start = f"({float(page[-1]):.0f}"


def messages(reader: Reader, records: list[Task]) -> dict[str, bytes]:
    """By id, of those that have not been sent again since they were read."""
    uids = {each.uid for each in reader.records("failed", (x.id for x in records), Task).values()}
    ids = (each.id for each in records if each.uid in uids)
    return reader.fields("failed_messages", ids, page=len(records))
