"""What is asked for. Requests with equal shapes share a line."""

from typing import Literal

from msgspec import field
from msgspec.structs import replace

from celery_allot.ledger.schema.base import Amounts, Record, always

Strategy = Literal["strict_spread", "spread", "pack", "strict_pack"]
NOWHERE = "@"
"""The host of a lease from `acquire`."""


class Bundle(Record, kw_only=True):
    """What one task, or one bundle of a reservation, asks of a host."""

    needs: Amounts = always(dict)
    labels: list[str] = always(list)
    """Those of `needs`. The first that is bound to a host gives a line its size."""
    sizes: list[str] = []
    name: str | None = None
    """The task's. None in a reservation."""
    queue: str | None = None
    on_host: str | None = None
    pattern: str | None = None
    """`on_host` as Lua patterns, one on each line, unless it is a name."""
    pinned: bool = False
    """`on_host` is an exact name, and the task fails if that host is gone."""
    where: dict[str, list[str]] = {}
    """Tag to the values that will do."""
    time_limit: int | None = None
    """The call's own hard limit, perhaps rounded up. Without one, its worker's for the task
    counts; with 0, its worker's for all tasks."""
    grace: int | None = None
    """If it may be moved: how long it has from a notice."""
    keep_failed: int | None = None
    batch: int | None = None
    batch_wait: int | None = None
    definition: str | None = None
    """A digest of the task's own options, where this was made."""
    requires: str | None = None
    """What else its worker must know: see `knows` in keys.py."""
    then: list[list["Bundle"]] = []
    """The later steps that will be tied to its host, each with its requests."""
    key: str = ""
    """A digest of all the above."""


class Within(Record, kw_only=True):
    """The reservation that a request draws on, or with a token, the lease."""

    uid: str = field(name="sub")
    """Stored shapes and messages have it under that name."""
    token: int | None = None
    is_nested: bool = False
    """A task other than the lender's own has sent it, and may be waiting for it."""


class Shape(Record, kw_only=True):
    kind: Literal["task", "gang", "reservation"]
    bundles: list[Bundle]
    alternatives: list[Bundle] = []
    """What a task takes if its one bundle does not fit now, the most wanted first."""
    strategy: Strategy | None = None
    priority: int = 0
    """0 is served first. See shapes.SPARE."""
    affinity: str | None = None
    parent: str | None = None
    """The submission whose lease sent this."""
    around: list[str] = []
    """Of `acquire` or `reserve`: the blocks of those that it is in."""
    is_awaited: bool = False
    """A lease has sent it that is not named here, so that it shares a line with others' calls."""
    within: Within | None = None

    @property
    def every_bundle(self) -> list[Bundle]:
        """Of all members, or of all the requests in a list."""
        return self.bundles + self.alternatives

    @property
    def options(self) -> list["Shape"]:
        """A shape for each of a list of requests; else just this one."""
        if not self.alternatives:
            return [self]
        return [replace(self, bundles=[each], alternatives=[]) for each in self.every_bundle]

    @property
    def sizes(self) -> list[str]:
        if len(self.bundles) == 1 and not self.alternatives:
            return self.bundles[0].sizes
        return sorted({x for bundle in self.every_bundle for x in bundle.sizes})

    @classmethod
    def of(cls, bundle: Bundle) -> "Shape":
        return cls(kind="task", bundles=[bundle])
