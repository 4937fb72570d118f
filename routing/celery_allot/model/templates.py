"""Labels whose key comes from a call's arguments, such as "tenant:{event.customer}"."""

import math
import re
from collections.abc import Callable, Collection, Mapping
from enum import Enum
from functools import lru_cache
from inspect import isroutine
from itertools import islice
from string import Formatter
from typing import NamedTuple

from celery_allot.model.errors import ConfigError
from celery_allot.model.labels import check_name, escaped, family, storable
from celery_allot.model.wording import did_you_mean, show

_STEP = re.compile(r"[^\W_][\w-]*")
_MISSING = object()
_KEYS_COMPARED = 100


class Verbatim(str):
    """A label that is not read as a template."""


class Template(NamedTuple):
    written: str
    label: str
    """The label itself when there are no fields, otherwise its family."""
    fields: tuple[str, ...]
    """Each is a parameter's name, or a path that starts with one."""
    texts: tuple[str, ...]
    """The text before each field, then the text after the last."""

    def check(self, parameters: Collection[str], what: str) -> None:
        for path in self.fields:
            if (field := path.partition(".")[0]) not in parameters:
                raise ConfigError(
                    f"{what}: {show(self.written)} needs the argument {field!r}, which is "
                    f"missing.{did_you_mean(field, parameters)} "
                    "Name one of the task's parameters, and pass it in each call."
                )

    def fill(self, arguments: Mapping[str, object], what: str) -> str:
        """A label, whose limits every call that lacks a key would otherwise share."""
        values = self._values(arguments, what)
        self._refuse_absent(values, any, what)
        label = storable(self._joined(values, what), what)
        name, _, key = label.partition(":")
        if not key.strip():
            raise self._no_key(self.fields[0], values[0], what)
        return f"{name}:{escaped(key)}" if key == "*" else label

    def text(self, arguments: Mapping[str, object], what: str) -> str:
        """A key that tells calls apart, so at least one of its arguments has a value."""
        values = self._values(arguments, what)
        self._refuse_absent(values, all, what)
        return self._joined(values, what)

    def any_text(self, arguments: Mapping[str, object], what: str) -> str:
        """A key that does no harm when calls share it."""
        return self._joined(self._values(arguments, what), what)

    def _values(self, arguments: Mapping[str, object], what: str) -> list[object]:
        self.check(arguments, what)
        return [self._follow(x, arguments, what) if "." in x else arguments[x] for x in self.fields]

    def _joined(self, values: list[object], what: str) -> str:
        filled = self.texts[0]
        for field, value, text in zip(self.fields, values, self.texts[1:], strict=True):
            filled += _key_text(value, field, what) + text
        return filled

    def _refuse_absent(
        self, values: list[object], rule: Callable[[list[bool]], bool], what: str
    ) -> None:
        # NaN is how a table of data has no value.
        absent = [x is None or (isinstance(x, float) and math.isnan(x)) for x in values]
        if absent and rule(absent):
            at = absent.index(True)
            raise self._no_key(self.fields[at], values[at], what)

    def _no_key(self, field: str, value: object, what: str) -> ConfigError:
        return ConfigError(
            f"{what}: {show(self.written)} needs {field!r}, which is {show(value)}, so every such "
            "call would share one key. Pass a value. For a key that they are meant to share, "
            "pass a name such as 'none'."
        )

    def _follow(self, path: str, arguments: Mapping[str, object], what: str) -> object:
        reached, *steps = path.split(".")
        value = arguments[reached]
        for step in steps:
            needs = f"{what}: {show(self.written)} needs {reached}.{step}"
            try:
                if isinstance(value, Mapping):
                    found = value.get(step, _MISSING)
                else:
                    found = getattr(value, step, _MISSING)
            except Exception as error:
                raise ConfigError(f"{needs}, but reading that raised {show(error)}.") from error
            if found is _MISSING:
                raise ConfigError(
                    f"{needs}, but {reached} {_lacks(value, step)} "
                    "Pass it in each call, or change the template."
                )
            reached, value = f"{reached}.{step}", found
        return value


def verbatim(written: object, what: str) -> Template:
    label = str(check_name(written, what))
    return Template(str(written), label, (), (label,))


@lru_cache(maxsize=4096)
def parse_template(written: object, what: str) -> Template:
    check_name(written, what)
    assert isinstance(written, str)
    fields, texts = split_template(written, what)
    if written.partition(":")[2] == "*":
        raise ConfigError(
            f"{what}: {show(written)} stands for every key. Ask for one key, or take it from "
            f"an argument: {show(written[:-1] + '{parameter}')}."
        )
    return Template(written, storable(family(written) if fields else texts[0], what), fields, texts)


def split_template(written: str, what: str) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Its fields and its texts."""
    fields, texts = [], [""]
    try:
        for text, field, spec, conversion in Formatter().parse(written):
            texts[-1] += text
            if field is None:
                continue
            name, *steps = field.split(".")
            if not (name.isidentifier() and all(map(_STEP.fullmatch, steps))) or spec or conversion:
                raise ValueError(field)
            fields.append(field)
            texts.append("")
    except ValueError:
        raise ConfigError(
            f"{what}: {show(written)} is not a valid template. Put a parameter's name in braces, "
            "as in 'tenant:{customer}', or a path, as in 'tenant:{event.customer.id}', no step "
            "of which starts with '_'. Write '{{' or '}}' for a brace itself."
        ) from None
    return tuple(fields), tuple(texts)


def _lacks(value: object, step: str) -> str:
    if isinstance(value, Mapping):
        keys = (key for key in islice(value, _KEYS_COMPARED) if isinstance(key, str))
        return f"has no such key.{did_you_mean(step, keys)}"
    if value is None:
        return "is None."
    return f"reaches the worker as a value of type {type(value).__name__}, which has no {step!r}."


def _key_text(value: object, field: str, what: str) -> str:
    """The same text for an argument before and after it has been through a serializer."""
    if isinstance(value, Enum):
        value = value.value
    if isinstance(value, str):
        return value
    if type(value) is int:
        return str(value)
    if isinstance(value, bytes):
        return value.decode(errors="surrogateescape")
    text = str(value)
    is_collection = isinstance(value, Mapping | list | tuple | set | frozenset)
    if is_collection or isroutine(value) or text == object.__repr__(value):
        raise ConfigError(
            f"{what}: the argument {field!r} is of type {type(value).__name__}, which cannot be "
            "a key. Pass text, a number or an id, or name one inside it, as in '{event.id}'."
        )
    return text
