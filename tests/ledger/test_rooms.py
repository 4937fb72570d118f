"""The planner has its own model of a host, for those that are not up. It is the ledger's."""

from random import Random

import pytest

from celery_allot.fleet.rooms import Room, Way
from celery_allot.ledger.schema.hosts import Host
from tests.ledger.rig import units

AMOUNTS = {"cpu": (0.5, 1, 3), "memory": (1, 2, 5), "gpu": (0.25, 0.4, 0.6, 1, 2)}


@pytest.mark.parametrize("seed", range(20))
def test_a_room_takes_as_many_as_the_ledger_grants(rig, seed):
    random = Random(seed)
    rig.join("a", slots=50, cpu=12, memory=20, gpu=list("0123")[: random.randint(1, 4)])
    for _ in range(4):
        stored = rig.books().keys["hosts"]["a"]
        labels = random.sample(sorted(AMOUNTS), random.randint(1, 2))
        needs, count = {x: random.choice(AMOUNTS[x]) for x in labels}, random.randint(1, 5)
        way = Way((tuple((x, units(n)) for x, n in needs.items()),), frozenset("a"))
        planned = Room.of("a", Host.decode(stored)).take((way,), count)

        sent = [rig.send(needs) for _ in range(count)]

        assert len(rig.running().keys() & set(sent)) == planned
        rig.ledger.purge(["celery"])
