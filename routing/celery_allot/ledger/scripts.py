"""Joins the Lua files into one script for each transition."""

import hashlib
from functools import cache
from importlib.resources import files
from typing import NamedTuple

# Only these add work, so only these are refused while Redis is out of memory. Redis refuses them
# before their first write, and lets the rest run, so that running work drains.
_NEED_MEMORY = frozenset({"submit", "reserve"})


class Script(NamedTuple):
    source: str
    sha: str


@cache
def script(name: str) -> Script:
    parts = [
        "#!lua" if name in _NEED_MEMORY else "#!lua flags=allow-oom",
        _library(),
        (files(__package__) / "lua" / f"{name}.lua").read_text("utf-8"),
    ]
    source = "\n".join(parts)
    return Script(source, hashlib.sha1(source.encode(), usedforsecurity=False).hexdigest())


@cache
def _library() -> str:
    folder = files(__package__) / "lua"
    sources = {
        file.name.removesuffix(".lua"): file.read_text("utf-8")
        for file in (folder / "lib").iterdir()
        if file.name.endswith(".lua")
    }
    modules = sorted(sources)
    return "\n".join(
        [
            (folder / "prelude.lua").read_text("utf-8"),
            *(f"local {module} = setmetatable({{}}, on_first_use)" for module in modules),
            "function load_module(module)",
            *(f"if module == {module} then\n{sources[module]}return end" for module in modules),
            "end",
        ]
    )
