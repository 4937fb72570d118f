"""The private parts of a Celery task that an `async def` or a batch needs."""

import contextlib
import inspect
import re
import weakref
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from types import CellType
from typing import Any

from celery import Task, _state
from celery.utils import threads

from celery_allot.model.errors import ConfigError

Function = Callable[..., Any]

_RUNS_COROUTINES = re.compile("async|await|coro|loop|anyio|trio|ensure_sync", re.IGNORECASE)
_adapted: "weakref.WeakSet[Any]" = weakref.WeakSet()
_lent: ContextVar[tuple[object, Any] | None] = ContextVar("allot_request", default=None)


def _run_name(task: Any) -> str:
    """Of what `autoretry_for` calls, or else the tracer."""
    return "_orig_run" if hasattr(task, "_orig_run") else "run"


def _under_pydantic(run: Function) -> CellType | None:
    code = getattr(run, "__code__", None)
    if not (code and code.co_qualname.startswith("pydantic_wrapper.")):
        return None
    cell: CellType = run.__closure__[code.co_freevars.index("task_fun")]  # type: ignore[index]
    return cell


def has_pydantic(task: Any) -> bool:
    return _under_pydantic(getattr(task, _run_name(task))) is not None


def _names(function: Function) -> str:
    code = getattr(function, "__code__", None)
    return " ".join(code.co_names + code.co_freevars) if code else ""


def _only_passes_on(wrapper: Function) -> bool:
    names = _names(wrapper)
    return bool(names) and not (_RUNS_COROUTINES.search(names) or re.search("run|sync", names))


def gives_a_coroutine(task: Any) -> bool:
    """Also through decorators that only pass it on."""
    run = getattr(task, _run_name(task))
    run = cell.cell_contents if (cell := _under_pydantic(run)) else run
    inner = inspect.unwrap(
        run, stop=lambda x: inspect.iscoroutinefunction(x) or not _only_passes_on(x)
    )
    return inspect.iscoroutinefunction(inner)


def is_async(task: Any) -> bool:
    """Unless its class has a `__call__` that sees to the coroutine itself."""
    if not isinstance(task, Task):
        return False
    if not gives_a_coroutine(task):
        return task in _adapted
    calls = (vars(x).get("__call__") for x in task.__class__.__mro__ if x is not Task)
    return not any(_RUNS_COROUTINES.search(_names(inspect.unwrap(x))) for x in calls if x)


def wrap_coroutine_function(task: Any, wrap: Callable[[Any, Function], Function]) -> None:
    """Once, and inside all that Celery puts around it."""
    if task in _adapted or not is_async(task):
        return
    _adapted.add(task)
    if cell := _under_pydantic(getattr(task, _run_name(task))):
        cell.cell_contents = wrap(task, cell.cell_contents)
    else:
        wrap_run(task, wrap)


def is_adapted(task: Any) -> bool:
    return task in _adapted


def has_autoretry(task: Any) -> bool:
    return _run_name(task) != "run"


def wrap_run(task: Any, wrap: Callable[[Any, Function], Function]) -> None:
    """Inside `autoretry_for`."""
    wrap_method(task, _run_name(task), wrap)


def wrap_method(task: Any, name: str, wrap: Callable[[Any, Function], Function]) -> None:
    setattr(task, name, wrap(task, getattr(task, name)))


def _owner() -> object:
    return lent[0] if (lent := _lent.get()) else threads.get_ident()


def is_lent(request: Any) -> bool:
    return (lent := _lent.get()) is not None and lent[1] is request


@contextlib.contextmanager
def lending(task: Any, request: Any) -> Iterator[None]:
    """Celery keeps its stacks by thread. In this block they go by the context, and its copies."""
    if threads.USE_FAST_LOCALS:
        raise ConfigError(f"{task.name} is an async def, which needs USE_FAST_LOCALS to be unset.")
    stacks = {_state._task_stack: task, task.request_stack: request}
    _lent.set((object(), request))
    for stack, value in stacks.items():
        stack.__ident_func__ = _owner
        stack.push(value)
    try:
        yield
    finally:
        for stack in stacks:
            stack.pop()


def is_gathered(task: Any) -> bool:
    """Whether `asyncio.gather` waits for an asyncio task, or did until another one failed."""
    callbacks = (callback for callback, _ in task._callbacks or ())
    return any(getattr(each, "__qualname__", "").startswith("gather.") for each in callbacks)
