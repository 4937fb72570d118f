"""Job 3: tuning trials that each reserve several big workers and train as a gang on them."""

from app import corpus, ngrams
from app.all_reduce import rendezvous
from app.celery import app
from celery_allot import current_lease, gang, reserve

HOSTS = {"head": {"cpu": 4, "gpu": 2}} | {f"node-{n}": {"cpu": 16, "gpu": 2} for n in range(1, 7)}


@app.task(resources={"cpu": 16})
def train(folder, order, smoothing):
    """Count this member's share of the text, then score the model that all of them built."""
    lease = current_lease()
    files = corpus.shard(folder, lease.rank, lease.size)
    seen, held_out = ngrams.split(corpus.sample(folder, files, 200_000))
    with rendezvous() as all_reduce:
        model = all_reduce(ngrams.count(seen, order))
        scored = all_reduce(ngrams.score(model, held_out, order, smoothing))
    return {"host": lease.host, "loss": ngrams.bits_per_character(scored)}


@app.task(trail=False)
def trial(folder, order, smoothing, workers, cpus):
    """An ordinary task: it holds nothing itself, and the gang draws on its reservation."""
    bundle = {"cpu": cpus}
    with reserve([bundle] * workers, strategy="strict_spread"):
        members = [train.s(folder, order, smoothing).set(resources=bundle)] * workers
        # By default a group's get() first sleeps 0.5 s, for which the reservation would idle.
        trained = gang(members).delay().get(disable_sync_subtasks=False, interval=0.01)
    hosts = sorted(member["host"] for member in trained)
    return {"order": order, "smoothing": smoothing, "loss": trained[0]["loss"], "hosts": hosts}


def submit(folder, trials=4, workers=4, cpus=16):
    """A grid: orders 2 to 5, and for each four trials, half the smoothing."""
    grid = [(2 + number % 4, 0.08 / 2 ** (number // 4)) for number in range(trials)]
    return [trial.delay(folder, order, smoothing, workers, cpus) for order, smoothing in grid]


def report(trials):
    lines = [f"{_outcome(trial)}, on {', '.join(trial['hosts'])}" for trial in trials]
    return "\n".join([*lines, best(trials)])


def best(trials):
    return f"Best: {_outcome(min(trials, key=lambda trial: trial['loss']))}"


def _outcome(trial):
    return "order {order}, smoothing {smoothing:g}: {loss:.3f} bits a character".format(**trial)
