"""One host's quotas, from its flags, the settings and what it detected."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from celery_allot.model.amounts import UNIT, format_amount
from celery_allot.model.errors import ConfigError
from celery_allot.model.host_patterns import matching
from celery_allot.model.host_types import HostType
from celery_allot.model.labels import (
    ONE_PER_HOST,
    SLOTS,
    THREAD_SLOTS,
    Quota,
    check_name,
    family,
    find_label,
)
from celery_allot.model.quota_values import IDS, read_quota
from celery_allot.model.settings import Settings
from celery_allot.model.wording import show


@dataclass(frozen=True)
class HostQuotas:
    amounts: Mapping[str, Quota]
    sizes: frozenset[str]
    """The labels whose amounts are bytes."""


def parse_quota_flags(settings: Settings, flags: Sequence[str]) -> HostQuotas:
    """Only what the `--quota LABEL=AMOUNT` flags say. A count of `gpu` is still a count."""
    amounts: dict[str, Quota] = {}
    sizes = set()
    for flag in (each for written in flags for each in assignments(settings, written)):
        what = f"--quota {show(flag)}"
        if "=" not in flag:
            raise ConfigError(
                f"{what} has no amount. Write LABEL=AMOUNT, such as cpu=8 or gpu=ids:0,1."
            )
        written, value = split_assignment(flag)
        name = check_name(written.strip(), what)
        label = find_label(settings.labels, name, what)
        quota, size = read_quota(label, value, f"--quota {show(name)}")
        if amounts.setdefault(name, quota) != quota:
            raise ConfigError(f"--quota gives {show(name)} two different amounts. Keep one.")
        if size:
            sizes.add(name)
    return HostQuotas(amounts, frozenset(sizes))


def host_quotas(
    settings: Settings,
    host: str,
    flags: Sequence[str],
    detected: Mapping[str, Quota],
    of_type: HostQuotas | None = None,
) -> HostQuotas:
    """Every host-bound label's quota on this host. `slots` is there only if it was given."""
    flagged = parse_quota_flags(settings, flags)
    given: dict[str, Quota] = {}
    for pattern in reversed(matching(settings.hosts, host)):
        given |= settings.hosts[pattern]
    given |= of_type.amounts if of_type else {}
    given |= flagged.amounts

    amounts: dict[str, Quota] = {}
    for name, label in settings.labels.items():
        if label.inherits_quota and family(name) in given:
            amounts[name] = given[family(name)]
        elif label.per_host is not None:
            amounts[name] = label.per_host
        elif label.host_bound and name != SLOTS:
            amounts[name] = detected.get(name, 0)
    amounts |= given
    amounts["gpu"] = _gpu_ids(amounts["gpu"], detected.get("gpu", ()), host)

    sized = {family(name) for name in (*flagged.sizes, *(of_type.sizes if of_type else ()))}
    sizes = (name for name in amounts if settings.label(name).size or family(name) in sized)
    return HostQuotas(amounts, frozenset(sizes))


def within_grant(kind: HostType, granted: Mapping[str, Quota]) -> HostQuotas:
    """The type's quotas, but none above what Slurm or a cgroup grants."""
    amounts = dict(kind.quotas)
    for label in amounts.keys() & granted.keys():
        quota, most = amounts[label], granted[label]
        if not isinstance(most, int):
            amounts[label] = most[: units_of(quota) // UNIT]
        elif units_of(quota) > most:
            amounts[label] = most if isinstance(quota, int) else quota[: most // UNIT]
    return HostQuotas(amounts, kind.sizes)


def units_of(quota: Quota) -> int:
    return quota if isinstance(quota, int) else len(quota) * UNIT


def usual_slots(quotas: HostQuotas, smallest: Mapping[str, int]) -> int:
    """As the ledger's hosts/hosts.lua counts them, before any quota is set live."""
    if SLOTS in quotas.amounts:
        return units_of(quotas.amounts[SLOTS]) // UNIT
    counted = quotas.amounts.keys() - {ONE_PER_HOST, THREAD_SLOTS, *quotas.sizes}
    return max(1, sum(units_of(quotas.amounts[x]) // smallest.get(x, UNIT) for x in counted))


def format_quota(quota: Quota, size: bool) -> str:
    """The quota as `--quota` takes it."""
    return format_amount(quota, size) if isinstance(quota, int) else IDS + ",".join(quota)


def assignments(settings: Settings, text: str) -> list[str]:
    """Each LABEL=AMOUNT of a list. A key or an id may hold a comma too, but not before a label."""
    found, *rest = re.split(r",(?=[^,=]+=)", text)
    done = []
    for piece in rest:
        if "=" in found and family(piece.partition("=")[0].strip()) in settings.labels:
            done.append(found)
            found = piece
        else:
            found += f",{piece}"
    return [*done, found]


def split_assignment(flag: str) -> tuple[str, str]:
    name, _, value = flag.partition("=")
    if ":" not in name:
        return name, value
    # A key may hold "=", and so may an id.
    cut = flag.find("=" + IDS) if "=" + IDS in flag else flag.rfind("=")
    return flag[:cut], flag[cut + 1 :]


def _gpu_ids(quota: Quota, detected: Quota, host: str) -> tuple[str, ...]:
    if not isinstance(quota, int):
        return quota
    count = quota // UNIT
    if isinstance(detected, int) or not detected:
        return tuple(map(str, range(count)))
    if count > len(detected):
        raise ConfigError(
            f"{host} is given {count} gpu, but its worker sees {len(detected)} "
            f"({', '.join(detected)}). Lower the quota, or name the devices: --quota gpu=ids:0,1"
        )
    return detected[:count]
