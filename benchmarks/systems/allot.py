"""Celery with the plug-in, at its default settings."""

from collections.abc import Sequence

from benchmarks.records import Job
from benchmarks.systems.celery_plain import CelerySystem


class Placed(CelerySystem):
    kind = "allot"

    def workers(self) -> dict[str, list[str]]:
        quotas = [f"--quota={label}={self.layout.processes}" for label in ("slots", "cpu")]
        return dict.fromkeys(self.layout.host_names, quotas)

    def send_one_per_host(self, jobs: Sequence[Job]) -> None:
        self.send(jobs, "alone")

    def map(self, count: int, chunk_size: int) -> list[int]:
        run = self.cluster.app.allot.map(self.tasks["echo"], range(count))
        values = list(run)
        run.forget()
        return values


class Batched(Placed):
    kind = "batched"

    def send(self, jobs: Sequence[Job], task: str = "quiet") -> None:
        super().send([(job,) for job in jobs], task)

    def gather(self, jobs: Sequence[Job]) -> list[int]:
        return super().gather([(job,) for job in jobs])


class Async(CelerySystem):
    kind = "async"

    def workers(self) -> dict[str, list[str]]:
        share = self.layout.cap // self.layout.hosts
        return {host: [f"--quota=thread_slots={share}"] for host in self.layout.host_names}


class Models(CelerySystem):
    """The GPUs are only ids."""

    kind = "models"

    def workers(self) -> dict[str, list[str]]:
        ids = ",".join(map(str, range(self.layout.processes)))
        return {host: [f"--quota=gpu=ids:{ids}"] for host in self.layout.host_names}


class Tenants(Placed):
    """Each task also holds one of 50 keys, in turn."""

    def send(self, jobs: Sequence[Job], task: str = "keyed") -> None:
        delay = self.tasks[task].delay
        for job in jobs:
            delay(*job, job.number % 50)


class Metered(Placed):
    """Each task also holds a GPU, which is only an id, and spends a rate."""

    def workers(self) -> dict[str, list[str]]:
        ids = ",".join(map(str, range(self.layout.processes)))
        return {host: [*args, f"--quota=gpu=ids:{ids}"] for host, args in super().workers().items()}

    def send(self, jobs: Sequence[Job], task: str = "metered") -> None:
        super().send(jobs, task)


class InThreads(CelerySystem):
    kind = "in-threads"


class Ordinary(CelerySystem):
    kind = "ordinary"
