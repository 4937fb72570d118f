"""Acts on what task processes tell the consumer."""

from celery_allot.ledger.schema.working import Amendment, Described
from celery_allot.worker.ipc import jobs
from celery_allot.worker.supervisor.attempts import Attempts
from celery_allot.worker.supervisor.link import Link
from celery_allot.worker.supervisor.pool import Pool
from celery_allot.worker.supervisor.process import Process
from celery_allot.worker.supervisor.threads import Thread

_GAVE_UP = ("failure", "moved")


class Listener:
    def __init__(self, attempts: Attempts, pool: Pool, link: Link) -> None:
        self._attempts, self._pool, self._link = attempts, pool, link
        self._threads, self._settling = attempts.threads, attempts.settling

    def listen(self, process: Process) -> None:
        try:
            messages = process.channel.receive() if process.listening else []
        except EOFError:
            self._pool.deafen(process)
            return
        for message in messages:
            if isinstance(message, jobs.Ended):
                if process.record and process.record.token in self._attempts.running:
                    self._ended(process, message)
            elif isinstance(message, jobs.FromThread):
                self._hear(message.token, message.message)
            elif isinstance(message, jobs.Pulse | jobs.Interrupted):
                self._threads.hear(process, message)
            elif isinstance(message, jobs.Ready):
                self._pool.welcome(process)
                if process.is_shared:
                    self._threads.welcome(process)
            elif isinstance(message, jobs.Settled):
                self._settling.note(process, message)
            elif process.record:
                self._hear(process.record.token, message)

    def _hear(self, token: int, message: jobs.News) -> None:
        executor = self._attempts.running.get(token)
        if not (executor and executor.record):
            return
        if isinstance(message, Amendment | Described):
            self._link.note_progress(message)
        elif isinstance(message, jobs.Waiting):
            assert isinstance(executor, Thread)
            executor.note_wait(message.begins)
        elif isinstance(executor, Thread):
            self._threads.note_end(executor, message)

    def _ended(self, process: Process, ended: jobs.Ended) -> None:
        gave_up = process.warned or ended.report.failed_items or ended.outcome in _GAVE_UP
        if gave_up:
            self._pool.descendants.look(surely=True)
        if (
            process.verdict
            or ended.outcome in ("oom", "died")
            or (gave_up and process.subprocesses(of_its_task=True))
        ):
            # It did not finish its work, so its subprocesses have to go first.
            process.verdict, process.kill_at = ended, 0
            self._attempts.dying.add(process)
            self._attempts.watch_at = 0
            return
        self._attempts.release(process, ended)
        if ended.retire:
            self._pool.retire(process)
            self._attempts.dying.add(process)
