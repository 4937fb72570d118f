"""Pieces of error messages."""

import difflib
from collections.abc import Iterable

_SHOWN = 80


def show(value: object) -> str:
    """A user's value, quoted, and cut short so that it cannot flood a log."""
    try:
        text = repr(value)
    except ValueError:  # Python refuses to print an integer of thousands of digits
        return "a huge number"
    return text if len(text) <= _SHOWN else text[:_SHOWN] + "..."


def did_you_mean(name: object, choices: Iterable[str]) -> str:
    """A sentence that names the nearest choice, with a leading space, or nothing."""
    folded = {choice.casefold(): choice for choice in choices}
    near = difflib.get_close_matches(str(name)[:_SHOWN].casefold(), folded, n=1)
    return f" Did you mean {folded[near[0]]!r}?" if near else ""
