"""The files that the jobs read, and the folder that they write to."""

import os
import sysconfig
import tempfile
from pathlib import Path

STANDARD_LIBRARY = sysconfig.get_path("stdlib")
_NOT_STANDARD = {"site-packages", "dist-packages", "test"}


def names(folder: str) -> list[str]:
    """A folder's readable files, as sorted relative paths. Hidden ones and links are left out."""
    standard = folder == STANDARD_LIBRARY
    found = []
    for parent, folders, files in os.walk(folder):
        left_out = _NOT_STANDARD if standard else ()
        folders[:] = [name for name in folders if name[0] != "." and name not in left_out]
        for name in files:
            if name[0] == "." or (standard and not name.endswith(".py")):
                continue
            path = os.path.join(parent, name)
            if os.path.isfile(path) and not os.path.islink(path) and os.access(path, os.R_OK):
                found.append(os.path.relpath(path, folder))
    if not found:
        raise FileNotFoundError(f"There is no file in {folder}. Every host must see that folder.")
    return sorted(found)


def shard(folder: str, number: int, count: int) -> list[str]:
    """One of `count` runs of neighbouring files. They are equal in number, not in size."""
    files = names(folder)
    return files[len(files) * number // count : len(files) * (number + 1) // count]


def text(folder: str, name: str) -> str:
    """A file's text, which is empty for a binary file."""
    with Path(folder, name).open("rb") as file:
        head = file.read(4096)
        return "" if b"\0" in head else (head + file.read()).decode(errors="replace")


def sample(folder: str, files: list[str], size: int) -> str:
    """The first `size` characters of some files."""
    parts = []
    for name in files:
        part = text(folder, name)
        parts.append(part[:size])
        if (size := size - len(part)) <= 0:
            break
    return "".join(parts)


def printable(name: str) -> str:
    """A file's name as valid text, whatever bytes it is made of."""
    return os.fsencode(name).decode(errors="backslashreplace")


def output() -> Path:
    default = Path(tempfile.gettempdir(), f"allot-example-{os.getuid()}")
    folder = Path(os.environ.get("APP_OUTPUT") or default)
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    return folder
