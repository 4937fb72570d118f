"""Job 3: tuning trials that each reserve several big workers and train as a gang on them."""

from app import corpus, ngrams
from app.all_reduce import rendezvous
from app.celery import app
from celery_allot import current_lease, gang, reserve

HOSTS = {"head": {"cpu": 4, "gpu": 2}} | {f"node-{n}": {"cpu": 16, "gpu": 2} for n in range(1, 7)}


@app.task(resources={"cpu": 16})
def train(folder, order):
    """Count this member's share of the text, then score the model that all of them built."""
    lease = current_lease()
    files = corpus.shard(folder, lease.rank, lease.size)
    seen, held_out = ngrams.split(corpus.sample(folder, files, 500_000))
    with rendezvous() as all_reduce:
        model = all_reduce(ngrams.count(seen, order))
        scored = all_reduce(ngrams.score(model, held_out, order, smoothing=0.01))
    return {"host": lease.host, "loss": ngrams.bits_per_character(scored)}


@app.task
def trial(folder, order, workers, cpus):
    """An ordinary task: it holds nothing itself, and the gang draws on its reservation."""
    bundle = {"cpu": cpus}
    with reserve([bundle] * workers, strategy="strict_spread"):
        members = [train.s(folder, order).set(resources=bundle) for _ in range(workers)]
        trained = gang(members).delay().get(disable_sync_subtasks=False)
    return {"order": order, "loss": trained[0]["loss"], "hosts": [t["host"] for t in trained]}


def submit(folder, trials=4, workers=4, cpus=16):
    return [trial.delay(folder, 2 + number, workers, cpus) for number in range(trials)]


def report(trials):
    lines = [
        f"Order {t['order']}: {t['loss']:.3f} bits a character, on {', '.join(t['hosts'])}"
        for t in trials
    ]
    return "\n".join([*lines, f"Best order: {min(trials, key=lambda t: t['loss'])['order']}"])
