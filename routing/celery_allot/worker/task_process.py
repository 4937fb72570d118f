"""The life of a task process: it takes one job at a time from the consumer."""

import ctypes
import os
import resource
import signal
import sys
from typing import Any

from celery.exceptions import SoftTimeLimitExceeded

from celery_allot.publish import context
from celery_allot.worker import jobs, system, upstream
from celery_allot.worker.attempt import Runner
from celery_allot.worker.board import OUTCOMES, Board, Seat, Stage
from celery_allot.worker.channel import Channel
from celery_allot.worker.endings import Clerk
from celery_allot.worker.requests import Requests
from celery_allot.worker.setup import Setup

# Clear of the indexes of Celery's own pool, which name log files.
_FIRST_INDEX = 1000


def serve(
    setup: Setup, board: Board, seat: Any, channel: Channel, first: jobs.Run | jobs.Settle
) -> None:
    consumer = os.getppid()
    number = (ctypes.addressof(seat) - ctypes.addressof(board.state.seats)) // ctypes.sizeof(Seat)
    upstream.after_fork(f"AllotWorker-{number + 1}", _FIRST_INDEX + number)
    for name in ("SIGTERM", "SIGQUIT", "SIGHUP", "SIGUSR2"):
        system.on_signal(getattr(signal, name), signal.SIG_DFL)
    requests = Requests(setup, board)
    runner, clerk = Runner(setup, board, seat, channel, requests), Clerk(setup, requests)
    runner.wrap_tasks()
    upstream.start_task_process(setup.site.app, setup.name)
    system.on_signal(signal.SIGUSR1, _raise_soft_limit)
    if os.getppid() != consumer:
        return

    served, pending = 0, [first]
    while job := pending.pop() if pending else _next_job(channel):
        if isinstance(job, jobs.Settle):
            channel.send((jobs.SETTLED, clerk.settle(job.endings)))
            continue
        outcome, report = runner.run(job)
        served += 1
        seat.outcome = OUTCOMES.index(outcome)
        seat.stage = Stage.DONE
        channel.send((jobs.ENDED, outcome, report, _is_worn_out(setup, served)))
    upstream.end_task_process()


def _next_job(channel: Channel) -> Any:
    """None tells this process to end."""
    try:
        while not (messages := channel.receive()):
            pass
    except EOFError:
        return None
    return messages[0] and jobs.restore(messages[0])


def _raise_soft_limit(*_: object) -> None:
    attempt = context.running.attempt
    # A signal that comes late must not land in the next task's bookkeeping.
    if attempt and attempt.in_body:
        raise SoftTimeLimitExceeded


def _is_worn_out(setup: Setup, served: int) -> bool:
    if setup.max_tasks and served >= setup.max_tasks:
        return True
    if not setup.max_kibibytes:
        return False
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return (peak // 1024 if sys.platform == "darwin" else peak) > setup.max_kibibytes
