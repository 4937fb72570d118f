"""Warns a worker that joins when live workers declare different limits."""

import logging
from collections.abc import Iterable
from itertools import islice

from celery_allot.ledger.reader import Reader, intact
from celery_allot.ledger.schema.base import pack, raw
from celery_allot.ledger.schema.hosts import Declared, Profile, Worker
from celery_allot.ledger.schema.working import Offer
from celery_allot.model.limits import KINDS
from celery_allot.model.quotas import format_quota

logger = logging.getLogger("celery_allot")

_PROFILES_COMPARED = 50


def warn_of_disagreement(reader: Reader, offer: Offer, neighbours: Iterable[str]) -> None:
    for other in reader.records("workers", neighbours, Worker).values():
        declared = next(intact([raw(other.declared)], Declared), Declared())
        for label, theirs in declared.quotas.items():
            if (ours := offer.quotas.get(label, theirs)) != theirs:
                here, there = (
                    format_quota(x if isinstance(x, int) else tuple(x), label in offer.sizes)
                    for x in (ours, theirs)
                )
                logger.warning(
                    "allot: the quota of %s on %s is %s here, but %s for %s. The lowest wins.",
                    *(label, offer.host, here, there, other.name),
                )

    differing = {
        (label, limit)
        for profile in islice(reader.every("profiles", Profile), _PROFILES_COMPARED)
        for label, theirs in profile.labels.items()
        for limit in (kind.setting for kind in KINDS.values() if kind.can_be_live)
        if pack(offer.labels.get(label, theirs).limits.get(limit)) != pack(theirs.limits.get(limit))
    }
    for label, limit in sorted(differing):
        logger.warning(
            "allot: another live worker declares a different %s for %s. The lowest wins.",
            *(limit, label),
        )
