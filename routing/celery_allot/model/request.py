"""What one call asks for, from its task's options and its own."""

import re
from collections.abc import Callable, Collection, Mapping, Set
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from celery_allot.model import affinity
from celery_allot.model.amounts import FEWEST_BARE_BYTES, LIMIT, UNIT, format_amount, parse_amount
from celery_allot.model.batching import Batching, Debounce, read_batching, read_debounce
from celery_allot.model.declarations import read_table
from celery_allot.model.errors import ConfigError
from celery_allot.model.functions import refuse_on_a_call
from celery_allot.model.host_patterns import check_pattern
from celery_allot.model.labels import (
    ANY_SLOTS,
    ONE_PER_HOST,
    THREAD_SLOTS,
    Label,
    find_label,
    storable,
)
from celery_allot.model.lengths import read_interval, read_length
from celery_allot.model.moving import NOT_MOVING, Moving, read_moving
from celery_allot.model.settings import Settings
from celery_allot.model.switches import switch_or_name
from celery_allot.model.tags import Where, read_where
from celery_allot.model.templates import Template, Verbatim, parse_template, verbatim
from celery_allot.model.wording import did_you_mean, show

OPTION_NAMES = (
    "resources",
    "one_per_host",
    "on_host",
    "where",
    "affinity",
    "memory_up_to",
    "within",
    "run_in",
    "unique",
    "grace",
    "preemptible",
    "keep_warm",
    "batch",
    "batch_wait",
    "debounce",
    "debounce_max",
    "keep_failed",
)
_OF_THE_CODE = (
    "grace",
    "keep_warm",
    "batch",
    "batch_wait",
    "debounce",
    "debounce_max",
    "keep_failed",
)
# A host is what follows the "@" of a worker's name, so none starts with one.
SAME_HOST = "@same_host"
MAX_LABELS = 64
MAX_OPTIONS = 8

_ONE_PER_HOST_PREFIX = ONE_PER_HOST.removesuffix("*")

_PATH = re.compile(r"\{\w+\.")
_FIELD = re.compile(r"\{[\w.]+\}")
_RUN_IN = ("process", "thread")

_Options = Mapping[str, object]


@dataclass(frozen=True)
class Request:
    needs: Mapping[str, int] = field(default_factory=dict)
    """Units of each label, with keys filled in. Never `slots`."""
    sizes: frozenset[str] = frozenset()
    on_host: str | None = None
    memory_up_to: int | None = None
    run_in: str | None = None
    where: Where = field(default_factory=dict)
    moving: Moving = NOT_MOVING
    keep_warm: float | None = None
    keep_failed: float | None = None
    batching: Batching | None = None
    debounce: Debounce | None = None
    affinity: str | None = None
    """A digest of its key."""
    alternatives: tuple["Request", ...] = ()
    """The rest of a list of requests. They differ from this one only in needs and sizes."""

    @property
    def options(self) -> tuple["Request", ...]:
        return (
            (replace(self, alternatives=()), *self.alternatives) if self.alternatives else (self,)
        )

    @property
    def placed(self) -> bool:
        named = self.on_host, self.run_in, self.moving.grace, self.keep_warm, self.batching
        chooses = self.keep_failed or self.where or self.affinity or self.alternatives
        return bool(self.needs or chooses) or any(each is not None for each in named)


class _Ask(NamedTuple):
    template: Template
    value: object


def build_request(
    settings: Settings,
    task_name: str,
    declared: _Options,
    call: _Options,
    arguments: Callable[[], Mapping[str, object]],
) -> Request:
    """A call's request. `arguments` is called once at most, and only to fill in a key."""
    refuse_on_a_call(call.get("resources"), task_name)
    bound: Mapping[str, object] | None = None

    def bind() -> Mapping[str, object]:
        nonlocal bound
        if bound is None:
            bound = arguments()
        return bound

    def fill(template: Template) -> str:
        return template.fill(bind(), task_name)

    options = []
    for given, own in _pairs(declared, call, task_name):
        asks = _asks({**given, **own}, task_name)
        estimated = [x for x in given if isinstance(x, Verbatim) and x not in own]
        needs, sizes = _add_up(settings, asks, fill, task_name, own, estimated)
        options.append(_request(task_name, declared, call, needs, sizes))
    request = _as_one(settings, options, task_name)
    if (written := read_option("affinity", declared, call)) is not None:
        template = affinity.parse_affinity(written, task_name)
        key = template.any_text(bind() if template.fields else {}, task_name)
        fractions = (x.needs.get("gpu", 0) % UNIT for x in request.options)
        request = replace(request, affinity=affinity.digest(key, fractions))
    return request


