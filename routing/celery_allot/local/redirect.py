"""Points an app in this process at a local cluster, and back again."""

import contextlib
import os
import sys
import threading
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from celery import current_app
from celery.app.utils import find_app

from . import addresses

_active: list["Redirect"] = []
_own_variables: dict[str, str | None] = {}
_own_settings: dict[Any, dict[str, Any]] = {}
_own_current_app: list[Any] = []
_UNSET = object()


class Redirect:
    """Several can be open at once and close in any order. The newest one of an app wins."""

    def __init__(self, app: Any, variables: Mapping[str, str], folder: Path) -> None:
        self.variables = variables
        self.app: Any = None
        self._folder = str(folder)
        sys.path.insert(0, self._folder)
        _active.append(self)
        try:
            _set_variables(variables)
            self.app = find_app(app) if isinstance(app, str) else app
            if len(_active) == 1:
                _own_current_app[:] = [current_app._get_current_object()]
            _apply(self.app)
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        _active.remove(self)
        with contextlib.suppress(ValueError):
            sys.path.remove(self._folder)
        app, self.app = self.app, None
        _apply(app)


def _set_variables(variables: Mapping[str, str | None]) -> None:
    for name, value in variables.items():
        _own_variables.setdefault(name, os.environ.get(name))
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value


def _apply(app: Any) -> None:
    _set_variables(dict(_own_variables))
    _own_variables.clear()
    for redirect in _active:
        _set_variables(redirect.variables)
    if len({redirect.app for redirect in _active}) > 1:
        # A variable outranks every app's settings, so it would send them all to one cluster.
        _set_variables(dict.fromkeys(addresses.SETTINGS))
    if app is not None:
        _apply_settings(app)
        forget_connections(app)
    # `reserve` and `@shared_task` use the current app, which is else the last one imported.
    if _active:
        _active[-1].app.set_current()
    elif _own_current_app:
        _own_current_app.pop().set_current()


def _apply_settings(app: Any) -> None:
    for name, value in _own_settings.pop(app, {}).items():
        if value is _UNSET:
            app.conf.changes.pop(name, None)
        else:
            app.conf.changes[name] = value
    if mine := [redirect for redirect in _active if redirect.app is app]:
        settings = addresses.settings_for(app, mine[-1].variables)
        _own_settings[app] = {name: app.conf.changes.get(name, _UNSET) for name in settings}
        app.conf.changes.update(settings)


def forget_connections(app: Any) -> None:
    """Celery has no public way to drop the pools and the backend that it caches."""
    backend = app._backend
    if consumer := getattr(backend, "result_consumer", None):
        # Or each AsyncResult, when collected, would keep reconnecting to a server that has gone.
        with contextlib.suppress(Exception):
            consumer.stop()
        consumer._pubsub = None
    app._pool = None
    app._backend_cache = None
    app._local = threading.local()
    if amqp := vars(app).get("amqp"):
        amqp._producer_pool = None
    if control := vars(app).get("control"):
        vars(control.mailbox).pop("producer_pool", None)
    if allot := getattr(app, "allot", None):
        allot.reset()
