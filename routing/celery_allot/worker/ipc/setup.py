"""What a worker knows about itself at start-up, and what it offers the ledger."""

import hashlib
import logging
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

from celery_allot.ledger.schema.labels import LabelSpec
from celery_allot.ledger.schema.working import Offer
from celery_allot.ledger.transitions import SECOND
from celery_allot.model.amounts import UNIT
from celery_allot.model.errors import ConfigError
from celery_allot.model.host_types import HostType, find_type
from celery_allot.model.labels import ANY_SLOTS, ONE_PER_HOST, THREAD_SLOTS, family
from celery_allot.model.quotas import (
    HostQuotas,
    format_quota,
    host_quotas,
    usual_slots,
    within_grant,
)
from celery_allot.model.tags import Tags, host_tags, parse_tag_flags
from celery_allot.publish.declared import (
    check_tasks,
    declared_options,
    definition_of,
    registered_requests,
)
from celery_allot.publish.shaping import microseconds
from celery_allot.runtime.app import AppContext
from celery_allot.worker.host import detect, slurm, system
from celery_allot.worker.ipc.shared import TimeLimits

logger = logging.getLogger("celery_allot")


@dataclass(frozen=True)
class Setup:
    ctx: AppContext
    name: str
    host: str
    address: str
    quotas: HostQuotas
    tags: Tags
    smallest: dict[str, int]
    """The smallest fraction that a registered task asks of each label."""
    hard_limit: float | None
    soft_limit: float | None
    max_tasks: int | None
    max_kibibytes: int | None
    host_type: HostType | None
    ends: float | None
    """When its Slurm job will be ended."""
    cuda_started: bool
    """Then a fork of it cannot use a GPU."""
    keep_warm: dict[str, float]
    """By task, where it is given."""

    @classmethod
    def of(cls, ctx: AppContext, worker: Any, flags: Sequence[str], tags: Sequence[str]) -> Self:
        """Raises ConfigError for a fault in the settings, the flags or a task's options."""
        host = worker.hostname.rpartition("@")[2]
        named, types = worker.options.get("host_type"), ctx.settings.host_types
        kind = None if named is None else find_type(types, named, "--host-type")
        of_type = within_grant(kind, detect.granted()) if kind else None
        quotas = host_quotas(ctx.settings, host, flags, detect.detect(), of_type)
        if faults := check_tasks(ctx):
            raise ConfigError("\n".join(map(str, faults)))
        smallest: dict[str, int] = {}
        registered = registered_requests(ctx)
        requests = [each for request in registered.values() for each in request.options]
        has_threads = any(THREAD_SLOTS in request.needs for request in requests)
        if has_threads and system.is_green():
            logger.warning(
                "allot: this worker takes no task that has run_in='thread', since its pool has "
                "replaced Python's threads. Start one with another --pool for them."
            )
        if not has_threads or system.is_green():
            amounts = {k: v for k, v in quotas.amounts.items() if k != THREAD_SLOTS}
            quotas = HostQuotas(amounts, quotas.sizes)
        for request in requests:
            for label, units in request.needs.items():
                known = label if label in quotas.amounts else family(label)
                if quotas.amounts.get(known) and (label in request.sizes) != (
                    known in quotas.sizes
                ):
                    raise ConfigError(
                        f"Tasks and this host's quota disagree on whether {known} is a size. "
                        "Write both as sizes, such as '4GB', or both as counts."
                    )
                if units < smallest.get(known, UNIT) and label not in request.sizes:
                    smallest[known] = units
        given = host_tags(ctx.settings.tags, host, (), detect.tags(quotas.amounts["gpu"]))
        left = slurm.seconds_left()
        return cls(
            ctx,
            worker.hostname,
            host,
            ctx.settings.address or detect.address(ctx.address.hostname, ctx.address.port),
            quotas,
            {**given, **(kind.tags if kind else {}), **parse_tag_flags(tags)},
            smallest,
            worker.time_limit,
            worker.soft_time_limit,
            worker.max_tasks_per_child,
            worker.max_memory_per_child,
            kind,
            None if left is None else system.now() + left,
            bool(quotas.amounts.get("gpu")) and detect.cuda_started(),
            {name: x.keep_warm for name, x in registered.items() if x.keep_warm is not None},
        )

    @property
    def period(self) -> float:
        return self.ctx.settings.lease_seconds

    @cached_property
    def trusted(self) -> float:
        """How long after sending a renewal the leases are surely still held."""
        return self.ctx.settings.trusted_seconds

    @cached_property
    def call_timeout(self) -> float:
        return min(2.0, self.period / 4)

    def offer(
        self, worker_id: str, queues: Collection[str], changed: Mapping[str, TimeLimits]
    ) -> Offer:
        """`changed` has the time limits that remote control has set."""
        settings = self.ctx.settings
        labels = {
            name: LabelSpec.of(label, size=bool(label.size) or name in self.quotas.sizes)
            for name, label in sorted(settings.labels.items())
        }
        names = ["queue:" + queue for queue in queues]
        names += {"label:" + family(label) for label in settings.labels}
        for name in self.ctx.app.tasks:
            in_thread = (declared_options(self.ctx, name) or {}).get("run_in") == "thread"
            if in_thread and THREAD_SLOTS not in self.quotas.amounts:
                continue
            names += ["task:" + name, "definition:" + definition_of(self.ctx, name)]
        knows = sorted(names)
        hard = {name: task.time_limit for name, task in self.ctx.app.tasks.items()}
        hard |= {name: limits.hard for name, limits in changed.items()}
        time_limits = {x: limit for x in sorted(hard) if (limit := microseconds(hard[x]))}
        return Offer(
            id=worker_id,
            name=self.name,
            host=self.host,
            address=self.address,
            period=int(self.period * SECOND),
            history=settings.history,
            quotas={
                k: v if isinstance(v, int) else list(v) for k, v in self.quotas.amounts.items()
            },
            sizes=sorted(self.quotas.sizes),
            smallest=self.smallest,
            tags=dict(self.tags),
            labels=labels,
            knows=knows,
            time_limits=time_limits,
            time_limit=microseconds(self.hard_limit),
            profile=hashlib.blake2b(
                ascii([labels, knows, time_limits]).encode(), digest_size=10
            ).hexdigest(),
        )

    def lifetime(self) -> int | None:
        return None if self.ends is None else max(int((self.ends - system.now()) * SECOND), 0)

    def banner(self) -> str:
        quotas = " ".join(
            f"{label}={format_quota(quota, label in self.quotas.sizes)}"
            for label, quota in sorted(self.quotas.amounts.items())
            if quota and label not in (ONE_PER_HOST, *ANY_SLOTS)
        )
        at_once = str(usual_slots(self.quotas, self.smallest))
        if (threads := self.quotas.amounts.get(THREAD_SLOTS)) is not None:
            at_once += f", and {format_quota(threads, False)} thread_slots"
        tags = " ".join(f"{name}={value}" for name, value in sorted(self.tags.items()))
        return (
            f"\n[allot]\n  . host:   {self.host}\n  . quotas: {quotas}\n  . slots:  {at_once}\n"
            + (f"  . tags:   {tags}\n" if tags else "")
            + f"  . ledger: {self.ctx.address}\n"
        )
