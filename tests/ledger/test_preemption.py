"""Whom a request preempts, and who gets the room."""

import pytest

from celery_allot.ledger.reader import Reader
from celery_allot.ledger.schema.tasks import Report
from celery_allot.model.settings import Settings
from celery_allot.reports.read_why import read_why

SPARE = {"preemptible": True}


def spare(rig, *needs, **fields):
    sent = [rig.send(each, **SPARE, **fields) for each in needs]
    assert set(sent) <= rig.running().keys()
    return sent


def noticed(rig):
    rig.settle()
    return {uid for worker in rig.workers for uid in worker.notices}


def move(rig, *uids):
    for uid in uids:
        rig.end(uid, "moved")


def why(rig, uid):
    reader = Reader(rig.client)
    reader.now = rig.client.now
    return read_why(reader, Settings.load(lambda _: None, {}), uid)


def hold_back_memory(rig, **overtaker):
    """Returns a request for all 8 of it, and the later one that is in its way."""
    first, older = rig.send({"memory": 4}), rig.send({"memory": 8})
    later = rig.send({"memory": 4}, **overtaker)
    rig.end(first)
    assert rig.books().held_back() == {"a"}
    return older, later


def test_a_preemptible_call_waits_behind_every_other_whatever_its_priority(rig):
    rig.join("a", slots=1)
    first = rig.send({})
    spare_one, last = rig.send({}, **SPARE), rig.send({}, priority=31)

    rig.end(first)

    assert list(rig.running()) == [last]
    rig.end(last)
    assert list(rig.running()) == [spare_one]


@pytest.mark.parametrize(
    ("sizes", "wanted", "victims"),
    [
        ((1, 1, 1, 1), 1, [3]),
        ((1, 1, 1, 1), 2, [2, 3]),
        ((4, 1, 1, 1, 1), 4, [0]),
        ((4, 1), 1, [1]),
        ((2, 2, 1, 1, 2), 4, [1, 4]),
    ],
)
@pytest.mark.parametrize("label", ["cpu", "api"])
def test_the_fewest_and_youngest_give_way(rig, label, sizes, wanted, victims):
    rig.join("a", cpu=sum(sizes), totals=[("api", sum(sizes))])
    running = spare(rig, *({label: size} for size in sizes))

    urgent = rig.send({label: wanted})

    assert noticed(rig) == {running[each] for each in victims}
    move(rig, *noticed(rig))
    assert urgent in rig.running() and noticed(rig) == set()


def test_it_takes_the_host_where_it_stops_fewest(rig):
    rig.join("a", cpu=4), rig.join("b", cpu=4)
    (whole,) = spare(rig, {"cpu": 4}, on_host="a")
    spare(rig, *[{"cpu": 1}] * 4, on_host="b")

    rig.send({"cpu": 3})

    assert noticed(rig) == {whole}


def test_the_victims_of_a_whole_gpu_share_one_device(rig):
    rig.join("a", gpu=["0", "1"])
    first, second, _ = spare(rig, *[{"gpu": 0.5}] * 3)
    rig.send({"gpu": 0.5})

    urgent = rig.send({"gpu": 1})

    assert noticed(rig) == {first, second}
    move(rig, first, second)
    assert urgent in rig.running()


@pytest.mark.parametrize(
    "obstacle", ["a holder that stays", "its cap", "a pause", "a rate", "another host", "its size"]
)
def test_nothing_is_stopped_in_vain(rig, obstacle):
    rig.join("a", cpu=4)
    rig.send({"cpu": 1, "db": 2, "geo": 1}), rig.send({"geo": 1})
    spare(rig, {"cpu": 3})
    rig.ledger.pause("api", None)
    more = {"its cap": {"db": 1}, "a pause": {"api": 1}, "a rate": {"geo": 1}}
    size = {"a holder that stays": 4, "its size": 5}.get(obstacle, 3)

    rig.send({"cpu": size} | more.get(obstacle, {}), on_host="b" if "host" in obstacle else None)
    rig.wait(3)

    assert noticed(rig) == set()


def test_it_preempts_once_what_else_was_in_its_way_has_gone(rig):
    rig.join("a", cpu=2), rig.join("b", cpu=1)
    staying = rig.send({"cpu": 2})
    (victim,) = spare(rig, {"db": 2})
    urgent = rig.send({"cpu": 2, "db": 1})
    assert noticed(rig) == set()

    rig.end(staying), rig.wait(2)

    assert noticed(rig) == {victim}
    move(rig, victim)
    assert urgent in rig.running()


@pytest.mark.parametrize("how", ["revoked", "started elsewhere", "paused"])
def test_a_notice_is_withdrawn_once_it_is_in_vain(rig, how):
    rig.join("a", cpu=1)
    victims = spare(rig, {"cpu": 1})
    urgent = rig.send({"cpu": 1, "db": 1})
    assert noticed(rig) == set(victims)

    if how == "revoked":
        rig.ledger.revoke([urgent], None, 60)
    elif how == "paused":
        rig.ledger.pause("db", None)
    else:
        rig.join("b", cpu=1)
    rig.wait(0.6)

    assert noticed(rig) == set() and not rig.books().held_back()


