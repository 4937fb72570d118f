"""Reads and changes the runs of `allot.map`. No other Python knows how they are kept."""

import math
from collections.abc import Iterable, Iterator, Sequence

from celery_allot.ledger.client import Client
from celery_allot.ledger.reader import PAGE, intact, pages
from celery_allot.ledger.schema import runs as schema
from celery_allot.ledger.schema.base import raw, text
from celery_allot.ledger.schema.runs import Claim, Lane, RunState, Span
from celery_allot.ledger.schema.sending import Submission

_LANES_A_LOOK = 100


class StoredRun:
    def __init__(self, client: Client, id: str) -> None:
        self._client, self.id = client, id
        self._key, self._list = raw(client.keys("run", id)), raw(client.keys("items", id))

    @classmethod
    def open(cls, client: Client, wanted: schema.OpenRun, call: bytes) -> "StoredRun":
        """The run of that name, which may be an earlier one."""
        return cls(client, schema.OpenedRun.decode(client.run("open_run", wanted, call)).id)

    @classmethod
    def named(cls, client: Client, name: str) -> "StoredRun | None":
        id = client.command("HGET", raw(client.keys("runs")), raw(name))
        return cls(client, text(id)) if id else None

    @classmethod
    def every(cls, client: Client) -> Iterator[tuple["StoredRun", RunState]]:
        for found in pages(client, "HSCAN", raw(client.keys("runs"))):
            runs = [cls(client, text(id)) for id in found[1::2]]
            states = client.commands([("HGET", run._key, "state") for run in runs])
            for run, packed in zip(runs, states, strict=True):
                yield from ((run, state) for state in intact([packed or b""], RunState))

    def state(self) -> RunState | None:
        return next(intact([self._get("state") or b""], RunState), None)

    def call(self) -> bytes | None:
        return self._get("call")

    def inputs(self, block: int) -> bytes | None:
        return self._get(f"inputs:{block}")

    def digest(self, block: int) -> str | None:
        found = self._get(f"digest:{block}")
        return found.decode() if found else None

    def claim(self, chunk: str) -> Claim:
        return Claim.decode(self._get(f"claim:{chunk}") or b"\x80")

    def outcomes(self, numbers: Iterable[int]) -> list[bytes]:
        """Those blocks that are still there, by their numbers from 1."""
        fields = [f"outcomes:{number}" for number in numbers]
        return list(
            filter(None, self._client.command("HMGET", self._key, *fields) if fields else ())
        )

    def numbers_from(self, start: int, most: int) -> dict[int, int]:
        """Of the blocks of outcomes that start within `most` items of this one, by their starts."""
        starts = range(start, start + most)
        found = self._client.command("HMGET", self._key, *(f"at:{x}" for x in starts))
        return {x: int(number) for x, number in zip(starts, found, strict=True) if number}

    def waiting(self) -> Iterator[Span]:
        """The items that are in line, lane by lane."""
        for start, end in (("", "chunk:"), ("chunk;", "failed:"), ("failed;", "g")):
            yield from (_span(*parts) for parts in self._names(start, end))

    def chunks(self, most: int) -> list[str]:
        return [name.removeprefix("chunk:") for name in self._under("chunk", most)]

    def unmade_chunks(self) -> Iterator[tuple[Submission, int]]:
        """For some of its lanes: a chunk, and how many more like it their items will need."""
        for lane in {name.split(":")[1] for name in self._under("spare", _LANES_A_LOOK)}:
            found = self._client.command("HMGET", self._key, f"lane:{lane}", f"template:{lane}")
            if all(found):
                state = Lane.decode(found[0])
                yield Submission.decode(found[1]), math.ceil(state.waiting / state.size)

    def lane_messages(self) -> Iterator[tuple[str, bytes]]:
        """The message of each lane's template."""
        for found in pages(self._client, "HSCAN", self._key, "MATCH", "message:*"):
            lanes = (text(name).removeprefix("message:") for name in found[::2])
            yield from zip(lanes, found[1::2], strict=True)

    def renew_lane(self, lane: str, template: schema.Template) -> None:
        self._client.run("renew_lane", schema.RenewLane(id=self.id, lane=lane, template=template))

    def admit(self, span: Span, lane: str, template: schema.Template) -> None:
        call = schema.AdmitRefused(id=self.id, lane=lane, template=template, span=span)
        self._client.run("admit_refused", call)

    def refused(self) -> Iterator[Span]:
        """The items that the driver could put in no lane."""
        return (_span(None, *parts[2:]) for parts in self._names("refused:", "refused;"))

    def count_refused(self) -> int:
        return int(self._client.command("ZLEXCOUNT", self._list, "(refused:", "(refused;"))

    def add(self, call: schema.AddItems, *blocks: bytes) -> schema.AddedItems:
        return schema.AddedItems.decode(self._client.run("add_items", call, *blocks))

    def step(self, call: schema.ChunkStep, outcomes: Sequence[bytes]) -> list[Span]:
        return Claim.decode(self._client.run("step_chunk", call, *outcomes)).spans

    def change(self, change: schema.Change, lane: str | None = None) -> None:
        call = schema.ChangeRun(id=self.id, change=change, lane=lane)
        while cursor := schema.ChangedRun.decode(self._client.run("change_run", call)).cursor:
            call.cursor = cursor

    def _get(self, field: str) -> bytes | None:
        found: bytes | None = self._client.command("HGET", self._key, raw(field))
        return found

    def _under(self, stem: str, most: int) -> list[str]:
        command = "ZRANGEBYLEX", self._list, f"({stem}:", f"({stem};", "LIMIT", 0, most
        return list(map(text, self._client.command(*command)))

    def _names(self, after: str, before: str) -> Iterator[list[str]]:
        """The parts of each name in its list between these two."""
        rest = f"({before}", "LIMIT", 0, PAGE
        while names := self._client.command("ZRANGEBYLEX", self._list, f"({after}", *rest):
            after = text(names[-1])
            yield from (text(name).split(":") for name in names)


def _span(lane: str | None, start: str, count: str, block: str, *_: str) -> Span:
    return Span(lane=lane, start=int(start), count=int(count), block=int(block))
