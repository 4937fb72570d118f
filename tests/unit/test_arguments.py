"""Requests that depend on what is inside a call's arguments: paths, and resources=function."""

import subprocess
import sys
from collections import defaultdict, namedtuple
from datetime import date
from functools import partial
from types import SimpleNamespace
from uuid import UUID

import pytest
from celery import Celery, Task

from celery_allot import Allot, ConfigError, current_lease
from celery_allot.model.amounts import UNIT
from celery_allot.publish.declared import check_tasks, definition_of, request_of
from celery_allot.runtime.app import app_context

LABELS = {"llm": {"total": 100}, "hooks:*": {"total": 1}, "tokens": {"budget": "99/m"}}
HOOKS = {"hooks:{event.customer.id}": 1}
Customer = namedtuple("Customer", "id")


class Model:
    id = "before"

    def __json__(self):
        return {"id": "after"}


def ask(prompt, model="small", *, tries=1):
    return current_lease().resources


def hook(event): ...


def make(body, resources=None, **options):
    app = Celery(set_as_current=False)
    app.conf.allot_labels = LABELS
    Allot(app)
    options |= {"resources": resources} if resources else {}
    return app.task(name="job", shared=False, lazy=False, **options)(body)


def needs(task, /, *args, serializer="json", options=None, **kwargs):
    call = (task.name, options or {}, lambda: (args, kwargs), serializer)
    request = request_of(app_context(task.app), *call).request
    return {label: units / UNIT for label, units in request.needs.items()}


def faults(task):
    """Other modules share their tasks with every app."""
    return " ".join(x for x in map(str, check_tasks(app_context(task.app))) if x.startswith("job"))


@pytest.mark.parametrize(
    ("customer", "serializer", "key"),
    [
        ({"id": 7}, "json", "7"),
        ({"id": UUID(int=1)}, "json", str(UUID(int=1))),
        ({"id": "{x}"}, "msgpack", "{x}"),
        (Model(), "json", "after"),
        (Model(), "pickle", "before"),
        (Customer(7), "pickle", "7"),
    ],
)
def test_a_path_gives_the_key_that_the_worker_will_find(customer, serializer, key):
    task = make(hook, HOOKS)
    assert needs(task, {"customer": customer}, serializer=serializer) == {f"hooks:{key}": 1}


