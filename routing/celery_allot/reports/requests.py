"""A request in words."""

from collections import Counter
from collections.abc import Collection

from celery_allot.ledger.schema.requests import NOWHERE, Shape
from celery_allot.model import phrases
from celery_allot.model.labels import ONE_PER_HOST, family
from celery_allot.model.tags import describe_where


def labels_of(shape: Shape) -> list[str]:
    return sorted({label for bundle in shape.every_bundle for label in bundle.needs})


def sizes(shape: Shape) -> set[str]:
    return set(shape.sizes)


def asks(shape: Shape, only: Collection[str] | None = None) -> str:
    """Such as "4 hosts with 16 cpu each". `only` has the labels to name, which are of hosts."""
    if shape.alternatives:
        return ", or else ".join(asks(each, only) for each in shape.options)
    kinds: Counter[tuple[str, str]] = Counter()
    for bundle in shape.bundles:
        needs = {k: v for k, v in sorted(bundle.needs.items()) if only is None or k in only}
        where = f" named {bundle.on_host}" if bundle.on_host not in (None, NOWHERE) else ""
        where += f" tagged {describe_where(bundle.where)}" if bundle.where else ""
        later = [
            f"{x[0].name} ({asks(Shape(kind='task', bundles=x[:1], alternatives=x[1:]))})"
            for x in bundle.then
        ]
        where += f" that can go on to {phrases.listing(later)}" if later else ""
        kinds[phrases.amounts(needs, bundle.sizes), where] += 1
    size, (asked, where) = len(shape.bundles), next(iter(kinds))
    if size == 1:
        if asked and only is None and not (where or ONE_PER_HOST in map(family, needs)):
            return asked
        return f"a host{where}" + (f" with {asked}" if asked else "")
    if shape.strategy == "strict_spread" and len(kinds) == 1:
        return f"{size} hosts{where}" + (f" with {asked} each" if asked else "")
    parts = [
        f"{many} x {what or 'a slot'}" + (f" on a host{named}" if named else "")
        for (what, named), many in kinds.items()
    ]
    start = {"strict_spread": f"{size} hosts,", "strict_pack": "one host with room"}
    return f"{start.get(shape.strategy or '', 'room')} for {phrases.listing(parts)}"
