"""The variables and settings through which an app finds its broker, backend and ledger."""

import os
from collections.abc import Mapping
from typing import Any

SETTINGS = {
    "CELERY_BROKER_URL": "broker_url",
    "CELERY_BROKER_READ_URL": "broker_read_url",
    "CELERY_BROKER_WRITE_URL": "broker_write_url",
    "CELERY_RESULT_BACKEND": "result_backend",
    "CELERY_ALLOT_URL": "allot_url",
}

# The `celery` command reads these as --broker and --result-backend, which outrank the above.
ALIASES = {
    "BROKER_URL": "CELERY_BROKER_URL",
    "CELERY_BROKER": "CELERY_BROKER_URL",
    "RESULT_BACKEND": "CELERY_RESULT_BACKEND",
}

# Celery applies these on top of a URL, and they describe the app's real servers.
LOGINS = (
    "broker_login_method",
    "broker_password",
    "broker_port",
    "broker_transport",
    "broker_use_ssl",
    "broker_user",
    "broker_vhost",
    "redis_backend_credential_provider",
    "redis_backend_use_ssl",
    "redis_password",
    "redis_username",
)


def variables_for(broker: str, backend: str) -> dict[str, str]:
    urls = {"CELERY_BROKER_URL": broker, "CELERY_RESULT_BACKEND": backend}
    return overlay({**urls, "CELERY_ALLOT_URL": broker}, urls)


def overlay(base: Mapping[str, str], extra: Mapping[str, str]) -> dict[str, str]:
    """`extra` over `base`, where a new URL also replaces the variables that would outrank it."""
    followers = {alias: name for alias, name in ALIASES.items() if alias in os.environ}
    followers["CELERY_BROKER_READ_URL"] = "CELERY_BROKER_URL"
    followers["CELERY_BROKER_WRITE_URL"] = "CELERY_BROKER_URL"
    implied = {follower: extra[name] for follower, name in followers.items() if name in extra}
    return {**base, **implied, **extra}


def settings_for(app: Any, variables: Mapping[str, str]) -> dict[str, Any]:
    """What to put in `app.conf.changes` so that the app reaches only these addresses."""
    settings: dict[str, Any] = dict.fromkeys(LOGINS)
    settings |= {setting: variables[name] for name, setting in SETTINGS.items()}
    settings["task_always_eager"] = False
    app.conf.finalize()
    # Under a namespace, as with Django, the prefixed name is looked up first.
    prefix = app.conf.prefix or ""
    spell = str.upper if prefix.isupper() else str
    return {spell(prefix + name): value for name, value in settings.items()}
