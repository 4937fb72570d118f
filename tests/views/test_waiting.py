import pytest

from celery_allot.ledger.transitions import SECOND
from celery_allot.model.errors import ConfigError
from celery_allot.reports.tasks import STATES, TaskFilter
from celery_allot.reports.waiting import filter_of


def every(scene, limit=3, search="", **options):
    cursor, found, wanted = None, [], filter_of(scene.settings, search)
    while True:
        page = scene.views.waiting(wanted, cursor=cursor, limit=limit, **options)
        assert len(page.tasks) <= limit
        found += [task.id for task in page.tasks]
        if not (cursor := page.next):
            return found


@pytest.fixture
def sent(scene):
    scene.join("a")
    scene.run({"db": 2})
    return {
        "cap": [scene.send({"db": 1}) for _ in range(5)],
        "unknown_task": [scene.send({"cpu": 1}, name="shop.Typo") for _ in range(3)],
        "too_big": scene.send_gang([{"cpu": 1}] * 2)[:1],
        "eta": [scene.send({"big_ram": 1}, delay=(3600 + n) * SECOND) for n in range(4)],
    }


@pytest.mark.parametrize("limit", [1, 3, 9, 50])
def test_pages_give_each_waiting_request_once_in_order(scene, sent, limit):
    assert every(scene, limit) == [id for ids in sent.values() for id in ids]


def test_each_group_of_the_status_can_be_listed(scene, sent):
    groups = scene.views.status().reasons

    assert {group.kind: every(scene, reason=group.summary) for group in groups} == sent
    assert {group.kind: every(scene, reason=group.kind) for group in groups} == sent


def test_a_search_takes_a_whole_name_or_label_and_counts_each_state(scene, sent):
    assert every(scene, search=" shop.Typo ") == sent["unknown_task"]
    assert every(scene, search="big_ram") == sent["eta"]
    assert every(scene, search="big_r") == every(scene, search="shop.typo") == []
    assert every(scene, 5, "db", states=STATES) == [*sent["cap"], *scene.leases]
    assert scene.views.count(TaskFilter("db")).total == {"waiting": 5, "delayed": 0, "running": 1}
    assert scene.views.count(TaskFilter()).total == {"waiting": 9, "delayed": 4, "running": 1}


def test_one_key_among_thousands_is_on_the_first_page(scene):
    ids = [scene.send({f"tenant:{number}.": 1}) for number in range(2500)]

    for number in (0, 1234, 2499):
        page = scene.views.waiting(TaskFilter(f"tenant:{number}."))
        assert ([task.id for task in page.tasks], page.next) == ([ids[number]], None)


def test_a_cursor_that_was_never_given_is_refused(scene):
    with pytest.raises(ConfigError, match="first page"):
        scene.views.waiting(cursor="l--1-0")


def test_a_waiting_tasks_message_can_be_read(scene):
    id = scene.send({"db": 1})

    assert scene.views.message(id) == f"message of {id}".encode()
    assert scene.views.message("never-sent") is None


def test_a_head_that_no_host_fits_is_told_from_the_smaller_calls_of_its_line(scene):
    scene.join("a", cpu=4)
    scene.run({"cpu": 4})
    huge, *small = (scene.send({"cpu": amount}, varies=True) for amount in (64, 2, 3))

    reasons = {x.kind: (x.count, x.id) for x in scene.views.status().reasons}
    assert reasons == {"too_big": (1, huge), "hosts_full": (2, small[0])}
    assert every(scene, limit=1) == [huge, *small]
    assert every(scene, limit=1, reason="hosts_full") == small
    assert [(x.calls, x.id) for x in scene.views.stranded()] == [(1, huge)]
