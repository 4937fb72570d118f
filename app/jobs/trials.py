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
        seen, held_out = ngrams.split(corpus.sample(folder, corpus.names(folder), 500_000))
        return ngrams.count(seen, ORDER), held_out


@app.task(resources={"cpu": 1})
def evaluate(folder, smoothing):
    started, set_ups = time.time(), set_up.cache_info().misses
    model, held_out = set_up(folder)
    return {
        "smoothing": smoothing,
        "loss": ngrams.bits_per_character(ngrams.score(model, held_out, ORDER, smoothing)),
        "started": started,
        "set_up": set_up.cache_info().misses > set_ups,
    }


def submit(folder, trials=100):
    return [evaluate.delay(folder, 10 ** (-4 * number / trials)) for number in range(trials)]


def report(trials):
    best = min(trials, key=lambda trial: trial["loss"])
    starts = [trial["started"] for trial in trials]
    return (
        f"{len(trials)} trials started within {max(starts) - min(starts):.1f} s; "
        f"{sum(trial['set_up'] for trial in trials)} did the set-up\n"
        f"Best smoothing: {best['smoothing']:.4f}, at {best['loss']:.3f} bits a character\n"
        "See where the time went: celery -A app allot timeline"
    )
