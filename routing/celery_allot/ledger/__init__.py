"""The semaphore service: Lua transitions on Redis, and read-only views. No Celery."""