def test_room_that_comes_in_parts_goes_to_no_later_request(rig):
    rig.join("a", cpu=4)
    victims = spare(rig, {"cpu": 1}, {"cpu": 1}, {"cpu": 1})
    urgent = rig.send({"cpu": 4})
    later = rig.send({"cpu": 1}, time_limit=1)

    for victim in victims:
        assert rig.running().keys() <= set(victims)
        move(rig, victim)

    assert list(rig.running()) == [urgent]
    rig.end(urgent)
    assert rig.running().keys() == {later, *victims}


@pytest.mark.parametrize("older_preempts", [False, True])
@pytest.mark.parametrize("rival", [SPARE, {}], ids=["preemptible", "later"])
def test_room_is_kept_on_a_host_that_an_older_line_holds_back(rig, older_preempts, rival):
    rig.join("a", cpu=4, memory=8)
    older, overtaker = hold_back_memory(rig, preemptible=older_preempts)
    _, *victims = spare(rig, *[{"cpu": 1}] * 4)
    urgent = rig.send({"cpu": 3})
    assert noticed(rig) - {overtaker} == set(victims)

    move(rig, victims[0])
    later = rig.send({"cpu": 1}, **rival)
    assert rig.running().keys().isdisjoint([victims[0], later])
    assert urgent in str(why(rig, later).reasons) and older not in str(why(rig, later).reasons)
    move(rig, *victims[1:])

    assert urgent in rig.running() and older not in rig.running()


def test_room_is_kept_under_a_cap_that_an_older_line_holds_back(rig):
    rig.join("a", memory=8, totals=[("api", 4)])
    slow, *victims = spare(rig, {"memory": 8}, *[{"api": 1}] * 4)
    older, urgent = rig.send({"memory": 8, "api": 1}), rig.send({"api": 3})
    assert noticed(rig) == {slow, *victims}

    move(rig, *victims)

    assert rig.running().keys() == {slow, urgent}
    move(rig, slow)
    assert rig.running().keys() == {older, urgent}


def test_many_lines_that_preempt_under_one_cap_each_keep_their_host(rig):
    hosts = [f"h{number}" for number in range(20)]
    for host in hosts:
        rig.join(host, cpu=2, totals=[("api", 1000)])
    victims = [spare(rig, {"cpu": 1}, {"cpu": 1}, on_host=host) for host in hosts]
    urgent = {rig.send({"cpu": 2, "api": 1}, on_host=host) for host in hosts}
    for host in hosts:
        rig.send({"cpu": 1}, on_host=host)

    move(rig, *(first for first, _ in victims))
    for _ in range(2):
        rig.wait(0.6)
    move(rig, *(second for _, second in victims))

    assert rig.running().keys() == urgent


def test_a_fraction_with_a_key_leaves_the_gpu_that_is_kept_behind_an_older_line(rig):
    rig.join("a", gpu=["0", "1"], cpu=2, memory=8)
    hold_back_memory(rig)
    rig.send({"gpu": 0.5}, affinity="y")
    rig.end(rig.send({"gpu": 1}, affinity="x"))
    (victim,) = spare(rig, {"cpu": 2})
    urgent = rig.send({"gpu": 1, "cpu": 2})
    rig.send({"gpu": 0.5}, affinity="x")

    move(rig, victim)

    assert urgent in rig.running()


def test_room_is_kept_while_only_the_victims_of_an_older_line_are_left(rig):
    rig.join("a", cpu=4, memory=8)
    big, *small = spare(rig, {"cpu": 2, "memory": 8}, {"cpu": 1}, {"cpu": 1})
    older, urgent = rig.send({"memory": 8}), rig.send({"cpu": 4})
    assert noticed(rig) == {big, *small}

    move(rig, *small)
    rig.wait(2)
    assert rig.running().keys() == {big}
    assert f"job[{big}] on a is being moved" in str(why(rig, urgent).reasons)

    move(rig, big)
    assert rig.running().keys() == {older, urgent}


def test_a_line_starts_as_soon_as_the_victim_that_it_awaits_gives_back_a_cap(rig):
    for host in "ab":
        rig.join(host, cpu=4, totals=[("api", 4)])
    big, small = spare(rig, {"api": 3}, {"api": 1}, on_host="a")
    urgent = {rig.send({"api": 2}, on_host=host) for host in "ab"}

    move(rig, small, big)

    assert rig.running().keys() == urgent


@pytest.mark.parametrize("label", ["cpu", "api"])
def test_a_line_between_two_that_preempt_gets_what_the_older_leaves(rig, label):
    rig.join("a", cpu=10, memory=8, big=1, slots=20, totals=[("api", 10)])
    victims = spare(rig, {"memory": 8}, {"big": 1})
    first, _ = rig.send({label: 3}), rig.send({label: 3})
    rig.send({label: 1, "memory": 8})
    _, middle = rig.send({label: 9}), rig.send({label: 5})
    rig.send({label: 3, "big": 1})
    assert noticed(rig) == set(victims) and middle not in rig.running()

    rig.end(first)

    assert middle in rig.running()


