"""Job 3 step by step, on a simulated head host and six big ones."""

import click

from app import chart, progress
from app.jobs import tune
from celery_allot.local import LocalCluster

EARLY = ("head", "node-1", "node-2")


def run(folder):
    click.echo(f"Starting a private Redis and the hosts {', '.join(EARLY)} ...")
    with LocalCluster("app", {host: tune.HOSTS[host] for host in EARLY}) as cluster:
        click.echo("\nOne trial of 4 x 16 cpu, while only two big hosts are online")
        results = tune.submit(folder, trials=1)
        click.echo(cluster.wait_until(progress.standstill))
        late = [host for host in tune.HOSTS if host not in EARLY]
        click.echo(f"Starting the hosts {', '.join(late)} ...")
        for worker in [cluster.add_worker(host, tune.HOSTS[host], wait=False) for host in late]:
            worker.wait_ready()
        _finish(cluster, results)

        click.echo("\nTwo trials of 4 x 16 cpu: they take turns")
        _finish(cluster, tune.submit(folder, trials=2), draw=True)

        click.echo("\nTwo trials of 3 x 16 cpu: both fit at once")
        _finish(cluster, tune.submit(folder, trials=2, workers=3), draw=True)

        click.echo("\nTwenty trials of 4 x 16 cpu")
        click.echo(tune.best(_finish(cluster, tune.submit(folder, trials=20))))


def _finish(cluster, results, draw=False):
    trials = progress.wait(results, "Training")
    runs = [run for run in chart.ended_runs(cluster) if run.task == tune.train.name]
    if draw:
        click.echo(chart.timeline(runs))
    click.echo(f"Trials finished: {len(trials)}. Most cpu in use at once: {cluster.peak('cpu')}.")
    cluster.clear_records()
    return trials
