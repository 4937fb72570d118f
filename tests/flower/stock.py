"""An app with no resource limits."""

from celery import Celery

app = Celery("stock", broker="redis://127.0.0.1:1/0")
