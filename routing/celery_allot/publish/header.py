"""Works out a message's `allot` header from the call's options and from who is sending it.

options   the call's own resources, one_per_host, on_host and memory_up_to
pinned    on_host is an exact host, and the task fails if that host is gone
within    the reservation or the lease that it draws on; a reservation's `owner` is its maker
passes    on an ordinary task: the `within` that the rest of its canvas gets
parent    the lease that may be waiting for it: a task's, or that of a block of `acquire`
then      the later steps of its canvas that will be tied to its host
gang      id, rank, size and strategy
copy_for  the host whose worker received this copy of a broadcast
route     the named exchange and routing key that it took, and the queue there, for its retries
turn      its sender's stream of calls through the broker, and its number there
detour    the submission that its sender tried to make, and at how many retries
party     the calls that were merged into it, and wait for its outcome
first_sent  on a further attempt of a unique call: when that call was sent
run       in a chunk of a map: the definition of its task that sorted its items into lanes
sizing    on a call that runs again with more memory: the kind of call that it was
suspect   on a retry: it was in a shared process that died, so it runs alone
uid       while a task with errbacks runs: the submission on which their calls are noted
id        the task that all this is about, in case a sender copies its own headers
"""

from collections.abc import Mapping
from typing import Any

from celery_allot.model.errors import ConfigError
from celery_allot.model.functions import refuse_on_a_call
from celery_allot.model.request import OPTION_NAMES, SAME_HOST, with_labels
from celery_allot.model.wording import show
from celery_allot.publish import upstream
from celery_allot.runtime import blocks, current
from celery_allot.runtime.current import HEADER
from celery_allot.runtime.lease import Lender

GANG_OPTION = "allot_gang"
PINNED_OPTION = "allot_pinned"
SAMPLE_OPTION = "allot_sample"
"""A function that gets the call's message and queue. Nothing is sent."""
SEND_OPTIONS = frozenset({*OPTION_NAMES, GANG_OPTION, PINNED_OPTION, SAMPLE_OPTION})

Header = dict[str, Any]


def read(headers: Mapping[str, Any] | None, task_id: str) -> Header:
    """A copy of the header that a message already has, as on a retry."""
    header = headers.get(HEADER) if headers else None
    if not isinstance(header, Mapping) or header.get("id", task_id) != task_id:
        return {}
    return dict(header)


def alone(header: Header) -> Header:
    """For a call that is sent again, when all that it was sent with has ended."""
    return {
        name: header[name]
        for name in ("id", "options", "pinned", "route", "then")
        if name in header
    }


def places(header: Header) -> bool:
    """Whether the call is placed, even if its task has none of our options."""
    return bool(header.get("gang") or header.get("within") or header.get("then"))


def add_options(header: Header, given: Mapping[str, Any], name: str, group: str | None) -> None:
    options = dict(header.get("options") or {})
    for option in OPTION_NAMES:
        value = given.get(option)
        if value is None:
            continue
        if option == "resources":
            refuse_on_a_call(value, name)
        if option == "within":
            header["within"] = _reference(value, name)
        elif option == "resources" and isinstance(value, Mapping) and options.get(option):
            options[option] = with_labels(options[option], value)
        else:
            options[option] = value
    if options:
        header["options"] = options
    if given.get("on_host") is not None:
        header["pinned"] = bool(given.get(PINNED_OPTION))
    if place := given.get(GANG_OPTION):
        # Each sending of a signature has a group id of its own.
        header["gang"] = {**place, "id": f"{place['id']}/{group or ''}"}


def add_sender(header: Header, task_id: str) -> None:
    """Adds what a placed task inherits from the task or the block that sends it."""
    if "within" not in header and (within := _inherited_within(task_id)):
        header["within"] = within
    _add_parent(header, task_id)


def add_sender_of_ordinary(header: Header, task_id: str) -> None:
    """An ordinary task draws on nothing, but hands on what a later, labelled step needs."""
    if header.keys().isdisjoint(("within", "passes")) and (within := _inherited_within(task_id)):
        header["passes"] = within
    _add_parent(header, task_id)


def _inherited_within(task_id: str) -> Any:
    attempt, task = current.running.attempt, upstream.worker_task()
    own_successor = task is not None and task.request.id == task_id
    if not own_successor and (block := current.reservation.get()):
        return block
    if attempt is None:
        passed = task and read(task.request.headers, task.request.id).get("passes")
        return passed if passed and (own_successor or upstream.sent_by_celery()) else None
    # A reservation reaches all that its borrowers send. A lent lease reaches only the rest of
    # the canvas that it was lent to.
    inherited = attempt.header.get("within")
    continues = own_successor or not attempt.in_body
    return inherited if inherited and (continues or "token" not in inherited) else None


def _add_parent(header: Header, task_id: str) -> None:
    if "parent" not in header and (parent := _parent_of(task_id)):
        header["parent"] = parent


def _parent_of(task_id: str) -> str | None:
    attempt = current.running.attempt
    if attempt is not None:
        waits = attempt.in_body and attempt.task_id != task_id
        return attempt.uid if waits else attempt.header.get("parent")
    around = blocks.with_caps()
    return around[-1] if around else _inherited_parent()


def _inherited_parent() -> str | None:
    task = upstream.worker_task()
    return read(task.request.headers, task.request.id).get("parent") if task else None


def beside_parent() -> list[str]:
    """Who else may wait for a call whose parent is a block: those inside it, and the task's own."""
    if not (around := blocks.with_caps()) or current.running.attempt:
        return []
    inherited = _inherited_parent()
    return around[:-1] + ([inherited] if isinstance(inherited, str) else [])


def pin_to_sender(header: Header, name: str) -> str:
    """Resolves SAME_HOST, so that retries keep the host too."""
    attempt, task = current.running.attempt, upstream.worker_task()
    if attempt is None and (task is None or not task.request.hostname):
        raise ConfigError(
            f"{name} has on_host=SAME_HOST, but no task is sending it. Use it on a later step of "
            "a chain, or inside a task; from elsewhere, name the host."
        )
    host: str = attempt.lease.host if attempt else task.request.hostname.rpartition("@")[2]
    header["options"] = {**header.get("options", {}), "on_host": host}
    header["pinned"] = True
    return host


def wants_same_host(header: Header, declared: Mapping[str, Any] | None) -> bool:
    on_host = header.get("options", {}).get("on_host", (declared or {}).get("on_host"))
    return bool(on_host == SAME_HOST)


def _reference(value: object, name: str) -> dict[str, Any] | bool:
    if value is False:
        return False
    if isinstance(value, Lender):
        return value.__json__()
    if isinstance(value, Mapping) and isinstance(value.get("sub"), str):
        token = value.get("token")
        owner = {"owner": value["owner"]} if isinstance(value.get("owner"), str) else {}
        return {"sub": value["sub"]} | ({"token": token} if isinstance(token, int) else owner)
    raise ConfigError(
        f"{name}: within is {show(value)}. Pass the reservation from `with reserve(...) as r`, "
        "or current_lease()."
    )
