"""Every name of Flower's that the page uses. Flower has no plug-in interface."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import flower
from celery.events.state import Task
from flower.app import rewrite_handler
from tornado.routing import URLSpec
from tornado.template import Loader, Template
from tornado.web import RequestHandler

from celery_allot.model.errors import ConfigError

if TYPE_CHECKING:

    class BaseHandler(RequestHandler): ...

    class BaseApiHandler(BaseHandler): ...

    class StockMetrics(BaseHandler): ...

else:
    from flower.api import BaseApiHandler
    from flower.views import BaseHandler
    from flower.views.monitor import Metrics as StockMetrics

__all__ = ["BaseApiHandler", "BaseHandler", "Flower", "StockMetrics"]

_OLDEST = (2, 2)
_TEMPLATES = Path(__file__).with_name("templates")
_PAGE = "allot.html"


class Flower:
    """A running `flower.app.Flower`."""

    def __init__(self, application: Any) -> None:
        if flower.VERSION < _OLDEST:
            raise ConfigError(
                f"The Resources page needs the cross-site check and read-only mode of Flower 2.2, "
                f"but this is Flower {flower.__version__}. Upgrade it: pip install -U flower"
            )
        self._application = application
        self._options = application.options
        self.app: Any = application.capp
        self.read_only: bool = self._options.read_only
        self.refreshes: bool = self._options.auto_refresh

    def extend(self, routes: Sequence[URLSpec]) -> None:
        """Adds routes ahead of Flower's own, under its URL prefix, and the navbar's link."""
        prefix, settings = self._options.url_prefix, self._application.settings
        loader = _Loader(settings["template_path"])
        self._application.add_handlers(
            ".*", [rewrite_handler(route, prefix) if prefix else route for route in routes]
        )
        settings["template_loader"] = loader

    def render_page(self, handler: RequestHandler, **values: object) -> None:
        handler.render(_PAGE, **values)

    def api_is_open(self, handler: Any) -> bool:
        """Whether Flower takes changes at all. With no login it does so only when told to."""
        return bool(self._options.basic_auth or self._options.auth or handler.unauthenticated_api)

    def has_seen(self, task_id: str) -> bool:
        """Whether Flower has a page of its own for the task."""
        return task_id in self._application.events.state.tasks

    def mask(
        self, handler: Any, task_id: str, name: str, args: str, kwargs: str
    ) -> tuple[str, str]:
        """The arguments as the `format_task` option lets them be shown."""
        task = handler.format_task(Task(task_id, name=name, args=args, kwargs=kwargs))
        return str(task.args), str(task.kwargs)


class _Loader(Loader):
    """Flower's templates, with the page among them and a link to it in the navbar."""

    def _create_template(self, name: str) -> Template:
        if name == _PAGE:
            source = (_TEMPLATES / name).read_text("utf-8")
        elif name == "navbar.html":
            link = (_TEMPLATES / "link.html").read_text("utf-8")
            source = Path(self.root, name).read_text("utf-8").replace("</ul>", f"{link}</ul>", 1)
        else:
            return super()._create_template(name)
        return Template(source, name=name, loader=self)
