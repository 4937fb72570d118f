"""Amounts as people write them, and as the integers that the ledger adds up."""

import math
import numbers
import re
from decimal import Decimal
from fractions import Fraction
from functools import lru_cache
from typing import NamedTuple

from celery_allot.model.errors import ConfigError
from celery_allot.model.wording import show

UNIT = 1_000_000
# Lua's numbers are doubles. This leaves room to add amounts without rounding.
LIMIT = 2**50

_DECIMAL = {"PB": 10**15, "TB": 10**12, "GB": 10**9, "MB": 10**6, "kB": 10**3, "B": 1}
_BINARY = {"PiB": 2**50, "TiB": 2**40, "GiB": 2**30, "MiB": 2**20, "KiB": 2**10}
_SCALES = {
    spelling: scale
    for name, scale in (_DECIMAL | _BINARY).items()
    for spelling in (name.lower(), name.lower().removesuffix("b"))
    if spelling
}
_TEXT = re.compile(
    r"([+-]?(?:[0-9]+(?:_[0-9]+)*\.?[0-9]*|\.[0-9]+)(?:e[+-]?[0-9]{1,3})?)\s*([a-z]*)"
)
_LONGEST_TEXT = 64
_FEWEST_BARE_BYTES = 1024


class Amount(NamedTuple):
    """Bytes if `size`, otherwise millionths of a count."""

    units: int
    size: bool


def parse_amount(value: object, *, size: bool | None, what: str) -> Amount:
    """Read a count or a size. `size` is the label's kind, or None to go by the value."""
    if type(value) is int and not size and 0 <= value < LIMIT // UNIT:
        return Amount(value * UNIT, False)

    def refuse(cause: str) -> ConfigError:
        return ConfigError(f"{what} is {show(value)}, {cause}")

    read = _read(value)
    if read is None:
        forms = "a size such as '4GB' or '512MiB'" if size else "a number such as 2 or 0.5"
        if size is None:
            forms += ", or a size such as '4GB'"
        comma = ", with no comma" if isinstance(value, str) and "," in value else ""
        raise refuse(f"which is not an amount. Write {forms}{comma}.")
    number, scale = read
    if number < 0:
        raise refuse("but an amount cannot be negative. Write 0 or more.")
    if scale and size is False:
        raise refuse("a size, but this label is a count. Write a number such as 2 or 0.5.")
    if size and not scale and 0 < number < _FEWEST_BARE_BYTES:
        hint = f"{float(number):g}"
        raise refuse(f"which would be bytes. Give a unit, such as '{hint}GB' or '{hint}MB'.")
    is_size = bool(size or scale)
    units = number.numerator * (scale or (1 if size else UNIT)) // number.denominator
    if number and not units:
        raise refuse(f"below the smallest amount. Write {format_amount(1, is_size)} or more.")
    if units >= LIMIT:
        most = "1PiB" if is_size else str(LIMIT // UNIT)
        raise refuse(f"which is too large. Write less than {most}.")
    return Amount(units, is_size)


def is_size_text(value: object) -> bool:
    """Whether the value is written with a unit, such as "4GB"."""
    read = _read(value)
    return read is not None and read[1] > 0


def format_amount(units: int, size: bool) -> str:
    """Text that `parse_amount` reads back. An uneven size is rounded down, so it still fits."""
    if units < 0:
        return "-" + format_amount(-units, size)
    if not size:
        return _decimals(units, UNIT, 6)
    name, scale = next((item for item in _DECIMAL.items() if item[1] <= units), ("B", 1))
    if units * 100 % scale == 0:
        return _decimals(units, scale, 2) + name
    for other, step in _BINARY.items():
        if step <= units < 10_000 * step and units * 4 % step == 0:
            return _decimals(units, step, 2) + other
    return _decimals(units, scale, 3 if units * 1000 % scale == 0 else 2) + name


def to_number(units: int, size: bool) -> int | float:
    """Bytes for a size. For a count, an int when it is whole."""
    if size:
        return units
    return units / UNIT if units % UNIT else units // UNIT


def _decimals(units: int, scale: int, places: int) -> str:
    whole, part = divmod(units * 10**places // scale, 10**places)
    return f"{whole}.{part:0{places}}".rstrip("0").rstrip(".")


def _read(value: object) -> tuple[Fraction, int] | None:
    """The number, and the bytes in its unit (0 with no unit)."""
    if isinstance(value, bool):
        return None
    if isinstance(value, str | Decimal):
        text = str(value).strip()
        return _read_text(text) if len(text) <= _LONGEST_TEXT else None
    if isinstance(value, numbers.Rational):
        return Fraction(int(value.numerator), int(value.denominator)), 0
    if isinstance(value, numbers.Real) and math.isfinite(value):
        # The float nearest to 0.3 is below it. Its shortest text is what the user meant.
        return _read_text(repr(float(value)))
    return None


@lru_cache(maxsize=1024)
def _read_text(text: str) -> tuple[Fraction, int] | None:
    match = _TEXT.fullmatch(text.lower())
    if match is None or (match[2] and match[2] not in _SCALES):
        return None
    return Fraction(match[1]), _SCALES.get(match[2], 0)
