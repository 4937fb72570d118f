"""Calls with one unique key run once, and each of their senders gets what it asked for."""

import pytest
from celery import chord, group
from celery.exceptions import ChordError, TaskRevokedError, TimeLimitExceeded
from celery.result import GroupResult, ResultSet
from kombu.exceptions import EncodeError

from celery_allot import LeaseLost, gang, reserve
from tests.support.desk import (
    allot,
    app,
    echo,
    errback,
    here,
    late,
    linked,
    mute,
    placed,
    sync,
    threaded,
)
from tests.support.gates import Gate, values
from tests.support.versions import since_celery_5_7

DAY = 86400


def crowd(desk, stranger, first):
    """A duplicate by every way in, each with an id of its own."""
    assert sync.delay("k", "second").id == first.id
    results = [desk.with_id(sync, "k", "second"), *group([sync.s("k", "second")] * 1).delay()]
    results.append(sync.apply_async(["k", "second"], link_error=errback.s(tag="own")))
    far = stranger.send_task(sync.name, ["k", "second"])
    desk.wait_until(lambda: first.id in allot.why(far.id).text)
    assert allot.status().waiting == len(list(allot.tasks())) == 1
    return [*results, app.AsyncResult(far.id)]


@since_celery_5_7("wake two objects that wait for one result")
def test_a_saved_group_with_duplicates_is_restored_whole(desk):
    sent = group(sync.s(key) for key in "aabca").delay()
    listed = group([sync.s(key) for key in "aabca"]).delay()
    for each in (sent, listed):
        each.save()
    desk.open()

    for each in (GroupResult.restore(sent.id, app=app), GroupResult.restore(listed.id, app=app)):
        assert [key for key, _ in each.get(30)] == list("aabca")
    assert [key for key, _ in listed.get(30)] == list("aabca")
    assert len(desk.written("ran")) == 3


def test_results_that_share_an_id_can_be_joined(desk):
    joined = ResultSet([sync.delay(key) for key in "aabca"], app=app)
    GroupResult("by hand", [sync.delay(key) for key in "dde"], app=app).save()
    desk.open()

    assert [key for key, _ in joined.get(30)] == list("aabca")
    assert [key for key, _ in GroupResult.restore("by hand", app=app).get(30)] == list("dde")


@pytest.mark.parametrize(
    ("task", "how", "value"),
    [
        *((task, "return", ["k", "return"]) for task in (sync, threaded)),
        *((sync, how, ["k", how]) for how in ("retry", "retry far")),
        (late, "reject", ["k", "reject"]),
        *((sync, how, how) for how in ("replace placed", "replace ordinary", "replace slow")),
        (sync, "replace chain", "replace chain"),
        (sync, "replace group", ["replace group"]),
    ],
    ids=lambda given: getattr(given, "name", given if isinstance(given, str) else ""),
)
def test_every_id_gets_the_result(desk, stranger, task, how, value):
    first = task.delay("k", how)
    others = crowd(desk, stranger, first)
    desk.open()

    assert values([first, *others]) == [value] * 5
    assert {how for _, how in desk.written("ran")} == {how}


@pytest.mark.parametrize(
    ("how", "options", "error"),
    [
        ("raise", {}, KeyError),
        ("die", {}, LeaseLost),
        ("hang", {"time_limit": 0.2}, TimeLimitExceeded),
        ("no json", {}, EncodeError),
    ],
)
def test_every_id_gets_the_failure_and_every_errback_fires(desk, stranger, how, options, error):
    first = sync.apply_async(["k", how], link_error=errback.s(tag="first"), **options)
    others = crowd(desk, stranger, first)
    desk.open()

    for result in (first, *others):
        with pytest.raises(error):
            result.get(30)
        assert result.traceback == first.traceback
    desk.drain()
    told = [("first", first.id, error.__name__), ("own", others[2].id, error.__name__)]
    assert sorted(desk.written("errback")) == told


@pytest.mark.parametrize("how", ["waiting", "running", "by its task"])
def test_every_id_gets_the_revoke(desk, stranger, how):
    first = sync.delay("k", "hang")
    others = crowd(desk, stranger, first)
    if how == "running":
        desk.open()
        desk.wait_until(lambda: desk.written("ran"))
    if how == "by its task":
        allot.revoke(task=sync)
    else:
        first.revoke(terminate=True)

    for result in (first, *others):
        with pytest.raises(TaskRevokedError):
            result.get(30)


def test_every_id_gets_the_latest_expiry(desk):
    first = sync.apply_async(["k"], countdown=DAY, expires=1)
    second = desk.with_id(sync, "k", countdown=DAY, expires=1.5)

    for result in (first, second):
        with pytest.raises(TaskRevokedError, match="expired"):
            result.get(30)


