"""Amounts, labels, requests and the reasons a request waits. No Redis, no Celery."""
