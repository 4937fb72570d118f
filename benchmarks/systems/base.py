"""What a trial asks of a system."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from benchmarks.records import Job

CHUNK_SIZES = (300, 3000, 25_000)


@dataclass(frozen=True)
class Layout:
    """Hosts, the task processes of each (which is also its quota), and a cap over all hosts."""

    hosts: int
    processes: int
    cap: int

    @property
    def host_names(self) -> list[str]:
        return [f"h{number}" for number in range(self.hosts)]

    @property
    def all_processes(self) -> int:
        return self.hosts * self.processes

    @property
    def cap_binds(self) -> bool:
        return self.cap < self.all_processes


class System(ABC):
    chunk_sizes: tuple[int, ...] = (1,)
    """Those that `map` is tried with."""
    join_seconds: float | None = None
    """How long the latest `gather` took after its last send, if that is known."""

    def __init__(self, layout: Layout, folder: Path) -> None:
        self.layout = layout
        self.folder = folder

    @abstractmethod
    def start(self, stack: ExitStack) -> None:
        """Start servers and workers, wait until they have joined, and let `stack` stop them."""

    @abstractmethod
    def send(self, jobs: Sequence[Job]) -> None:
        """Submit jobs whose results nobody reads."""

    @abstractmethod
    def gather(self, jobs: Sequence[Job]) -> list[int]:
        """Submit jobs and return their results."""

    def gather_batch(self, jobs: Sequence[Job]) -> list[int]:
        """The same in one call, for a system whose `gather` makes a call for each job."""
        return self.gather(jobs)

    def map(self, count: int, chunk_size: int) -> list[int]:
        """Apply `echo` to so many numbers."""
        raise NotImplementedError

    @abstractmethod
    def settle(self) -> None:
        """Finish the last trial's housekeeping, so that it is not charged to the next system."""
