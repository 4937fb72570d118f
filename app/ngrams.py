"""A character n-gram language model: small, but real enough to tune."""

import math
from collections import Counter
from collections.abc import Mapping

_ALPHABET = 256


def split(text: str) -> tuple[str, str]:
    """Nine tenths to train on, and one to score."""
    cut = len(text) * 9 // 10
    return text[:cut], text[cut:]


def count(text: str, order: int) -> Counter[str]:
    """How often each run of `order` characters occurs, and each run of one fewer."""
    counts: Counter[str] = Counter()
    for length in (order, order - 1):
        counts.update(text[at : at + length] for at in range(len(text) - order + 1))
    return counts


def score(counts: Mapping[str, float], text: str, order: int, smoothing: float) -> Counter[str]:
    """The `bits` that the model needs to encode a text, and the `characters` encoded."""
    grams = [text[at : at + order] for at in range(len(text) - order + 1)]
    bits = sum(
        math.log2(counts.get(gram[:-1], 0) + smoothing * _ALPHABET)
        - math.log2(counts.get(gram, 0) + smoothing)
        for gram in grams
    )
    return Counter(bits=bits, characters=len(grams))


def bits_per_character(scored: Mapping[str, float]) -> float:
    if not scored.get("characters"):
        raise ValueError("There is too little text to score a model. Name a larger folder.")
    return scored["bits"] / scored["characters"]