def test_why_names_no_line_that_preempts_unless_it_is_in_the_way(rig):
    rig.join("a", cpu=8, memory=8, big=1)
    older, _ = hold_back_memory(rig)
    spare(rig, {"big": 1})
    urgent, later = rig.send({"big": 1, "cpu": 1}), rig.send({"cpu": 1, "memory": 1})

    reasons = str(why(rig, later).reasons)

    assert older in reasons and urgent not in reasons


def test_why_names_only_those_victims_of_older_lines_that_it_needs(rig):
    rig.join("a", cpu=4, memory=8, totals=[("api", 100)])
    rig.join("b", cpu=1, totals=[("api", 100)])
    big, *small = spare(rig, {"cpu": 2, "memory": 8}, {"cpu": 1}, {"cpu": 1}, on_host="a")
    spare(rig, {"cpu": 1}, on_host="b")
    rig.send({"cpu": 1, "api": 1}, on_host="b")
    _, urgent = rig.send({"memory": 8}), rig.send({"cpu": 4, "api": 1})

    move(rig, *small)

    assert f"job[{big}] on a is being moved" in str(why(rig, urgent).reasons)


def test_a_backlog_preempts_for_all_its_calls_at_once(rig):
    rig.join("a", cpu=4), rig.join("b", cpu=4)
    running = spare(rig, *[{"cpu": 1}] * 8)

    urgent = [rig.send({"cpu": 1}) for _ in range(5)] + [rig.send({"cpu": 1, "db": 1})]
    rig.wait(0.6)

    assert len(noticed(rig)) == 6 and running[0] not in noticed(rig)
    move(rig, *noticed(rig))
    assert set(urgent) <= rig.running().keys() and noticed(rig) == set()


@pytest.mark.parametrize("strategy", ["strict_spread", "spread", "pack", "strict_pack"])
def test_a_gang_preempts_across_its_hosts(rig, strategy):
    for host in "abc":
        rig.join(host, cpu=4)
    rig.send({"cpu": 4}, on_host="c")
    spare(rig, *[{"cpu": 2}] * 4)

    members = rig.gang([{"cpu": 2}] * 2, strategy)

    assert len(noticed(rig)) == 2
    move(rig, *noticed(rig))
    assert set(members) <= rig.running().keys()


def test_a_gang_is_preempted_whole_and_only_if_no_single_task_will_do(rig):
    rig.join("a", cpu=2), rig.join("b", cpu=1)
    (single,) = spare(rig, {"cpu": 1}, on_host="a")
    members = rig.gang([{"cpu": 1}] * 2, **SPARE)
    rig.settle()
    for member in (*members, members[0]):
        rig.rendezvous(member)

    urgent = [rig.send({"cpu": 1})]
    assert noticed(rig) == {single}
    urgent.append(rig.send({"cpu": 1}))
    rig.wait(0.6)

    # With the gang gone there is room for both, so the single task may stay.
    assert noticed(rig) == set(members)
    move(rig, *members)
    assert rig.running().keys() == {single, *urgent}
    for each in urgent:
        rig.end(each)
    assert rig.running().keys() == {single, *members}


def test_a_task_does_not_preempt_the_one_that_sent_it(rig):
    rig.join("a", cpu=1)
    (parent,) = spare(rig, {"cpu": 1})

    rig.send({"cpu": 1}, parent=parent)

    assert noticed(rig) == set()


def test_a_victim_is_found_among_many_hosts(rig):
    for number in range(40):
        rig.join(f"h{number}", cpu=1, tags={"zone": "x" if number else "y"})
        spare(rig, {"cpu": 1})

    rig.send({"cpu": 1}, where={"zone": ["y"]})
    rig.wait(1.1)

    assert noticed(rig) == {rig.started[0]}


def test_a_moved_call_keeps_its_place_after_its_countdown_and_spends_no_delivery(rig):
    rig.join("a", slots=1)
    moved, second, third = (rig.send({}) for _ in range(3))

    for _ in range(5):
        move(rig, moved)
    assert rig.holder(moved).held[moved].record.deliveries == 1
    rig.end(moved, "moved", report=Report(countdown=2))
    rig.wait(3)
    rig.end(second)

    assert list(rig.running()) == [moved] and third not in rig.started


@pytest.mark.parametrize("too_big", [[8], [8, 4.4, 9, 4.3, 7]])
@pytest.mark.parametrize("other_hosts", [0, 40])
def test_calls_that_can_make_no_room_hide_no_smaller_one_of_their_line(rig, too_big, other_hosts):
    rig.join("a", cpu=4.2)
    rig.send({"cpu": 1})
    holders = spare(rig, *[{"cpu": 1}] * 3)
    for number in range(other_hosts):
        rig.join(f"h{number}", cpu=1)
    spare(rig, *[{"cpu": 1}] * other_hosts)
    for amount in too_big:
        rig.send({"cpu": amount}, varies=True)
    small = rig.send({"cpu": 3.1}, varies=True)
    for _ in range(5):
        rig.wait(1), rig.settle()

    assert noticed(rig) == set(holders)
    move(rig, *holders)
    assert small in rig.running()
