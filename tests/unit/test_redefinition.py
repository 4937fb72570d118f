"""However many calls a process has checked, it checks the next one's lease."""

import pytest
from celery import Celery

from celery_allot import Allot
from celery_allot.ledger import shapes
from celery_allot.ledger.schema.requests import Shape
from celery_allot.ledger.schema.tasks import Report, Task
from celery_allot.model.amounts import UNIT
from celery_allot.runtime.app import app_context
from celery_allot.worker.child.redefinition import change_on_grant


def echo(n):
    return n


@pytest.fixture
def may_run():
    app = Celery(broker="redis://127.0.0.1:1/0", set_as_current=False)
    app.conf.allot_labels = {"db": {"total": 9}, "tenant:*": {"total": 9}}
    Allot(app)
    app.task(name="fixed", resources={"db": 1}, shared=False)(echo)
    app.task(name="keyed", resources={"tenant:{n}": 1}, shared=False)(echo)
    app.task(name="computed", resources=lambda n: {"db": n}, shared=False)(echo)

    def may_run(name, granted, n=1, **options):
        needs = {label: amount * UNIT for label, amount in granted.items()}
        shape = Shape(kind="task", bundles=[shapes.bundle(needs, queue="celery")]).packed()
        record = Task(uid="u", id="i", state="running", name=name, shape=shape, needs=needs)
        own, ctx = {"options": options} if options else {}, app_context(app)
        return not change_on_grant(ctx, record, name, own, lambda: ((n,), {}), Report())

    return may_run


@pytest.mark.parametrize(
    ("name", "granted", "other"),
    [
        ("fixed", {"db": 1}, {"granted": {"db": 2}}),
        ("fixed", {"db": 1}, {"resources": {"db": 2}}),
        ("keyed", {"tenant:1": 1}, {"n": 2}),
        ("computed", {"db": 1}, {"n": 2}),
    ],
)
def test_a_call_that_differs_from_those_before_it_is_redefined(may_run, name, granted, other):
    assert all(may_run(name, granted) for _ in range(3))
    assert not may_run(name, **{"granted": granted} | other)


def test_the_options_of_earlier_calls_do_not_cover_one_without(may_run):
    assert all(may_run("fixed", {"db": 2}, resources={"db": 2}) for _ in range(3))
    assert not may_run("fixed", {"db": 2})