def test_an_estimate_of_nothing_can_still_be_settled():
    def body(prompt):
        current_lease().settle("tokens", 40)
        return list(current_lease().resources)

    task = make(body, lambda prompt: dict.fromkeys(("tokens", "llm"), len(prompt) // 3))

    assert task.apply(("hi",)).get() == ["tokens"]
    assert needs(task, "hi", options={"resources": {"tokens": 0}}) == {}


def test_a_path_mixes_keys_and_attributes_and_may_come_with_the_call():
    options = {"resources": {"hooks:{event.sent-on.year}": 1}}
    assert needs(make(hook), {"sent-on": date(2031, 1, 2)}, options=options) == {"hooks:2031": 1}


@pytest.mark.parametrize(
    ("event", "cause"),
    [
        ({"costumer": {}}, "needs event.customer, but event has no such key.*'costumer'"),
        ({"customer": None}, "needs event.customer.id, but event.customer is None"),
        ({"customer": Customer(7)}, "reaches the worker as a value of type list"),
        ({"customer": {"id": [1]}}, "'event.customer.id' is of type list"),
        ("text", "of type str, which has no 'customer'"),
        (defaultdict(dict, other=object()), "no such key"),
        (SimpleNamespace(customer=SimpleNamespace(id=print)), "cannot be a key"),
    ],
)
def test_a_path_that_leads_nowhere_says_where_it_ends(event, cause):
    with pytest.raises(ConfigError, match=f"^job.*{cause}"):
        needs(make(hook, HOOKS), event)


def test_a_path_must_start_at_a_parameter():
    assert not faults(make(hook, HOOKS))
    assert "Did you mean 'event'" in faults(make(hook, {"hooks:{evnt.id}": 1}))


def test_a_declared_unique_key_is_checked_before_any_call():
    assert not faults(make(hook, unique="x:{event.id}")) + faults(make(hook, unique=True))
    assert "Did you mean 'event'" in faults(make(hook, unique="x:{evnt.id}"))
    assert "unique is ['event']" in faults(make(hook, unique=["event"]))


def per_letter(rate, prompt):
    return {"llm": rate * len(prompt)}


@pytest.mark.parametrize(
    "function",
    [
        lambda prompt: {"llm": len(prompt)},
        lambda text: {"llm": len(text)},
        lambda model, prompt: {"llm": len(prompt) * (model == "small")},
        lambda prompt, **rest: {"llm": len(prompt) * rest["tries"]},
        lambda prompt, scale=1: {"llm": len(prompt) * scale},
        lambda *args, **kwargs: {"llm": len(args[0])},
        lambda self, prompt: {"llm": len(prompt) * (self.name == "job")},
        partial(per_letter, 1),
        staticmethod(lambda prompt: {"llm": len(prompt)}),
    ],
)
@pytest.mark.parametrize("how", ["decorator", "bound", "class"])
@pytest.mark.filterwarnings("error::FutureWarning")
def test_a_function_gets_the_arguments_that_it_names(function, how):
    def bound(self, prompt, model="small", *, tries=1): ...

    task = {
        "decorator": lambda: make(ask, function),
        "bound": lambda: make(bound, function, bind=True),
        "class": lambda: make(ask, base=type("Base", (Task,), {"resources": function})),
    }[how]()
    assert (faults(task), needs(task, "four")) == ("", {"llm": 4})


def test_a_functions_keys_are_text_and_a_call_can_override_them():
    task = make(ask, lambda prompt: {f"hooks:{prompt}": 1, "llm": 5})
    for key in ("{model}", "{", "*"):
        assert needs(task, prompt=key) == {f"hooks:{key}": 1, "llm": 5}
    options = {"resources": {"llm": 0, "hooks:{model}": 1}}
    assert needs(task, "a", options=options) == {"hooks:a": 1, "hooks:small": 1}


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda prompt: 1 / 0, "function raised ZeroDivisionError"),
        (lambda prompt: None, "function returned None"),
        (lambda prompt: "llm", "function returned 'llm'"),
        (lambda prompt: [3], r"function returned \[3\]"),
        (lambda prompt: {"llm": -1}, "llm is -1"),
        (lambda prompt: {3: 1}, "3 is not a label"),
        (lambda prompt: {"lmm": 1}, "Did you mean 'llm'"),
        (lambda prompt: {"slots": 1}, "asks for slots"),
    ],
)
def test_a_function_that_fails_or_returns_nonsense_is_a_clear_error(function, cause):
    with pytest.raises(ConfigError, match=f"^job.*{cause}"):
        make(ask, function).apply(["x"])


def test_a_function_that_no_call_could_use_is_found_before_any_is_sent():
    async def later(event): ...

    assert "takes (event), but its resources function takes (a, b)" in faults(
        make(hook, lambda a, b: {})
    )
    assert "is async" in faults(make(hook, later))
    assert not faults(make(hook, lambda event: {"memory": "1GB"}, memory_up_to="2GB"))
    with pytest.raises(ConfigError, match="Put it on the task"):
        make(hook).apply([1], resources=lambda event: {})


def test_a_map_holds_the_most_that_an_item_needs_and_spends_what_all_do():
    for resources, spent in (
        ({"llm": 3, "tokens": 3}, 6),
        (lambda prompt: dict.fromkeys(("llm", "tokens"), len(prompt)), 4),
    ):
        task = make(ask, resources)
        whole = task.app.tasks["celery.map"]
        assert needs(whole, **{"task": dict(task.s()), "it": ["a", "abc"]}) == {
            "llm": 3,
            "tokens": spent,
        }


def test_an_eager_task_has_the_lease_that_its_function_gives_even_an_empty_one():
    task = make(ask, lambda prompt: {"llm": len(prompt)})
    assert [task.apply([prompt]).get() for prompt in ("abc", "")] == [{"llm": 3}, {}]


DEFINITION = """
from tests.unit.test_arguments import app_context, ask, definition_of, make
RATE = 3
def tokens(text): return len(text) // RATE + (text in {"a", "b", "c", "d"})
digest = definition_of(app_context(make(ask, lambda prompt: {"llm": tokens(prompt)}).app), "job")
"""


def test_a_definition_changes_with_the_function_and_with_nothing_else():
    def digest(source):
        exec(source, names := {})
        return names["digest"]

    changes = [("= 3", "= 4"), ("//", "*"), ('"llm"', '"cpu"')]
    assert len({digest(DEFINITION), *(digest(DEFINITION.replace(*x)) for x in changes)}) == 4
    elsewhere = [sys.executable, "-c", f"\n\n{DEFINITION}\nprint(digest)"]
    assert subprocess.check_output(elsewhere, text=True).strip() == digest(DEFINITION)
    assert definition_of(app_context(make(ask).app), "job") != digest(DEFINITION)
