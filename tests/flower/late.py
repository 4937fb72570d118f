"""An app that gets its resource limits only from a module of tasks."""

from celery import Celery

app = Celery("late", broker="redis://127.0.0.1:1/0", include=["tests.flower.late_tasks"])
