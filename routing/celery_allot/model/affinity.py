"""`affinity`: the key by which calls prefer the process and the host that last ran it."""

import hashlib
from collections.abc import Iterable
from functools import lru_cache

from celery_allot.model.errors import ConfigError
from celery_allot.model.templates import Template, split_template
from celery_allot.model.wording import show


def parse_affinity(written: object, what: str) -> Template:
    if not isinstance(written, str) or not written:
        raise ConfigError(
            f"{what}: affinity is {show(written)}. Write text that names what a process keeps "
            "loaded, such as '{model}' for the argument of that name."
        )
    return _parse(written, f"{what}: affinity")


def digest(key: str, gpu_fractions: Iterable[int]) -> str:
    """A key may be long, or a secret. A process keeps its fraction, so each has its own set-up."""
    key += "".join(f"\0{units}" for units in gpu_fractions if units)
    return hashlib.blake2b(key.encode(errors="surrogatepass"), digest_size=8).hexdigest()


@lru_cache(maxsize=1024)
def _parse(written: str, what: str) -> Template:
    return Template(written, written, *split_template(written, what))
