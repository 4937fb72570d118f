"""Joins the Lua files into one script for each transition."""

import hashlib
from functools import cache
from importlib.resources import files
from importlib.resources.abc import Traversable
from typing import NamedTuple

# Only these add work, so only these are refused while Redis is out of memory. Redis refuses them
# before their first write, and lets the rest run, so that running work drains.
_NEED_MEMORY = frozenset({"submit", "reserve"})


class Script(NamedTuple):
    source: str
    sha: str


@cache
def script(name: str) -> Script:
    folder = files(__package__) / "lua"
    library = sorted((folder / "lib").iterdir(), key=_store_first)
    parts = [
        "#!lua" if name in _NEED_MEMORY else "#!lua flags=allow-oom",
        (folder / "prelude.lua").read_text("utf-8"),
        *(f"do\n{file.read_text('utf-8')}end" for file in library if file.name.endswith(".lua")),
        (folder / f"{name}.lua").read_text("utf-8"),
    ]
    source = "\n".join(parts)
    return Script(source, hashlib.sha1(source.encode(), usedforsecurity=False).hexdigest())


def _store_first(file: Traversable) -> tuple[bool, str]:
    """The other files open their tables as they load."""
    return file.name != "store.lua", file.name
