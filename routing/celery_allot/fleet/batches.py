"""Puts the waiting calls of one line together in batches, as the ledger would."""

from collections.abc import Callable, Iterator, Sequence

from msgspec.structs import replace

from celery_allot.ledger.backlog import Waiting


def batches_of(
    pieces: Sequence[Waiting],
    size: int,
    could_run: Callable[[Waiting], bool],
    is_spent: Callable[[str], bool],
) -> Iterator[tuple[Waiting, int]]:
    """Each batch, and how many there are like it. One grows for as long as it `could_run`."""
    batch: Waiting | None = None
    for piece in pieces:
        left = piece.length
        if not could_run(piece):
            yield piece, -(-left // size)
            continue
        if batch and (taken := min(size - batch.length, left)):
            larger = _together(batch, piece._replace(length=taken), is_spent)
            if could_run(larger):
                batch, left = larger, left - taken
        if not left:
            continue
        if batch:
            yield batch, 1
        full, rest = divmod(left, size)
        if full:
            yield piece._replace(length=size), full
        batch = piece._replace(length=rest) if rest else None
    if batch:
        yield batch, 1


def _together(one: Waiting, other: Waiting, is_spent: Callable[[str], bool]) -> Waiting:
    """It has the most of what they hold, and the mean of what they spend."""
    length = one.length + other.length

    def amount(label: str, own: int, its: int) -> int:
        mean = (own * one.length + its * other.length) // length
        return mean if is_spent(label) else max(own, its)

    first, *rest = (
        replace(a, needs={x: amount(x, n, b.needs[x]) for x, n in a.needs.items()})
        for a, b in zip(one.shape.every_bundle, other.shape.every_bundle, strict=True)
    )
    return one._replace(shape=replace(one.shape, bundles=[first], alternatives=rest), length=length)