def test_a_purge_takes_the_merged_calls_too(desk, stranger):
    first = sync.delay("k")
    others = crowd(desk, stranger, first)

    app.control.purge()

    desk.drain()
    assert {result.state for result in (first, *others)} == {"PENDING"}


def test_every_id_gets_the_state_of_a_task_that_raises_ignore(desk):
    sync.delay("k", "ignore")
    second = desk.with_id(sync, "k", link=linked.s("second"))
    desk.open()

    desk.drain()
    assert (second.state, second.info, desk.written("linked")) == ("SKIPPED", {"key": "k"}, [])


@pytest.mark.parametrize("how", ["by its id", "by its stamp"])
def test_revoking_a_merged_id_leaves_the_call_to_the_others(desk, how):
    first, kept = sync.delay("k"), desk.with_id(sync, "k")
    signature = sync.s("k").set(link=linked.s("revoked"))
    signature.stamp(batch=how)
    revoked = signature.delay()
    if how == "by its id":
        revoked.revoke(terminate=True)
    else:
        app.control.revoke_by_stamped_headers({"batch": how})
    desk.open()

    assert values([first, kept]) == [["k", "return"]] * 2
    desk.drain()
    assert (revoked.state, desk.written("linked")) == ("REVOKED", [])


def test_why_follows_a_merged_id(desk):
    first, second = sync.delay("k"), desk.with_id(sync, "k")

    why = allot.why(second.id)
    assert (why.id, why.state) == (second.id, "waiting")
    assert f"merged into {first.id}" in why.text
    assert [x.kind for x in why.reasons] == [x.kind for x in allot.why(first.id).reasons] != []
    assert "also goes to 1 call merged into it" in str(allot.why(first.id))
    desk.open()
    desk.drain()
    assert "it was merged into another call" in allot.why(second.id).text


def test_a_call_for_now_does_not_wait_for_tomorrow(desk):
    first = sync.apply_async(["k", "first"], countdown=DAY)
    sync.apply_async(["k"], countdown=2 * DAY)
    assert allot.why(first.id).estimated_start < allot.why(first.id).now + DAY + 1
    second = sync.delay("k", "second")
    desk.open()

    assert values([first, second]) == [["k", "first"]] * 2


@pytest.mark.parametrize("expires", [None, DAY])
def test_a_call_does_not_expire_for_another_senders_sake(desk, expires):
    first = sync.apply_async(["k", "retry"], expires=1)
    second = sync.apply_async(["k"], expires=expires)
    with pytest.raises(TaskRevokedError):
        sync.apply_async(["witness"], expires=1.1).get(30)
    desk.open()

    assert values([first, second]) == [["k", "retry"]] * 2


def test_the_highest_priority_counts(desk):
    others = [sync.apply_async([key], priority=6) for key in "ab"]
    first = sync.apply_async(["k", "priority"], priority=9)
    for priority in (3, 9):
        sync.apply_async(["k"], priority=priority)
    desk.open()

    assert values([first, *others])[0] == 3
    assert [key for key, _ in desk.written("ran")] == ["k", "a", "b"]


@pytest.mark.parametrize("how", ["return", "retry"])
@since_celery_5_7("heed a call's ignore_result")
def test_a_result_is_stored_if_any_sender_wants_it(desk, stranger, how):
    mute.delay("a", how), sync.apply_async(["b", how], ignore_result=True)
    wanted = [mute.apply_async(["a"], ignore_result=False), sync.delay("b")]
    wanted.append(desk.with_id(sync, "b"))
    unwanted = mute.delay("c"), desk.with_id(mute, "c")
    desk.open()

    assert values(wanted) == [["a", how], ["b", how], ["b", how]]
    desk.drain()
    assert {result.state for result in unwanted} == {"PENDING"}


@pytest.mark.parametrize("how", ["return", "no json", "raise"])
def test_links_and_errbacks_need_no_stored_result(desk, how):
    mute.delay("k", how)
    link = linked.s("own") if how == "return" else None
    second = mute.apply_async(["k"], link=link, link_error=errback.s(tag="own"))
    desk.open()

    desk.drain()
    if link:
        assert desk.wait_until(lambda: desk.written("linked")) == [("own", ["k", how])]
    assert desk.written("errback") == [("own", second.id, "KeyError")] * (how == "raise")


