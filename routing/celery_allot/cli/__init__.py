"""The `celery allot` commands."""

import click


@click.group()
def allot() -> None:
    """Inspect and change resource limits."""
