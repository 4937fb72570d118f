"""Job 5: many trials that share a slow set-up, which each process does once."""

import functools
import time

from app import corpus, ngrams
from app.celery import app
from celery_allot import current_lease

HOSTS = {f"node-{n}": {"cpu": 20} for n in range(1, 6)}
ORDER = 4


@functools.lru_cache(maxsize=1)
def set_up(folder):
    """Runs in the task's process, which outlives the task and so keeps the model."""
    with current_lease().phase("setup"):
        seen, held_out = ngrams.split(corpus.sample(folder, corpus.names(folder), 200_000))
        return ngrams.count(seen, ORDER), held_out


@app.task(resources={"cpu": 1})
def evaluate(folder, smoothing, sent):
    waited, set_ups = time.time() - sent, set_up.cache_info().misses
    model, held_out = set_up(folder)
    return {
        "smoothing": smoothing,
        "loss": ngrams.bits_per_character(ngrams.score(model, held_out, ORDER, smoothing)),
        "waited": waited,
        "set_up": set_up.cache_info().misses > set_ups,
    }


def submit(folder, trials=100):
    sent = time.time()
    return [evaluate.delay(folder, 10 ** (-4 * n / trials), sent) for n in range(trials)]


def report(trials):
    best = min(trials, key=lambda trial: trial["loss"])
    longest = max(trial["waited"] for trial in trials)
    return (
        f"{len(trials)} trials started within {longest:.1f} s of being sent; "
        f"{sum(trial['set_up'] for trial in trials)} did the set-up\n"
        f"Best smoothing: {best['smoothing']:.4f}, at {best['loss']:.3f} bits a character"
    )
