"""Labels, their names and their keys."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from celery_allot.model.amounts import UNIT
from celery_allot.model.errors import ConfigError, UnknownLabel
from celery_allot.model.wording import did_you_mean, show

SLOTS = "slots"
THREAD_SLOTS = "thread_slots"
ANY_SLOTS = (SLOTS, THREAD_SLOTS)
"""Each placed task takes one of either."""
ONE_PER_HOST = "one_per_host:*"
MAX_LABEL_BYTES = 1024

Quota = int | tuple[str, ...]
"""Units, or ids."""

CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\ud800-\udfff]")
_NOT_UTF8 = re.compile("[\ud800-\udfff\ufffd]")


@dataclass(frozen=True)
class Label:
    name: str
    host_bound: bool = False
    per_host: Quota | None = None
    limits: Mapping[str, Any] = field(default_factory=dict, hash=False)
    """By each kind's setting: see limits/."""
    inherited: tuple[str, ...] = field(default=(), compare=False)
    """The settings that a key leaves to its family."""
    fence: bool = True
    size: bool | None = None
    """None when no declaration tells."""
    inherits_quota: bool = field(default=False, compare=False)
    """A key with no `per_host` of its own: on each host it has its family's quota."""

    @property
    def total(self) -> int | None:
        return self.limits.get("total")

    @property
    def has_budget(self) -> bool:
        return "budget" in self.limits

    @property
    def ordered(self) -> bool:
        return "ordered" in self.limits


BUILT_IN: Mapping[str, Label] = {
    "cpu": Label("cpu", host_bound=True, size=False),
    "memory": Label("memory", host_bound=True, size=True),
    "gpu": Label("gpu", host_bound=True, size=False),
    SLOTS: Label(SLOTS, host_bound=True, size=False),
    THREAD_SLOTS: Label(THREAD_SLOTS, host_bound=True, per_host=200 * UNIT, size=False),
    ONE_PER_HOST: Label(ONE_PER_HOST, host_bound=True, per_host=UNIT, size=False),
}


def family(label: str) -> str:
    """The family of `tenant:acme` is `tenant:*`. A label with no key is its own family."""
    name, colon, _ = label.partition(":")
    return name + ":*" if colon else label


def find_label(labels: Mapping[str, Label], name: str, what: str = "") -> Label:
    """The label's own entry, or else its family's."""
    found = labels.get(name) or labels.get(family(name))
    if found is None:
        near = did_you_mean(family(name), labels.keys() - {ONE_PER_HOST})
        raise UnknownLabel(
            f"{what + ': the' if what else 'The'} label {show(name)} is not declared.{near} "
            f"To use it, add {show(family(name))} to allot_labels."
        )
    return found


def check_name(label: object, what: str) -> str:
    """A label that a user wrote, in the form in which it is stored."""
    if not isinstance(label, str):
        raise ConfigError(f"{what}: {show(label)} is not a label. Write its name as text.")
    name = label.partition(":")[0]
    if name == "one_per_host":
        raise ConfigError(
            f"{what}: {show(label)} is reserved. Use the task option one_per_host=True."
        )
    if not name or name != name.strip() or name[0] == "@" or CONTROL.search(name):
        raise ConfigError(
            f"{what}: {show(label)} is not a valid label. A name is not empty, does not start "
            "with '@', and has no control character and no space at either end."
        )
    if "{" in name or "}" in name or "=" in name:
        raise ConfigError(
            f"{what}: {show(label)} is not a valid label. Braces and '=' belong only in a key, "
            "after the colon, as in 'tenant:{customer}'."
        )
    return storable(label, what)


def escaped(character: str) -> str:
    return f"\ufffd{ord(character):04x}"


def storable(label: str, what: str) -> str:
    """The label as valid UTF-8 within the length limit. Different labels stay different."""
    if label.isascii():
        length = len(label)
    else:
        # U+FFFD is the escape, so it is escaped too.
        label = _NOT_UTF8.sub(lambda match: escaped(match[0]), label)
        length = len(label.encode())
    if length > MAX_LABEL_BYTES:
        raise ConfigError(
            f"{what}: the label {show(label)} takes {length} bytes, but the limit is "
            f"{MAX_LABEL_BYTES}. Use a shorter one, such as an id or a hash for its key."
        )
    return label
