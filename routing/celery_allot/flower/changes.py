"""What the page can change. Each is guarded as the changes in Flower's own API are."""

import logging
from typing import TYPE_CHECKING

from kombu.exceptions import OperationalError
from tornado.web import HTTPError

from celery_allot.flower.adapter import BaseApiHandler
from celery_allot.flower.base import Handler
from celery_allot.model.errors import AllotError, ConfigError
from celery_allot.model.phrases import listing, plain

if TYPE_CHECKING:
    from celery_allot.plugin import Allot

logger = logging.getLogger("celery_allot")


class Change(Handler, BaseApiHandler):
    async def post(self) -> None:
        if self.context.flower.read_only:
            raise HTTPError(403, "Read only mode is enabled")
        try:
            outcome = await self.context.changes.run(self.change)
        finally:
            self.context.pages.forget()
        user = f"{self.current_user} at " if isinstance(self.current_user, str) else ""
        logger.info("Resources page, %s%s: %s", user, self.request.remote_ip, plain(outcome))
        self.write_text(outcome)

    def change(self) -> str:
        """Runs in a thread, and says what came of it."""
        raise NotImplementedError

    @property
    def allot(self) -> "Allot":
        allot: Allot = self.context.flower.app.allot
        return allot

    def required(self, name: str) -> str:
        if not (value := self.value(name)):
            raise ConfigError(f"No {name} was given, so nothing was changed. Fill it in.")
        return value


class SetLimit(Change):
    def change(self) -> str:
        label, amount = self.required("label"), self.required("amount")
        host = self.value("host") or None
        self.allot.set_limit(label, amount, host)
        return f"{_limit(label, host)} is now {amount}."


class ResetLimit(Change):
    def change(self) -> str:
        label, host = self.required("label"), self.value("host") or None
        before = self.context.views.set_live(label)
        self.allot.reset_limit(label, host)
        outcome = "is no longer set live" if host in before else "was not set live"
        others = ["its cap" if x is None else f"the host {x}" for x in before if x != host]
        left = f" {label} is still set live for {listing(others)}." if others else ""
        return f"{_limit(label, host)} {outcome}.{left}"


def _limit(label: str, host: str | None) -> str:
    return f"The cap on {label}" if host is None else f"The quota of {label} on {host}"


class Drain(Change):
    def change(self) -> str:
        self.allot.drain(host := self.required("host"))
        return f"{host} takes no new work. What runs there goes on."


class Resume(Change):
    def change(self) -> str:
        self.allot.resume(host := self.required("host"))
        return f"{host} is no longer drained."


class Revoke(Change):
    def change(self) -> str:
        task_id, views = self.required("id"), self.context.views
        before = views.why(task_id)
        if before.kind == "reservation":
            raise ConfigError("A reservation cannot be revoked. Stop the program that made it.")
        if before.state != "waiting":
            raise ConfigError(f"Only a waiting task can be revoked here. {before.text}")
        try:
            self.context.flower.app.control.revoke(task_id)
        except (OperationalError, OSError) as error:
            # The ledger is told first, and it alone holds a waiting task.
            logger.warning("Workers were not told of a revoke: %s", error)
        after = views.why(task_id)
        if after.state == "waiting":
            raise AllotError(f"The ledger did not take the revoke. Try again. {after.text}")
        if after.state == "running":
            raise ConfigError(f"It started just before the revoke, and goes on. {after.text}")
        return after.text