def check_declared(
    settings: Settings, task_name: str, declared: _Options, parameters: Collection[str] | None
) -> Request:
    """A task's request without a call: each template stands as its family."""

    def fill(template: Template) -> str:
        if parameters is not None:
            template.check(parameters, task_name)
        return template.label

    if callable(declared.get("resources")):
        # Only a call can tell what it returns. The least memory lets memory_up_to be checked.
        declared = with_returned(declared, {"memory": "1B"} if declared.get("memory_up_to") else {})
    options = []
    for given, _ in _pairs(declared, {}, task_name):
        needs, sizes = _add_up(settings, _asks(given, task_name), fill, task_name)
        options.append(_request(task_name, declared, {}, needs, sizes))
    request = _as_one(settings, options, task_name)
    if (written := declared.get("affinity")) is not None:
        request = replace(request, affinity=fill(affinity.parse_affinity(written, task_name)))
    if (
        request.memory_up_to
        and _ceiling(declared["memory_up_to"], task_name) < request.memory_up_to
    ):
        raise ConfigError(
            f"{task_name}: memory_up_to is {show(declared['memory_up_to'])}, below its memory of "
            f"{format_amount(request.needs['memory'], True)}. Raise it, or leave it out."
        )
    return request


def parse_bundle(
    settings: Settings, bundle: object, what: str, is_estimate: bool = False
) -> Request:
    """One bundle of a reservation, or what `acquire` asks."""

    def fill(template: Template) -> str:
        raise ConfigError(
            f"{what}: {show(template.written)} is a template, but a bundle has no arguments. "
            "Write the key itself."
        )

    table = read_table(bundle, what, "{'cpu': 2}")
    needs, sizes = _add_up(
        settings, _asks(table, what), fill, what, table, table if is_estimate else ()
    )
    if not needs:
        raise ConfigError(f"{what} asks for nothing. Give it an amount, such as {{'cpu': 2}}.")
    return _request(what, {}, {}, needs, sizes)


def with_returned(declared: _Options, resources: object) -> _Options:
    """A task's options with what its function returned. It is placed even if that is nothing."""
    return {"run_in": "process", **declared, "resources": resources}


def reads_inside(options: _Options) -> bool:
    """Whether the request may depend on more of an argument than its text."""
    resources = options.get("resources")
    written = f"{resources}{options.get('affinity')}"
    return callable(resources) or (is_templated(options) and bool(_PATH.search(written)))


def is_templated(declared: _Options) -> bool:
    """Whether the request depends on a call's arguments."""
    resources = declared.get("resources")
    if callable(resources):
        return True
    tables = resources if isinstance(resources, list | tuple) else [resources]
    names = [name for table in tables if isinstance(table, Mapping) for name in table]
    texts = (x for x in (*names, declared.get("affinity")) if isinstance(x, str))
    return any("{" in text.replace("{{", "") for text in texts)


def with_labels(resources: object, labels: Mapping[object, object]) -> object:
    """A call's own `resources`, with these labels laid over each of its requests."""
    if isinstance(resources, list | tuple):
        return [with_labels(each, labels) for each in resources]
    return {**resources, **labels} if isinstance(resources, Mapping) else resources


def describe_needs(needs: Mapping[str, int], sizes: Collection[str]) -> str:
    """Such as "2 cpu, 4GB memory"."""
    parts = [
        f"a host that runs no other {label.removeprefix(_ONE_PER_HOST_PREFIX)}"
        if label.startswith(_ONE_PER_HOST_PREFIX)
        else f"{format_amount(units, label in sizes)} {label}"
        for label, units in needs.items()
        if label != THREAD_SLOTS
    ]
    return ", ".join(parts) or "no labels"


def gang_in_a_thread(name: str) -> str:
    return (
        f"{name} has run_in='thread', so it cannot be in a gang: a member gets RANK and the like "
        "in its environment, and is killed when another fails. Give it run_in='process'."
    )


def list_in_a_gang(name: str) -> str:
    return (
        f"{name} has a list of requests, so it cannot be in a gang, whose members are laid out "
        "together. Give each member a list of one, such as .set(resources=[{'gpu': 1}])."
    )


def _tables(options: _Options, what: str) -> list[Mapping[object, object]]:
    resources = options.get("resources")
    if not isinstance(resources, list | tuple):
        table = {} if resources is None else resources
        return [read_table(table, f"{what}: resources", "{'cpu': 2}, or a list of tables")]
    if not 0 < len(resources) <= MAX_OPTIONS:
        raise ConfigError(
            f"{what}: resources lists {len(resources)} requests. Give it from 1 to {MAX_OPTIONS}, "
            "such as [{'gpu': 1}, {'cpu': 8}]."
        )
    return [
        read_table(each, f"{what}: request {number} of resources", "{'cpu': 2}")
        for number, each in enumerate(resources, 1)
    ]


