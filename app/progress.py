"""Waits for a job's results behind a progress bar."""

import time

import click


def wait(results, label):
    """Their values, in order. The first failure ends the wait."""
    pending = list(results)
    with click.progressbar(length=len(pending), label=label, show_pos=True) as bar:
        while pending:
            time.sleep(0.1)
            for result in [result for result in pending if _ended(result)]:
                pending.remove(result)
                bar.update(1)
    return [result.result for result in results]


def _ended(result):
    if not result.ready():
        return False
    if not result.successful():
        error = result.result
        raise click.ClickException(f"Task {result.id} failed: {type(error).__name__}: {error}")
    return True
