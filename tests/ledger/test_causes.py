"""A call's wait goes to the label that held it up longest."""

import pytest

from tests.ledger.playback import Playback


@pytest.mark.parametrize(("starts", "seconds"), [(10, 2), (4, 0.5)])
def test_a_wait_for_a_rate_is_not_blamed_on_a_cap_that_is_full_at_each_refill(rig, starts, seconds):
    rig.join("h", totals=[("db", 1)])
    rig.set_rate("geo", starts, seconds)
    causes = []

    class Noting(Playback):
        def _note_starts(self):
            super()._note_starts()
            for uid in list(self.starts)[len(causes) :]:
                causes.append(rig.holder(uid).held[uid].record.waited_for)

    play = Noting(rig)
    for number in range(6 * starts):
        play.send({"geo": 1, "db": 1}, 0.002 * (1 + number // starts))
    play.run(until=7 * seconds)

    assert causes[1:] == ["db"] * (starts - 1) + ["geo"] * 5 * starts