def _pairs(
    declared: _Options, call: _Options, what: str
) -> list[tuple[Mapping[object, object], Mapping[object, object]]]:
    """For each request, the task's table and the call's. A call's list replaces the task's."""
    given = _tables(declared, what)
    if all(isinstance(each.get("resources"), list | tuple) for each in (declared, call)):
        given = [{}]
    return [(table, own) for table in given for own in _tables(call, what)]


def _as_one(settings: Settings, options: list[Request], what: str) -> Request:
    first, *rest = options
    for label in first.needs if first.batching else ():
        if settings.label(label).ordered:
            raise ConfigError(
                f"{what} has batch= and the ordered label {show(label)}, but each call of a batch "
                "fails or retries by itself, which keeps no order. Leave one of the two out."
            )
    rest = [each for at, each in enumerate(rest, 1) if each not in options[:at]]
    if not rest:
        return first
    if any(each.memory_up_to for each in options):
        raise _ceiling_on_a_list(what)
    for label in {label for each in options for label in each.needs}:
        if settings.label(label).ordered and not all(label in each.needs for each in options):
            raise ConfigError(
                f"{what} has the ordered label {show(label)} in only some of its requests, but "
                "a call keeps its place in an order whichever it gets. Put it in all, or in none."
            )
    return replace(first, alternatives=tuple(rest))


def _ceiling_on_a_list(what: str) -> ConfigError:
    return ConfigError(
        f"{what} has memory_up_to and a list of requests, but only one request's memory can be "
        "raised. Leave one of the two out."
    )


def _where(what: str, declared: _Options, call: _Options) -> Where:
    """The call's tags replace the task's one by one. False switches all off."""
    if read_option("where", declared, call) is None:
        return {}
    given: dict[object, object] = {}
    for options in (declared, call):
        if (table := options.get("where")) is not None:
            given |= read_table(table, f"{what}: where", "{'region': 'eu'}")
    return read_where(given, f"{what}: where")


def _asks(resources: Mapping[object, object], what: str) -> list[_Ask]:
    # Each of a task's labels may be dropped and replaced. The exact count is checked later.
    if len(resources) > 2 * MAX_LABELS:
        raise _too_many(len(resources), what)
    return [
        _Ask((verbatim if isinstance(name, Verbatim) else parse_template)(name, what), value)
        for name, value in resources.items()
    ]


def _add_up(
    settings: Settings,
    asks: list[_Ask],
    fill: Callable[[Template], str],
    what: str,
    final: Collection[object] = (),
    estimated: Collection[object] = (),
) -> tuple[dict[str, int], set[str]]:
    """Units of each label, and the sizes. A plain label in `final` replaces what templates gave."""
    needs: dict[str, int] = {}
    replaced: dict[str, int] = {}
    sizes = set()
    for template, value in asks:
        name = template.label
        if name in ANY_SLOTS:
            raise ConfigError(
                f"{what} asks for {name}, but each placed task takes exactly one by itself. "
                "Ask for cpu, or for a label of your own."
            )
        is_computed = template.written in final or template.written in estimated
        if template.fields:
            kind = _kind(settings, name)
            if not parse_amount(value, size=kind, what=f"{what}: {name}", fewest=0).units:
                find_label(settings.labels, name, what)
                continue
            name = fill(template)
        label = find_label(settings.labels, name, what)
        units, size = parse_amount(
            value,
            size=label.size,
            what=f"{what}: {label.name}",
            label=name,
            fewest=_fewest_bytes(label) if is_computed else FEWEST_BARE_BYTES,
        )
        if label.has_budget and name in estimated:
            # An estimate that rounds down to nothing must still be settled, and heed a pause.
            units = max(units, 1)
        if units > UNIT and units % UNIT and (name == "gpu" or isinstance(label.per_host, tuple)):
            raise ConfigError(
                f"{what} asks for {format_amount(units, False)} {label.name}, but a fraction must "
                "fit on one device. Ask for a whole number, or for less than 1."
            )
        if size:
            sizes.add(name)
        if not template.fields and template.written in final:
            replaced[name] = units
        needs[name] = needs.get(name, 0) + units
        if needs[name] >= LIMIT:
            raise ConfigError(
                f"{what}: its amounts of {show(name)} add up to too much. Ask for less."
            )
    return {name: units for name, units in (needs | replaced).items() if units}, sizes


def _fewest_bytes(label: Label) -> int:
    """Of an amount that code may have measured. A payload can be tiny, but no process is."""
    if label.name == "memory":
        return FEWEST_BARE_BYTES
    return 0 if label.has_budget else 1024


def _kind(settings: Settings, name: str) -> bool | None:
    label = settings.labels.get(name)
    return label.size if label else None


