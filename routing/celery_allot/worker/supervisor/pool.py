"""The processes that run placed tasks. They are forked when first needed, and kept for reuse."""

import contextlib
import os
import select
import signal
from collections.abc import Callable, Collection, Mapping
from typing import Any

from celery_allot.ledger.schema.tasks import Task
from celery_allot.worker import wording
from celery_allot.worker.child import afresh, gpu
from celery_allot.worker.child.task_process import serve
from celery_allot.worker.host import marks, memory, system, task_cgroups
from celery_allot.worker.host.descendants import Descendants
from celery_allot.worker.host.gpu_memory import GpuMemory
from celery_allot.worker.host.tripwires import Tripwires
from celery_allot.worker.ipc import channel, jobs
from celery_allot.worker.ipc.setup import Setup
from celery_allot.worker.ipc.shared import SharedState
from celery_allot.worker.supervisor.backoff import Backoff
from celery_allot.worker.supervisor.executor import assign, clear
from celery_allot.worker.supervisor.leftovers import Leftovers, set_up_of
from celery_allot.worker.supervisor.process import IDLE_SECONDS, Gpus, Process
from celery_allot.worker.supervisor.room import Room, booked

_EXIT_SECONDS = 5
_ROOM_SECONDS = 30
_IMPORT_SECONDS = 120
_KEPT_FOR_KEYS = 4
_DESCRIPTORS = 65536
_WHERE = "while it started, as in a worker_process_init handler"


