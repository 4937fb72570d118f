"""Labels whose key comes from a call's arguments, such as "tenant:{customer}"."""

from collections.abc import Collection, Mapping
from enum import Enum
from functools import lru_cache
from string import Formatter
from typing import NamedTuple

from celery_allot.model.errors import ConfigError
from celery_allot.model.labels import check_name, family, storable
from celery_allot.model.wording import did_you_mean, show


class Template(NamedTuple):
    written: str
    label: str
    """The label itself when there are no fields, otherwise its family."""
    fields: tuple[str, ...]
    texts: tuple[str, ...]
    """The text before each field, then the text after the last."""

    def check(self, parameters: Collection[str], what: str) -> None:
        for field in self.fields:
            if field not in parameters:
                raise ConfigError(
                    f"{what}: {show(self.written)} needs the argument {field!r}, which is "
                    f"missing.{did_you_mean(field, parameters)} "
                    "Name one of the task's parameters, and pass it in each call."
                )

    def fill(self, arguments: Mapping[str, object], what: str) -> str:
        self.check(arguments, what)
        label = self.texts[0]
        for field, text in zip(self.fields, self.texts[1:], strict=True):
            label += _key_text(arguments[field], field, what) + text
        return storable(label, what)


@lru_cache(maxsize=4096)
def parse_template(written: object, what: str) -> Template:
    check_name(written, what)
    assert isinstance(written, str)
    fields, texts = [], [""]
    try:
        for text, field, spec, conversion in Formatter().parse(written):
            texts[-1] += text
            if field is None:
                continue
            if not field.isidentifier() or spec or conversion:
                raise ValueError(field)
            fields.append(field)
            texts.append("")
    except ValueError:
        raise ConfigError(
            f"{what}: {show(written)} is not a valid template. Put only a parameter's name in "
            "braces, as in 'tenant:{customer}', and write '{{' or '}}' for a brace itself."
        ) from None
    if written.partition(":")[2] == "*":
        raise ConfigError(
            f"{what}: {show(written)} stands for every key. Ask for one key, or take it from "
            f"an argument: {show(written[:-1] + '{parameter}')}."
        )
    label = storable(family(written) if fields else texts[0], what)
    return Template(written, label, tuple(fields), tuple(texts))


def _key_text(value: object, field: str, what: str) -> str:
    """The same text for an argument before and after it has been through a serializer."""
    if isinstance(value, Enum):
        value = value.value
    if isinstance(value, str):
        return value
    if isinstance(value, bytes):
        return value.decode(errors="surrogateescape")
    text = str(value)
    if isinstance(value, Mapping | list | tuple | set | frozenset) or text == object.__repr__(
        value
    ):
        raise ConfigError(
            f"{what}: the argument {field!r} is of type {type(value).__name__}, which cannot be "
            "a label's key. Pass text, a number or an id."
        )
    return text