def _request(
    what: str, declared: _Options, call: _Options, needs: dict[str, int], sizes: Set[str]
) -> Request:
    one_per_host = read_option("one_per_host", declared, call)
    if one_per_host is not None:
        shared = what if one_per_host is True else one_per_host
        if not isinstance(shared, str) or not shared:
            raise ConfigError(
                f"{what}: one_per_host is {show(shared)}. Write True, False, or a name that "
                "several tasks share. For more than one on a host, use a label with per_host."
            )
        if _FIELD.search(shared):
            raise ConfigError(
                f"{what}: one_per_host is {show(shared)}, but it is no template. For one of each "
                "key on a host, give a family such as 'model:*' a per_host of 1."
            )
        needs[storable(_ONE_PER_HOST_PREFIX + shared, what)] = UNIT
    if len(needs) > MAX_LABELS:
        raise _too_many(len(needs), what)

    on_host = read_option("on_host", declared, call)
    if on_host is not None and on_host != SAME_HOST:
        check_pattern(on_host, f"{what}: on_host")
    assert on_host is None or isinstance(on_host, str)

    up_to = _memory_up_to(what, declared, call, needs.get("memory"))
    run_in = _run_in(what, declared, call)
    if run_in == "thread":
        _refuse_in_a_thread(what, "gpu" in needs, up_to)
        needs[THREAD_SLOTS] = UNIT
    for option in _OF_THE_CODE:
        if call.get(option) is not None:
            raise ConfigError(
                f"{what} was sent with {option}, but that depends on the task's code and not on "
                f"the call. Put it on the task: @app.task({option}=...)."
            )
    moving = read_moving(declared.get("grace"), read_option("preemptible", declared, call), what)
    kept, failed = declared.get("keep_warm"), declared.get("keep_failed")
    return Request(
        *(needs, frozenset(sizes & needs.keys()), on_host, up_to, run_in),
        *(_where(what, declared, call), moving),
        keep_warm=None if kept is None else read_length(kept, f"{what}: keep_warm"),
        keep_failed=None if failed is None else read_interval(failed, f"{what}: keep_failed"),
        batching=read_batching(declared, what),
        debounce=read_debounce(declared, what),
    )


def _run_in(what: str, declared: _Options, call: _Options) -> str | None:
    run_in = declared.get("run_in")
    if call.get("run_in") is not None:
        raise ConfigError(
            f"{what} was sent with run_in, but whether code is safe in a thread does not depend "
            "on the call. Put it on the task: @app.task(run_in=...)."
        )
    if run_in is None and read_option("unique", declared, call) is not None:
        return "process"  # Only the ledger knows what waits.
    if run_in is None or run_in in _RUN_IN:
        return None if run_in is None else str(run_in)
    raise ConfigError(
        f"{what}: run_in is {show(run_in)}.{did_you_mean(run_in, _RUN_IN)} "
        "Write 'thread' or 'process'."
    )


def _refuse_in_a_thread(what: str, has_gpu: bool, memory_up_to: int | None) -> None:
    start, end = f"{what} has run_in='thread' and", "Give it run_in='process'."
    if has_gpu:
        raise ConfigError(f"{start} a gpu, but only a whole process can be kept to a GPU. {end}")
    if memory_up_to:
        raise ConfigError(f"{start} memory_up_to, but a thread's memory cannot be measured. {end}")


def read_option(name: str, declared: _Options, call: _Options) -> object:
    """The call's value, or else the task's. False switches an option off."""
    value = call.get(name)
    if value is None:
        value = declared.get(name)
    if name in ("one_per_host", "unique", "preemptible"):
        value = switch_or_name(value)
    return None if value is False else value


def _memory_up_to(what: str, declared: _Options, call: _Options, memory: int | None) -> int | None:
    value = read_option("memory_up_to", declared, call)
    if value is None or not (ceiling := _ceiling(value, what)):
        return None
    if memory:
        return max(ceiling, memory)
    if any(len(_tables(options, what)) > 1 for options in (declared, call)):
        raise _ceiling_on_a_list(what)
    if call.get("memory_up_to") is None and "memory" in _tables(call, what)[0]:
        return None  # the call dropped memory, and the task's ceiling goes with it
    raise ConfigError(
        f"{what} has memory_up_to, but no memory to start from. Add resources={{'memory': '1GB'}}."
    )


def _ceiling(value: object, what: str) -> int:
    return parse_amount(value, size=True, what=f"{what}: memory_up_to", label="memory").units


def _too_many(count: int, what: str) -> ConfigError:
    return ConfigError(
        f"{what} asks for {count} labels, but the limit is {MAX_LABELS}. Ask for fewer."
    )
