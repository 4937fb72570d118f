"""Keys that compete get turns in proportion to their weights."""

from collections import Counter
from random import Random

import pytest
from msgspec.structs import replace

from celery_allot.ledger.transitions import SECOND
from celery_allot.model.amounts import UNIT
from tests.ledger.playback import Playback
from tests.ledger.rig import LABELS, overtakers, units

GRANTS = 120


@pytest.mark.parametrize(
    ("weights", "limit", "sizes"),
    [
        ({"x": 3}, "slots", 1),
        ({"x": 2.5, "y": 0.5}, "db", 1),
        ({"x": 4, "y": 2}, "slots", 20),
        ({"x": 3}, "llm", 1),
    ],
    ids=["for a host", "fractions, for a cap", "with many lines", "for a budget"],
)
def test_each_key_gets_its_share(rig, weights, limit, sizes):
    shared = replace(LABELS["tenant:*"], limits={})
    labels = {label: LABELS[label] for label in ("slots", "memory", "db", "llm")}
    labels |= {"tenant:*": shared}
    labels |= {
        f"tenant:{key}": replace(shared, limits={"weight": units(x)}) for key, x in weights.items()
    }
    quotas = {"slots": units(2 if limit == "slots" else 8), "memory": units(1000)}
    keys = {}
    for key in "xyz":
        for number in range(GRANTS):
            needs = {f"tenant:{key}": 1, "memory": 1 + number % sizes}
            keys[rig.send(needs | ({} if limit == "slots" else {limit: 1}))] = key
    worker = rig.add_worker("w", "a", ["job"], ["celery"], labels, quotas=quotas)
    while len(rig.started) < GRANTS:
        for uid in list(worker.held):
            worker.end(uid)
        rig.wait(1)
    got, whole = Counter(map(keys.get, rig.started)), sum(weights.get(x, 1) for x in "xyz")

    for key in "xyz":
        share = weights.get(key, 1) / whole
        assert got[key] / len(rig.started) == pytest.approx(share, rel=0.1), got


def test_a_heavy_key_does_not_starve_tasks_with_no_key(rig):
    rig.join("a", slots=1)
    for _ in range(3):
        rig.send({"tenant:z": 1})
    for _ in range(60):
        rig.send({"tenant:z": 1})
        rig.end(*rig.running())

    assert overtakers(rig, rig.send({"db": 1}), [{"tenant:z": 1}]) <= 3


@pytest.mark.parametrize("varying", ["ab", "b"])
def test_a_weight_holds_on_a_budget_for_small_calls_of_varying_amounts(rig, varying):
    rig.join("a", slots=64, labels={"team:*": {}, "tokens": {"budget": (100 * UNIT, 5 * SECOND)}})
    rig.set_weight("team:b", 3)
    play, random, owners, spent = Playback(rig), Random(2), {}, Counter()
    for team, most in [("a", 80), *[("b", 8)] * 8] * 90:
        needs = {"tokens": random.randint(2, most), f"team:{team}": 1}
        uid = play.send(needs, random.uniform(4, 8), varies=team in varying)
        owners[uid] = team, needs["tokens"]
    play.run(until=200)

    for team, amount in map(owners.get, play.starts):
        spent[team] += amount
    assert spent["b"] / spent["a"] == pytest.approx(3, rel=0.1)
