"""Finds the lease of the code that is running."""

import socket
import time

from celery import current_task

from celery_allot.publish import context
from celery_allot.publish.declared import declared_options, request_of
from celery_allot.publish.lease import Lease
from celery_allot.publish.site import site_of


def current_lease() -> Lease | None:
    """The lease of the task that is running, or None in an ordinary task."""
    attempt = context.running.attempt
    if attempt is not None:
        return attempt.lease
    if current_task and current_task.request.is_eager and hasattr(current_task.app, "allot"):
        return _eager_lease()
    return None


def _eager_lease() -> Lease | None:
    """Nothing is limited when a task runs eagerly, but code that reads its lease still works."""
    site, call = site_of(current_task.app), current_task.request
    if not declared_options(site, current_task.name):
        return None
    if not hasattr(call, "allot_lease"):
        _, request = request_of(site, current_task.name, {}, lambda: (call.args, call.kwargs))
        token = time.time_ns() // 1000
        call.allot_lease = Lease(call.id, token, socket.gethostname(), request.needs, request.sizes)
    lease: Lease = call.allot_lease
    return lease
