"""Jobs 1 and 2 together on three simulated hosts."""

import sys

import click

from app import chart, progress
from app.celery import app
from app.jobs import archive, index
from celery_allot.local import LocalCluster


def run(folder):
    click.echo("Starting a private Redis, three simulated hosts and Flower ...")
    with LocalCluster("app", index.HOSTS, worker_args=["--task-events"], flower=True) as cluster:
        click.echo(f"Redis   {cluster.broker_url}\nFlower  {cluster.flower.url}/allot")
        click.echo(f"Input   {folder}\n")
        archives, indexes = archive.submit(folder), index.submit(folder)
        values = progress.wait(archives + indexes, "Compressing and indexing")
        click.echo(archive.report(values[: len(archives)]))
        click.echo(index.report(values[len(archives) :]))

        limits = _limits(cluster)
        click.echo(f"\n{chart.timeline(ended_runs(cluster))}\n\n{chart.table(limits)}")
        if any(limit.peak > limit.limit for limit in limits):
            raise click.ClickException("A limit was exceeded.")
        if sys.stdin.isatty() and sys.stdout.isatty():
            click.echo(f"\nFlower stays up at {cluster.flower.url}/allot until you press Enter.")
            sys.stdin.readline()


def ended_runs(cluster):
    # A task's result is stored a moment before its end is recorded.
    cluster.wait_until(lambda: all(run.end for run in {r.id: r for r in cluster.runs()}.values()))
    return cluster.runs()


def _limits(cluster):
    limits = []
    for host in index.HOSTS:
        peak = cluster.peak(task=archive.compress, host=host)
        limits.append(chart.Limit("one_per_host", host, 1, peak))
    for host, quotas in index.HOSTS.items():
        peak = cluster.peak("big_ram", host=host)
        limits.append(chart.Limit("big_ram", host, quotas["big_ram"], peak))
    cap = app.conf.allot_labels["analytics_db"]["total"]
    return [*limits, chart.Limit("analytics_db", "all hosts", cap, cluster.peak("analytics_db"))]
