"""Host names, and patterns of them with `*`, `?` and `[...]`."""

import re
from collections.abc import Iterable
from fnmatch import fnmatchcase

from celery_allot.model.errors import ConfigError
from celery_allot.model.labels import CONTROL
from celery_allot.model.wording import show

MAX_HOST_BYTES = 255

_SET = re.compile(r"\[!?+.[^\]]*\]")


def check_pattern(pattern: object, what: str) -> str:
    if not isinstance(pattern, str) or not pattern or CONTROL.search(pattern):
        cause = "Write a name such as 'big-1', or a pattern such as 'big-*'."
    elif pattern != pattern.strip():
        cause = "Remove the spaces around it."
    elif "@" in pattern:
        cause = "A host is the part of a worker's name after '@'. Write only that."
    elif len(pattern.encode()) > MAX_HOST_BYTES:
        cause = f"It may take {MAX_HOST_BYTES} bytes at most."
    elif "[" in _SET.sub("", pattern):
        cause = "Close its '[' with a ']'."
    else:
        return pattern
    raise ConfigError(f"{what}: {show(pattern)} is not a host name or pattern. {cause}")


def matching(patterns: Iterable[str], host: str) -> list[str]:
    """The patterns that match: the exact name, then the most specific, then the first written."""

    def specificity(pattern: str) -> tuple[bool, int, int]:
        shape, sets = _SET.subn("?", pattern)
        fixed = len(shape) - shape.count("*")
        return pattern == host, fixed - shape.count("?"), fixed + sets

    found = [pattern for pattern in patterns if pattern == host or fnmatchcase(host, pattern)]
    return sorted(found, key=specificity, reverse=True)
