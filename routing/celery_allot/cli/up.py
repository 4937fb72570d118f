"""`celery -A app allot up`: a local cluster for any app."""

import contextlib
import re
import shlex
import signal
import time
from typing import TYPE_CHECKING

import click

from celery_allot.model.errors import AllotError

if TYPE_CHECKING:
    from celery_allot.local import LocalCluster

_GRACE_SECONDS = 10
_FORM = "Write NAME or NAME:LABEL=AMOUNT,LABEL=AMOUNT, such as a:big_ram=1,gpu=ids:0,1."


def _parse_hosts(
    _ctx: object, _param: object, values: tuple[str, ...]
) -> dict[str, dict[str, str]]:
    hosts: dict[str, dict[str, str]] = {}
    for value in values:
        host, _, rest = value.partition(":")
        if not re.fullmatch(r"[\w.-]+", host):
            raise click.BadParameter(f"{host!r} is not a host's name. {_FORM}")
        quotas = hosts.setdefault(host, {})
        # A comma starts a new quota only before LABEL=, since a list of ids holds commas too.
        for quota in re.split(r",(?=[^,=]+=)", rest) if rest else ():
            label, _, amount = (part.strip() for part in quota.partition("="))
            if not label or not amount:
                raise click.BadParameter(f"{quota!r} in {value!r} is not a quota. {_FORM}")
            if label in quotas:
                raise click.BadParameter(f"{host} is given {label} twice. Keep one.")
            quotas[label] = amount
    return hosts or {"a": {}, "b": {}}


@click.command()
@click.option(
    "--host",
    "hosts",
    multiple=True,
    callback=_parse_hosts,
    metavar="NAME[:LABEL=N,...]",
    help="A simulated host and its quotas. Repeat it for each. Default: a and b.",
)
@click.option("--flower/--no-flower", default=True, help="Start Flower too (the default).")
@click.argument("worker_args", nargs=-1, type=click.UNPROCESSED)
@click.pass_context
def up(
    ctx: click.Context, hosts: dict[str, dict[str, str]], flower: bool, worker_args: tuple[str, ...]
) -> None:
    """Start a private Redis, a worker for each simulated host, and Flower.

    The app's own broker, result backend and ledger are left alone. Arguments after `--` go to
    every worker.
    """
    from celery_allot.local import LocalCluster, addresses

    spec = ctx.find_root().params.get("app")
    if not isinstance(spec, str):
        raise click.UsageError("Workers import the app by name. Run: celery -A proj allot up")
    logins = [name for name in addresses.LOGINS if ctx.obj.app.conf.get(name)]
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    args = ["--task-events", *worker_args] if flower else worker_args
    try:
        with LocalCluster(spec, hosts, worker_args=args, flower=flower, record=False) as cluster:
            try:
                _describe(cluster, hosts, spec, logins)
                _follow(cluster)
            except KeyboardInterrupt:
                _stop(cluster)
    except AllotError as error:
        raise click.ClickException(str(error)) from None


def _describe(
    cluster: "LocalCluster", hosts: dict[str, dict[str, str]], spec: str, logins: list[str]
) -> None:
    click.echo(f"Redis   {cluster.broker_url}")
    if cluster.flower is not None:
        click.echo(f"Flower  {cluster.flower.url}  (resources: {cluster.flower.url}/allot)")
    for host, quotas in hosts.items():
        given = " ".join(f"{label}={amount}" for label, amount in quotas.items())
        click.echo(f"Host    {host}  {given}".rstrip())
    click.echo("\nIn a second shell:\n")
    for name, value in cluster.variables.items():
        click.echo(f"export {name}={shlex.quote(value)}")
    click.echo(f"celery -A {shlex.quote(spec)} allot status\n")
    if logins:
        click.echo(f"That shell must also turn off {', '.join(logins)}: no variable does.\n")
    click.echo("Ready. Ctrl-C stops everything and discards the data.")


def _follow(cluster: "LocalCluster") -> None:
    """Relay what the workers log from now on, for as long as there is a cluster."""
    with contextlib.ExitStack() as stack:
        logs = {w: stack.enter_context(w.log_path.open(errors="replace")) for w in cluster.workers}
        for log in logs.values():
            for line in log:
                if re.search(r": (WARNING|ERROR|CRITICAL)/", line):
                    click.echo(line, nl=False)
        while logs:
            if not cluster.redis.running:
                raise click.ClickException("The private Redis has exited.")
            for worker, log in list(logs.items()):
                status = worker.returncode
                for line in log:
                    click.echo(f"{worker.host} | {line.rstrip()}")
                if status is not None:
                    click.echo(f"{worker.host} | exited with status {status}")
                    del logs[worker]
            time.sleep(0.2)
    raise click.ClickException("Every worker has exited.")


def _stop(cluster: "LocalCluster") -> None:
    with contextlib.suppress(KeyboardInterrupt, AllotError):
        click.echo(f"\nStopping. Running tasks get {_GRACE_SECONDS} s; Ctrl-C again ends them now.")
        deadline = time.monotonic() + _GRACE_SECONDS
        for worker in cluster.workers:
            worker.stop(wait=False)
        for worker in cluster.workers:
            worker.wait(max(0, deadline - time.monotonic()))
