"""The commands that change limits while workers run: set, pause, drain, and their opposites."""

import math
import sys
import time
from typing import TYPE_CHECKING

import click

from celery_allot.cli.console import (
    confirmed,
    describe,
    say,
    views_of,
    warn,
    with_allot,
    yes_option,
)
from celery_allot.model.errors import AllotError, LedgerUnavailable

if TYPE_CHECKING:
    from celery_allot.operations.limits import LiveLimits
    from celery_allot.plugin import Allot

_POLL_SECONDS = 0.2

_host_option = click.option(
    "--host",
    help="A host, or several: '*', 'node[01-16]'. Without it, the cap over all hosts.",
)


def _limits(allot: "Allot") -> "LiveLimits":
    from celery_allot.operations.limits import LiveLimits

    return LiveLimits(allot._ctx, warn, views_of(allot).app, sys.stdin.isatty())


def _tell(lines: list[str]) -> None:
    for line in lines:
        say(line)


@click.command("set")
@click.argument("assignment", metavar="LABEL=N")
@_host_option
@yes_option
@with_allot
def set_limit(allot: "Allot", assignment: str, host: str | None, yes: bool) -> None:
    """Set a label's cap, or with --host its quota there, until it is reset.

    With a period, as in api=10/s, set its rate or its budget. Name any other
    kind, as in tenant:acme=weight:3 or api=max_waiting:1000.
    Lowering a limit stops nothing that runs.
    """
    from celery_allot.model.quotas import assignments, split_assignment

    if len(assignments(allot._ctx.settings, assignment)) > 1:
        raise click.UsageError(f"{assignment!r} has several limits. Set one at a time.")
    written, amount = split_assignment(assignment)
    label = written.strip()
    # A key may end in a space. But with one on each side of the `=`, they are there for the eye.
    if ":" in label and label != written.lstrip() and not amount[:1].isspace():
        spaced = allot.label(written.lstrip())
        label = written.lstrip() if spaced.waiting or spaced.running else label
    amount = amount.strip()
    if "=" not in assignment or not label or not amount:
        raise click.UsageError(f"{assignment!r} is not LABEL=N, such as analytics_db=3.")
    _tell(confirmed(lambda sure: _limits(allot).set(label, amount, host, sure), yes))


@click.command()
@click.argument("label")
@_host_option
@click.option("--kind", help="Only this: cap, rate, budget, weight or max_waiting.")
@with_allot
def reset(allot: "Allot", label: str, host: str | None, kind: str | None) -> None:
    """Undo a set with the same label and --host."""
    _tell(_limits(allot).reset(label, host, kind))


@click.command()
@click.argument("label")
@click.option(
    "--for",
    "length",
    metavar="TIME",
    help="Such as 30s or 1h30m, or its end. Without it, until unpause.",
)
@yes_option
@with_allot
def pause(allot: "Allot", label: str, length: str | None, yes: bool) -> None:
    """Grant nothing with LABEL, which may be a key or a family. What runs goes on."""
    from celery_allot.operations.limits import Endless

    if length is not None and not length.strip():
        raise click.UsageError("--for is empty. Give it a length such as 5m, or leave it out.")
    given = length or Endless.UNTIL_UNPAUSED
    _tell(confirmed(lambda sure: _limits(allot).pause(label, given, sure), yes))


@click.command()
@click.argument("label")
@with_allot
def unpause(allot: "Allot", label: str) -> None:
    """End the pause of LABEL."""
    _tell(_limits(allot).unpause(label))


@click.command()
@click.argument("host")
@click.option("--evict", is_flag=True, help="Give notice to what runs there.")
@click.option("--wait", is_flag=True, help="Return only when the host holds no lease.")
@click.option(
    "--timeout",
    metavar="TIME",
    help="Wait, but give up after this long. The host stays drained.",
)
@with_allot
def drain(allot: "Allot", host: str, evict: bool, wait: bool, timeout: str | None) -> None:
    """Grant nothing more on HOST until it is resumed. What runs there goes on.

    HOST may also be a list, a range or a pattern, for the hosts that are known now.
    """
    from celery_allot.model.lengths import read_wait

    patience = math.inf if timeout is None else read_wait(timeout, "--timeout")
    names = _limits(allot).named(host)
    _tell(_limits(allot).drain(host, evict))
    if not wait and timeout is None:
        return
    give_up, told = time.monotonic() + patience, None
    for name in names:
        while left := _left_on(allot, name):
            if time.monotonic() >= give_up:
                raise AllotError(f"Gave up waiting for {name} after {patience:g} s. {left}")
            if left != told:
                say(told := left)
            time.sleep(_POLL_SECONDS)
        say(f"{name} is empty. Ordinary tasks hold no lease, and may still run there.")


def _left_on(allot: "Allot", host: str) -> str | None:
    try:
        found = views_of(allot).host(host)
    except LedgerUnavailable as error:
        return describe(error)
    if found is None:
        raise AllotError(f"The ledger no longer knows {host}: Redis has lost its data.")
    if found.state in ("drained", "offline"):
        return None
    if not found.drained:
        raise AllotError(f"{host} was resumed before it was empty.")
    if found.running:
        silent = " Its workers are silent." * (found.state == "silent")
        return f"Tasks still on it: {found.running:,}.{silent}"
    return "A reservation still holds part of it." if found.state == "draining" else None


@click.command()
@click.argument("host")
@with_allot
def resume(allot: "Allot", host: str) -> None:
    """Let a drained HOST take work again."""
    _tell(_limits(allot).resume(host))
