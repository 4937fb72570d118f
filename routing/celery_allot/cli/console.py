"""What the commands share: the app's Allot, and output that is safe for a terminal."""

import functools
import json
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec

import click

from celery_allot.model.errors import AllotError, ConfigError
from celery_allot.model.phrases import plain

if TYPE_CHECKING:
    from celery_allot.plugin import Allot

P = ParamSpec("P")

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


def with_allot(command: Callable[Concatenate["Allot", P], None]) -> Callable[P, None]:
    """Passes the app's Allot, and turns any fault into one message."""

    @functools.wraps(command)
    def run(*args: P.args, **kwargs: P.kwargs) -> None:
        try:
            command(_allot_of(click.get_current_context().obj.app), *args, **kwargs)
        except (click.ClickException, click.Abort, click.exceptions.Exit, BrokenPipeError):
            raise
        except Exception as error:
            raise click.ClickException(describe(error)) from None

    return run


def describe(error: Exception) -> str:
    kind = "" if isinstance(error, AllotError) else f"{type(error).__name__}: "
    return plain(" ".join(f"{kind}{error}".split("\n")))


def say(text: str, err: bool = False) -> None:
    click.echo(plain(text), err=err)


def show(data: Any, as_json: bool) -> None:
    """Prints a view, whose text already has its control characters spelled out."""
    click.echo(json.dumps(data.to_json()) if as_json else str(data))


def _allot_of(app: Any) -> "Allot":
    if not hasattr(app, "allot"):
        # A module of tasks may be the one that calls Allot(app).
        app.loader.import_default_modules()
    allot: Allot | None = getattr(app, "allot", None)
    if allot is None:
        raise ConfigError(
            "This Celery app has no resource limits. Name the app, as in celery -A proj allot "
            "status, and call Allot(app) where it is made."
        )
    return allot
