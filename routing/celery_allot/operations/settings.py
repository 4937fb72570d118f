"""Reads a limit over all hosts that is about to be set live."""

import re

from celery_allot.model.errors import ConfigError
from celery_allot.model.labels import Label
from celery_allot.model.limits import KINDS
from celery_allot.model.limits.kind import Kind
from celery_allot.model.limits.window import Window
from celery_allot.model.quota_values import IDS
from celery_allot.model.wording import did_you_mean, show

_NAMED = re.compile(r"\s*([a-z][a-z_ -]*?)\s*[:=](.*)", re.IGNORECASE | re.DOTALL)
_HAS_PERIOD = re.compile(r"/|\bper\b", re.IGNORECASE)


def kind_named(name: object) -> Kind:
    live = [kind for kind in KINDS.values() if kind.can_be_live]
    kinds = {word: kind for kind in live for word in (kind.noun, kind.setting)}
    if found := kinds.get(re.sub("[ -]", "_", str(name).strip().lower())):
        return found
    raise ConfigError(
        f"{show(name)} is no kind of limit that can be set live.{did_you_mean(name, kinds)} "
        f"Those are {', '.join(kind.noun for kind in live)}."
    )


def naming(kind: str, value: str) -> str:
    """A value that was given for a limit of this kind, as `read_change` takes it."""
    is_window = isinstance(KINDS.get(kind), Window)
    return f"{kind}:{value}" if is_window and not _NAMED.fullmatch(value) else value


def read_change(
    label: str, declared: Label, value: object, host: str | None
) -> tuple[Kind, str] | None:
    """The kind that a value is for, and its text. None if it is a bare amount, or ids."""
    if not isinstance(value, str) or IDS in value.lower():
        return None
    start = f"{show(label)} cannot be set to {show(value)}"
    if named := _NAMED.fullmatch(value):
        kinds, text = [kind_named(named[1])], named[2].strip()
    elif _HAS_PERIOD.search(value):
        kinds, text = [x for x in KINDS.values() if isinstance(x, Window)], value.strip()
    else:
        return None
    if host is not None:
        what = " or ".join(f"a {kind.noun}" for kind in kinds)
        raise ConfigError(f"{start} on a host: {what} is over all hosts. Name no host.")
    having = [x for x in kinds if x.setting in declared.limits or not x.needs_declaring]
    if not having:
        lacking = " and no ".join(kind.noun for kind in kinds)
        raise ConfigError(f"{start}: it has no {lacking}. Declare one in allot_labels.")
    if len(having) > 1:
        both = " and ".join(f"a {kind.noun}" for kind in having)
        forms = " or ".join(f"'{kind.setting}:{text}'" for kind in having)
        raise ConfigError(f"{start}: it has both {both}. Write {forms}.")
    if isinstance(having[0], Window) and not _HAS_PERIOD.search(text):
        raise ConfigError(
            f"{show(label)} cannot have a {having[0].noun} of {show(text)}, which has no period. "
            f"Write {text}/s, {text}/m or {text}/h."
        )
    return having[0], text
