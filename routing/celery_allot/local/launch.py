"""The `celery` command, with the app held to a local cluster's addresses.

Variables alone are not enough: an app may overwrite them as it loads, or have logins and TLS
settings for its real servers. This runs as a script, so that nothing is imported before Celery
has patched the standard library for `--pool gevent`.
"""

import contextlib
import os
import sys
from typing import Any

FOLDER = "ALLOT_LOCAL_FOLDER"
RECORDS = "ALLOT_LOCAL_RECORDS"
STARTED = "local cluster: worker started"


def _announce(sender: Any, **_: object) -> None:
    """Says when the worker takes both ordinary and placed tasks."""
    import threading
    import time

    placement = getattr(sender.controller, "allot", None)

    def wait_and_say() -> None:
        while placement is not None and not placement.joined:
            time.sleep(0.01)
        # Straight to the descriptor: the app may send its logs elsewhere.
        os.write(2, f"{STARTED}\n".encode())

    threading.Thread(target=wait_and_say, daemon=True).start()


def _keep_pool_files_in(folder: str) -> None:
    """Else each killed worker leaves a folder behind. TMPDIR would move the tasks' files too."""
    import multiprocessing

    vars(multiprocessing.current_process())["_config"]["tempdir"] = folder


def _main(spec: str) -> None:
    import celery

    celery.maybe_patch_concurrency()

    from celery.app.utils import find_app
    from celery.bin.celery import main
    from celery.signals import worker_ready

    from celery_allot.local import addresses, records

    variables = {name: os.environ[name] for name in addresses.SETTINGS}
    # Celery reports an app that does not load, in its own words, when it tries next.
    with contextlib.suppress(Exception):
        app = find_app(spec)
        os.environ.update(addresses.overlay({}, variables))
        settings = addresses.settings_for(app, variables)
        app.conf.changes.update(settings)
    if folder := os.environ.get(FOLDER):
        _keep_pool_files_in(folder)
    worker_ready.connect(_announce)
    if path := os.environ.get(RECORDS):
        records.record_to(path)
    sys.argv[0] = "celery"
    sys.exit(main())


if __name__ == "__main__":
    _main(sys.argv[sys.argv.index("-A") + 1])
