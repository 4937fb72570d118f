"""What `allot check` looks at."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from celery_allot.cli.console import describe
from celery_allot.ledger import shapes
from celery_allot.ledger.health import eviction
from celery_allot.ledger.views.hosts import ONLINE
from celery_allot.model.labels import BUILT_IN
from celery_allot.model.phrases import count
from celery_allot.model.settings import SETTING_NAMES
from celery_allot.model.wording import did_you_mean
from celery_allot.publish.declared import check_tasks, declared_options, registered_requests
from celery_allot.publish.site import Site

Results = Iterator[tuple[str, str]]


class Finding(NamedTuple):
    level: str
    """ok, warning or fault."""
    part: str
    text: str


def findings(site: Site) -> Iterator[Finding]:
    yield from _look("settings", _setting_names, site)
    settings = _look("settings", _settings, site)
    yield from settings
    if _faulty(settings):
        return
    tasks, redis = _look("tasks", _tasks, site), _look("redis", _redis, site)
    yield from tasks + redis
    if not _faulty(tasks + redis):
        yield from _look("hosts", _hosts, site)


def _look(part: str, look: Callable[[Site], Results], site: Site) -> list[Finding]:
    found = []
    try:
        for level, text in look(site):
            found.append(Finding(level, part, text))
    except Exception as error:  # Importing the app's tasks can raise anything.
        found.append(Finding("fault", part, describe(error)))
    return found


def _faulty(found: list[Finding]) -> bool:
    return any(finding.level == "fault" for finding in found)


def _setting_names(site: Site) -> Results:
    prefix = f"{site.app.namespace or 'celery'}_".lower()
    for key in sorted(map(str, site.app.conf)):
        name = key.lower().removeprefix(prefix)
        if name.startswith("allot_") and name not in SETTING_NAMES:
            yield "fault", f"{key} is not a setting.{did_you_mean(name, SETTING_NAMES)}"


def _settings(site: Site) -> Results:
    labels = count(len(site.settings.labels.keys() - BUILT_IN.keys()), "label")
    yield "ok", f"{labels} declared; {count(len(site.settings.hosts), 'host pattern')}."


def _tasks(site: Site) -> Results:
    site.app.loader.import_default_modules()
    faults = check_tasks(site)
    yield from (("fault", describe(fault)) for fault in faults)
    if not faults:
        yield "ok", f"{count(len(registered_requests(site)), 'task')} with a valid request."


def _redis(site: Site) -> Results:
    client = site.ledger.client
    risk, server = eviction(client), client.server
    site.views.host_names()  # refuses a ledger of another format
    name = "Valkey" if "valkey_version" in server else "Redis"
    version = server.get("valkey_version") or server["redis_version"]
    yield "ok", f"{name} {version} at {client.address} runs the ledger's scripts."
    if risk:
        yield "fault" if risk[1] else "warning", risk[0]
    if server.get("role") != "master":
        yield "fault", "It is a replica, which takes no writes. Point allot_url at the primary."
    if server.get("aof_enabled") == "1":
        yield "ok", "It keeps an append-only file."
    else:
        loss = "a restart loses the waiting tasks and live limits that are in no snapshot"
        yield "warning", f"It keeps no append-only file, so {loss}. Set appendonly yes."
    # INFO has this field only while min-replicas-to-write is set; CONFIG GET is often refused.
    if (good := server.get("min_slaves_good_slaves")) is not None:
        yield "ok", f"min-replicas-to-write is set; replicas in step: {good}."
    elif int(server.get("connected_slaves", 0)):
        split = "after a failover the old primary could go on granting beside the new one"
        yield "warning", f"It has replicas, so {split}. Set min-replicas-to-write 1."
    else:
        yield "ok", "It has no replica. If you add one for failover, set min-replicas-to-write 1."


def _hosts(site: Site) -> Results:
    status = site.views.status()
    online = sum(host.state in ONLINE for host in status.hosts)
    if not online:
        yield "ok", "None is online, so no request was compared with their quotas."
        return
    yield "ok", f"{online:,} of {len(status.hosts):,} online."
    names = [name for name in site.app.tasks if declared_options(site, name)]
    for name, request in zip(names, registered_requests(site), strict=True):
        on_host = request.on_host if isinstance(request.on_host, str) else None
        bundle = shapes.bundle(request.needs, request.sizes, name=name, on_host=on_host)
        if request.placed and (reason := site.views.never_fits(shapes.shape([bundle]), max_age=60)):
            yield "warning", f"{name} would wait: it {reason}."