class Pool:
    def __init__(
        self, setup: Setup, shared: SharedState, poller: Any, in_child: Callable[[], None]
    ) -> None:
        self.by_fd: dict[int, Process] = {}
        self.by_pid: dict[int, Process] = {}
        self._setup = setup
        self._shared = shared
        self._poller = poller
        self._in_child = in_child
        self._idle: list[Process] = []
        self._starting: list[Process] = []
        self.backoff = Backoff(setup.ctx.app.conf.worker_proc_alive_timeout)
        self.waiting: list[Process] = []
        """For room, in the order of their grants."""
        self._entries: dict[int, Any] = {}
        self.descendants = Descendants(self._entries)
        self._tripwires = Tripwires()
        self.gpu_memory = GpuMemory(bool(setup.quotas.amounts.get("gpu")))
        self.leftovers = Leftovers(self.gpu_memory)
        self.room = Room(setup, self.leftovers, self.by_pid.values(), self.retire)
        self._restore_descriptors = system.allow_descriptors(_DESCRIPTORS)

    def start(self, job: jobs.Run | jobs.Settle, record: Task | None = None) -> Process | None:
        """Returns None if no process can be had. A task that needs room waits for `admit`."""
        gpus = Gpus.of(record)
        needs_room = bool(record and (gpus.ids or "memory" in record.needs))
        while process := self._reuse(gpus, record):
            assign(process.entry, record)
            if needs_room or self.send(process, job):
                break
            clear(process.entry)
        else:
            if self.backoff.fault or not (process := self._fork(gpus, is_held=needs_room)):
                self.backoff.refusing = True
                return None
            assign(process.entry, record)
            process.job = job
        self.note_start(process, record)
        if needs_room:
            process.job, process.is_waiting = job, True
            self.waiting.append(process)
        return process

    def note_start(self, process: Process, record: Task | None) -> None:
        if record:
            process.is_cold = bool(record.affinity) and record.affinity not in process.set_ups
            kept = self._setup.keep_warm.get(record.name, IDLE_SECONDS)
            left = process.since + process.keep_warm - system.now() if process.name else 0
            # It may still have the set-up of an earlier task.
            process.keep_warm = kept if process.name == record.name else max(kept, left)
            self.leftovers.begin(process, record)
            process.name, process.affinity = record.name, record.affinity or process.affinity
        process.record, process.since = record, system.now()
        process.warned, process.excused = False, 0
        process.peak = process.used = process.helpers_use = 0

    def may_go_on(self, process: Process) -> bool:
        """Whether a call just like its last would get it, and need not wait for room."""
        if process.kill_at is not None or process.has_booked or self.backoff.refusing:
            return False
        return not process.gpus.ids or self.room.has_its_gpus_alone(process)

    def admit(self) -> list[Process]:
        """Starts the tasks that have room now. Returns those that are to go back in line."""
        back, short = [], set[str]()
        for process in self.waiting[:]:
            assert process.record and process.job
            if process.kill_at is not None:
                self.waiting.remove(process)
                continue
            name = process.record.name
            # A trial is worth one more call's time, since every call after it can then be quick.
            seconds = min(1 + 2 * self.leftovers.seconds_of(name), _ROOM_SECONDS)
            is_late = system.now() > process.since + (
                seconds if process.on_trial else _ROOM_SECONDS
            )
            is_behind = short and not short.isdisjoint(booked(process.record))
            if is_behind or not self.room.make_for(process):
                if not is_late:
                    short.update(booked(process.record))
                    continue
                if process.on_trial:
                    self.leftovers.bar_trials(name)
                    self.waiting.remove(process)
                    back.append(process)
                    continue
            self.waiting.remove(process)
            process.is_waiting, process.kept = False, None
            process.trial_ends = system.now() + seconds
            if process.is_held:
                process.is_held, process.forked = False, system.now()
                self.send(process, None)
            elif self.send(process, process.job):
                process.job = None
        return back

    def send(self, process: Process, job: jobs.Run | jobs.Settle | None) -> bool:
        try:
            process.channel.send(job, self._setup.call_timeout)
        except OSError:
            self.retire(process, at_once=True)
            return False
        return True

    def follow(self) -> None:
        """Looks for new subprocesses, so that they end even if all this worker's processes do."""
        self.descendants.look()
        self._tripwires.keep(self.descendants.groups())

    def start_shared(self) -> Process | None:
        return None if self.backoff.fault else self._fork(Gpus(), is_shared=True)

    def welcome(self, process: Process) -> None:
        """A new process has started."""
        if process.kill_at is not None:
            return
        older = self._starting[: self._starting.index(process)]
        self._starting.remove(process)
        self.backoff.succeeded(system.now() - process.forked)
        self._give_up(older)
        process.memory_at_start = memory.resident(process.pid)
        if process.job:
            if self.send(process, process.job):
                process.job = None
        elif not (process.record or process.is_shared):
            self.rest(process)

    def find_late(self) -> list[Process]:
        """Those that have now taken too long to start. They go on trying, with no job."""
        patience = self.backoff.patience
        late = [
            process
            for process in self._starting
            if not (process.late or process.is_held) and process.kill_at is None
            if system.now()
            > process.forked + patience + _IMPORT_SECONDS * self._imports(process.gpus)
        ]
        for process in late:
            process.late = True
            self.backoff.failed(f"one hung for over {patience:.0f} s {_WHERE}", process.gpus)
        return late

    def try_again(self) -> None:
        """After a failed start, forks a process with no job, to see whether that works again."""
        if self.backoff.take_retry():
            # The oldest is kept, in case starting is only slow.
            self._give_up([each for each in self._starting if each.late][1:])
            self._fork(self.backoff.gpus)
            self.backoff.refusing &= not self._idle

    def rest(self, process: Process) -> None:
        """Takes back a process whose lease the ledger has released."""
        has_run = bool(process.entry.started)
        clear(process.entry)
        process.record, process.job, process.since = None, None, system.now()
        process.kept, process.on_trial, process.is_waiting = None, 0, False
        if process.kill_at is None and process not in self._starting:
            self._idle.append(process)
            self.backoff.refusing &= not has_run

    def retire(self, process: Process, at_once: bool = False) -> None:
        """Lets a process run its shutdown handlers, and kills its group if that takes long."""
        if process in self._idle:
            self._idle.remove(process)
        at_once = at_once or process in self._starting
        process.kill_at = system.now() + (0 if at_once else _EXIT_SECONDS)
        with contextlib.suppress(OSError):
            process.channel.send(None, 0.01)

    def retire_idle(self, everyone: bool = False) -> None:
        for process in self._idle + [x for x in self._starting if everyone]:
            # Its helpers may have grown.
            process.kept = None
            self.leftovers.of(process)
            if everyone or system.now() > process.since + process.keep_warm:
                self.retire(process)

    def note_exits(self, codes: Mapping[int, int]) -> list[Process]:
        ended = []
        for pid, code in codes.items():
            if process := self.by_pid.get(pid):
                if process in self._starting and process.kill_at is None:
                    how = wording.exit_of(code)
                    self.backoff.failed(f"one ended ({how}) {_WHERE}", process.gpus)
                process.exit_code, process.kill_at = code, 0
                if process in self._idle:
                    self._idle.remove(process)
                ended.append(process)
        return ended

    def kill(self, processes: Collection[Process]) -> list[Process]:
        """With all that they started. Returns those of which nothing is left."""
        left = {each.pid: each for each in processes if not each.entry.gone}
        for pid in self.descendants.kill(left, spare_trackers=True) if left else ():
            if left[pid].exit_code is not None:
                del self._entries[pid]
                for entry in self._shared.entries():
                    entry.gone = entry.pid == pid
        return [each for each in processes if each.entry.gone]

    def deafen(self, process: Process) -> None:
        if process.listening:
            process.listening = False
            self._poller.unregister(process.channel.fd)
            del self.by_fd[process.channel.fd]
            if process in self._idle:
                self.retire(process, at_once=True)

    def remove(self, process: Process) -> None:
        """Forgets a process whose group is gone, and whose lease, if any, is released."""
        self.deafen(process)
        process.channel.close()
        self._shared.give_back(process.entry)
        if process in self._starting:
            self._starting.remove(process)
        del self.by_pid[process.pid]
        self.follow()

    def _reuse(self, gpus: Gpus, record: Task | None) -> Process | None:
        key, tried, last = record and record.affinity, None, self._idle[-1] if self._idle else None
        if last and record and (last.gpus, last.affinity, last.name) == (gpus, key, record.name):
            if self._suits(last, record):
                return self._idle.pop()
            tried = last
        for process in self._best_first(gpus, record, but=tried):
            if not record or self._suits(process, record):
                self._idle.remove(process)
                return process
        return None

    def _best_first(self, gpus: Gpus, record: Task | None, but: Process | None) -> list[Process]:
        key = record and record.affinity
        idle = [process for process in self._idle if process.gpus == gpus and process is not but]
        own = [process for process in reversed(idle) if process.affinity in (key, None)]
        own.sort(key=lambda x: x.affinity != key or not (key or (record and x.name == record.name)))
        others = [process for process in idle if process.affinity not in (key, None)]
        # A few of other keys are spared, but not on GPUs, whose memory they share.
        if key and not gpus.ids and len(others) < _KEPT_FOR_KEYS and not self.backoff.fault:
            others = []
        return own + others

    def _suits(self, process: Process, record: Task) -> bool:
        suits = self.leftovers.suit(process, record)
        if suits is None:
            suits = self.room.fits_a_trial(process, record.needs["memory"]) or not any(
                each.on_trial for each in self.by_pid.values()
            )
            process.on_trial = self.leftovers.by_tasks(process) if suits else 0
        elif not suits and set_up_of(record) in process.set_ups:
            # It would be passed over each time.
            self.retire(process)
        return suits

    def _imports(self, gpus: Gpus) -> bool:
        return self._setup.cuda_started and bool(gpus.ids)

    def _give_up(self, processes: list[Process]) -> None:
        for process in processes:
            if process.late:
                self.retire(process)

    def _fork(self, gpus: Gpus, is_shared: bool = False, is_held: bool = False) -> Process | None:
        def run() -> None:
            # The guard's handler would shut the whole worker down.
            system.on_signal(signal.SIGTERM, signal.SIG_DFL)
            ours.close()
            self._tripwires.leave_behind()
            self._in_child()
            self._restore_descriptors()
            marks.put()
            task_cgroups.join()
            if self._setup.quotas.amounts.get("gpu") or gpus.ids:
                gpu.prepare(*gpus, self.gpu_memory.smallest)
            if is_held:
                with contextlib.suppress(EOFError):
                    theirs.receive()
            if self._imports(gpus):
                afresh.start(self._setup, self._shared, entry, theirs)
            serve(self._setup, self._shared, entry, theirs, is_shared)

        try:
            entry = self._shared.take_entry()
            clear(entry)
            with contextlib.ExitStack() as on_failure:
                on_failure.callback(self._shared.give_back, entry)
                ours, theirs = channel.pair()
                on_failure.callback(ours.close)
                # No lease is renewed meanwhile.
                seconds = min(self.backoff.patience, self._setup.period / 4)
                spawning = system.spawn_leader(run, seconds)
                with contextlib.closing(theirs), spawning as pid:
                    entry.pid = pid
                on_failure.pop_all()
        except (OSError, IndexError) as error:
            self.backoff.failed(f"forking failed ({error})", gpus)
            return None
        process = Process(
            pid=pid,
            entry=entry,
            channel=ours,
            descendants=self.descendants,
            gpus=gpus,
            is_held=is_held,
            memory_at_fork=memory.resident(os.getpid()),
            is_shared=is_shared,
        )
        self.by_pid[pid] = self.by_fd[ours.fd] = process
        self._entries[pid] = entry
        self._tripwires.keep(self.descendants.groups())
        self._starting.append(process)
        self._poller.register(ours.fd, select.POLLIN)
        return process
