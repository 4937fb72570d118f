"""The first call of a worker whose Redis may have served other machines."""

from celery_allot.ledger.schema.working import Offer


class Arrival(Offer, kw_only=True, tag_field="kind", tag="arrival"):
    """join. See upkeep/newness.lua."""

    uptime: int | None = None
    """The server's, if it shows that nothing has emptied it since it started."""