def test_a_duplicate_keeps_its_links_its_chain_and_its_chord(desk, stranger):
    first, value = sync.delay("k"), ["k", "return"]
    sync.apply_async(["k"], link=[linked.s("a"), linked.s("b")])
    far = stranger.send_task(sync.name, ["k"], link=linked.s("c"))
    later = echo.s("k") | sync.s()
    step = later.freeze()
    canvases = [sync.s("k") | placed.s(), sync.s("k") | here.s(), later]
    canvases.append(chord([sync.s("k"), sync.s("j"), sync.s("j")], echo.s()))
    results = [canvas.delay() for canvas in canvases]
    desk.wait_until(lambda: all(first.id in allot.why(x.id).text for x in (far, step)))
    desk.open()

    assert values(results) == [value, "a", value, [value, ["j", "return"], ["j", "return"]]]
    desk.wait_until(lambda: len(desk.written("linked")) == 3)
    assert sorted(desk.written("linked")) == [(tag, value) for tag in "abc"]
    assert len(desk.written("ran")) == 2


def test_the_canvas_of_a_duplicate_fails_with_the_first_call(desk):
    sync.delay("k", "raise")
    chained, joined = (sync.s("k") | echo.s()).delay(), chord([sync.s("k")] * 1, echo.s()).delay()
    desk.open()

    with pytest.raises(KeyError):
        chained.get(30)
    with pytest.raises((ChordError, KeyError)):
        joined.get(30)


def test_the_same_id_twice_is_one_call_with_both_links(desk):
    first = sync.apply_async(["k"], link=linked.s("a"))
    for link in (None, linked.s("b")):
        sync.apply_async(["k", "second"], task_id=first.id, link=link)
    assert "merged into it" in str(allot.why(first.id))
    desk.open()

    assert first.get(30) == ["k", "return"]
    desk.wait_until(lambda: len(desk.written("linked")) == 2)
    assert len(desk.written("ran")) == 1


def test_members_of_a_gang_all_run(desk):
    sync.delay("k")
    members = gang([sync.s("k", how).set(resources={"desk": 0}) for how in "xy"], "pack").delay()
    desk.open()

    assert members.get(30) == [["k", "x"], ["k", "y"]]


def test_a_borrower_is_not_merged_into_a_call_that_waits_for_its_lender(desk):
    desk.open()
    with reserve([{"desk": 1}]):
        outside = sync.apply_async(["k", "outside"], within=False)
        assert sync.delay("k", "inside").get(30) == ["k", "inside"]
    assert outside.get(30) == ["k", "outside"]


def test_a_corrected_call_takes_over_from_a_retry(desk):
    bad = sync.apply_async(["k", "bad"], link=linked.s("bad"))
    beside = desk.with_id(sync, "k")
    desk.open()
    desk.wait_until(lambda: [x.state for x in allot.tasks()] == ["delayed"])

    corrected = sync.delay("k", "corrected")

    assert values([corrected, bad, beside]) == [["k", "corrected"]] * 3
    assert desk.wait_until(lambda: desk.written("linked")) == [("bad", ["k", "corrected"])]


@pytest.mark.parametrize(("task", "how"), [(sync, "bad"), (sync, "retry far"), (late, "reject")])
def test_a_further_attempt_gives_way_to_a_call_that_came_meanwhile(desk, tmp_path, task, how):
    first = task.delay("k", how, gate := Gate(tmp_path / "gate"))
    desk.open()
    desk.wait_until(lambda: desk.written("ran"))
    allot.drain("a")
    second = task.delay("k", "second")
    gate.open()
    desk.wait_until(lambda: f"merged into {second.id}" in allot.why(first.id).text)
    desk.open()

    assert values([first, second]) == [["k", "second"]] * 2
    assert desk.written("ran") == [("k", how), ("k", "second")]


def test_a_retry_that_is_not_unique_runs_beside_a_newer_call(desk, tmp_path):
    first = sync.delay("k", "retry apart", gate := Gate(tmp_path / "gate"))
    desk.open()
    desk.wait_until(lambda: desk.written("ran"))
    allot.drain("a")
    second = sync.delay("k", "second")
    gate.open()
    desk.wait_until(lambda: allot.status().waiting == 2)
    desk.open()

    assert values([first, second]) == [["k", "retry apart"], ["k", "second"]]


def test_a_key_that_is_sent_while_its_task_keeps_retrying_has_one_copy(desk):
    desk.open()
    sent = []
    while len(desk.written("ran")) < 30:
        sent.append(sync.delay("k", "again and again"))
        status = allot.status()
        assert status.waiting + status.delayed <= 1

    def is_corrected():
        sent.append(sync.delay("k", "corrected"))
        return ("k", "corrected") in desk.written("ran")

    desk.wait_until(is_corrected)
    results = {result.id: result for result in sent}.values()
    assert values(results) == [["k", "corrected"]] * len(results)
