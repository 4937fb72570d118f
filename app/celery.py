"""The Celery app that `celery -A app` finds."""

import os

from celery import Celery

from celery_allot import Allot

broker = os.environ.get("CELERY_BROKER_URL") or "redis://127.0.0.1:6379/0"

app = Celery(
    "app",
    broker=broker,
    backend=os.environ.get("CELERY_RESULT_BACKEND") or broker,
    include=[f"app.jobs.{job}" for job in ("archive", "index", "tune", "repeats", "trials")],
)
app.conf.allot_labels = {
    "big_ram": {"per_host": 1},
    "analytics_db": {"total": 1},  # SQLite takes one writer at a time
}
allot = Allot(app)
