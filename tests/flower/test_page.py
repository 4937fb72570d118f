"""The page in Chromium, on real workers, behind a login and a URL prefix."""

import json
import re

import pytest
from celery.exceptions import TaskRevokedError
from playwright.sync_api import expect

from celery_allot import gang
from celery_allot.local import LocalCluster
from tests.flower import studio
from tests.flower.support import APP, LOGIN, ask

FLOWER_CONFIG = """
def format_task(task):
    task.kwargs = task.kwargs.replace("hunter2", "***")
    return task
"""


@pytest.fixture(scope="module")
def module_cluster(tmp_path_factory):
    config = tmp_path_factory.mktemp("flower") / "config.py"
    config.write_text(FLOWER_CONFIG)
    with LocalCluster(APP, {"a": {"gpu": ["0", "1"]}, "b": {"memory": "8GB"}}) as cluster:
        flower = cluster.start_flower(
            "--basic_auth=me:secret", "--url_prefix=ops/flower", f"--conf={config}"
        )
        cluster.wait_until(lambda: len(workers_of(flower)) == 2)
        yield cluster


@pytest.fixture
def cluster(module_cluster):
    module_cluster.wait_until(lambda: not (x := studio.allot.status()).running + x.waiting)
    module_cluster.clear_records()
    return module_cluster


@pytest.fixture
def open_page(cluster, visit):
    def open_page(path="/allot", **options):
        login = {"username": "me", "password": "secret"}
        return visit(cluster.flower, f"/ops/flower{path}", http_credentials=login, **options)

    return open_page


def api(flower, path, **options):
    answer = ask(flower, f"/ops/flower{path}", LOGIN, **options)
    assert answer.status == 200, answer.text
    return json.loads(answer.text)


def workers_of(flower):
    return sorted(worker["hostname"] for worker in api(flower, "/workers?json=1")["data"])


def started(cluster, count):
    cluster.wait_until(lambda: len(cluster.runs()) >= count)


def meter(page, label, host=None):
    within = f".allot-host[data-key={host}]" if host else "#caps"
    return page.locator(f"{within} .allot-meter[data-key={json.dumps(label)}]")


def test_the_navbar_leads_to_a_page_that_follows_the_cluster(cluster, open_page, gate):
    page = open_page("/broker")
    page.get_by_role("link", name="Resources").click()

    expect(page.locator(".nav-link.active")).to_have_text("Resources")
    expect(meter(page, "db")).to_contain_text("0 / 2")
    expect(meter(page, "memory", "b")).to_contain_text("0B / 8GB")
    expect(meter(page, "gpu", "a")).to_contain_text("0 / 2")
    page.get_by_role("button", name="Drain a").focus()

    for _ in range(5):
        studio.query.delay(gate)
    for _ in range(2):
        gang([studio.render.s(gate)] * 2).delay()

    expect(meter(page, "db")).to_contain_text("2 / 2")
    expect(meter(page, "big_ram", "a")).to_contain_text("1 / 1")
    expect(page.locator("#running-count")).to_have_text("4")
    expect(page.locator(".allot-reason", has_text="db").locator(".allot-count")).to_have_text("3")
    expect(page.locator("#gangs .badge")).to_have_text(["held", "waiting"])
    expect(page.locator(".allot-lanes[data-key=b] [title^='studio.render']")).to_have_count(1)
    expect(page.get_by_role("button", name="Drain a")).to_be_focused()


def test_a_waiting_task_is_found_explained_and_revoked(cluster, open_page, gate):
    holders = [studio.query.delay(gate) for _ in range(2)]
    started(cluster, 2)
    kept, doomed = studio.query.delay(), studio.query.delay(day="Monday", password="hunter2")
    page = open_page()

    page.get_by_label("Find a task").fill(doomed.id)
    expect(page.locator("#waiting tbody tr")).to_have_count(1)
    page.locator("#waiting").get_by_role("button", name=doomed.id).click()

    dialog = page.get_by_role("dialog")
    for words in ("number 2 of 2", holders[0].id, holders[1].id, "'Monday'", "'password': '***'"):
        expect(dialog).to_contain_text(words)
    expect(page).to_have_url(re.compile(f"/ops/flower/allot\\?task={doomed.id}$"))
    dialog.get_by_role("button", name="Revoke").click()

    expect(page.locator(".toast")).to_contain_text("revoked")
    with pytest.raises(TaskRevokedError):
        doomed.get(timeout=45)
    open(gate, "w").close()
    kept.get(timeout=45)
    assert doomed.id not in [run.id for run in cluster.runs()]


def test_a_task_that_is_not_yet_due_is_listed_and_revoked(cluster, open_page):
    result = studio.query.apply_async(countdown=3600)
    page = open_page()

    expect(page.locator("#delayed-count")).to_have_text("1")
    page.locator("#reasons").get_by_role("button", name="ETA").click()
    page.locator("#waiting").get_by_role("button", name=result.id).click()
    page.get_by_role("button", name="Revoke").click()

    expect(page.locator("#delayed-count")).to_have_text("0")
    with pytest.raises(TaskRevokedError):
        result.get(timeout=45)


def test_a_running_task_is_explained_but_not_revoked(cluster, open_page, gate):
    result = studio.query.delay(gate)
    cluster.wait_until(lambda: result.id in api(cluster.flower, "/api/tasks"))
    started(cluster, 1)

    page = open_page(f"/allot?task={result.id}")
    refusal = ask(cluster.flower, "/ops/flower/allot/revoke", LOGIN, {"id": result.id})

    expect(page.get_by_role("dialog")).to_contain_text(f"running on {cluster.runs()[0].host}")
    expect(page.get_by_role("button", name="Revoke")).to_have_count(0)
    assert (refusal.status, refusal.text[:19]) == (400, "Only a waiting task")
    page.get_by_role("link", name="Open in Tasks").click()
    expect(page.locator(".task-uuid-value")).to_contain_text(result.id)


def test_a_cap_raised_on_the_page_starts_waiting_tasks(cluster, open_page, gate):
    for _ in range(4):
        studio.query.delay(gate)
    page = open_page()

    meter(page, "db").click()
    page.get_by_label("Amount").fill("-1")
    page.keyboard.press("Enter")
    expect(page.get_by_role("dialog").get_by_role("alert")).to_contain_text("cannot be negative")
    page.get_by_label("Amount").fill("3")
    page.keyboard.press("Enter")

    started(cluster, 3)
    expect(meter(page, "db")).to_contain_text(re.compile("3 / 3.*set live", re.DOTALL))
    assert cluster.peak("db") == 3

    meter(page, "db").click()
    page.get_by_role("button", name="Reset to declared").click()
    expect(meter(page, "db")).to_contain_text("3 / 2")


def test_a_host_drained_on_the_page_takes_no_work_until_it_is_resumed(cluster, open_page, gate):
    page = open_page()
    page.get_by_role("button", name="Drain a").click()
    expect(page.locator(".allot-host[data-key=a] .badge")).to_have_text("drained")

    for _ in range(2):
        studio.render.delay(gate)
    started(cluster, 1)
    assert (cluster.runs()[0].host, studio.allot.status().waiting) == ("b", 1)

    page.get_by_role("button", name="Resume a").click()
    started(cluster, 2)
    assert cluster.runs()[1].host == "a"


def test_markup_in_keys_ids_and_arguments_stays_text(cluster, open_page, gate):
    markup = '<b id="made">it\'s & {{ 1 }}</b>'
    customer = f"{markup}\n "
    studio.sync.delay(gate, customer)
    started(cluster, 1)
    studio.sync.apply_async([gate, customer], task_id=markup)
    page = open_page()

    page.locator("#waiting").get_by_role("button", name=markup).click()
    expect(page.locator("#why")).to_contain_text(f"tenant:{markup}")
    expect(page.locator("#arguments")).to_contain_text('<b id="made">')
    expect(page.locator("#made")).to_have_count(0)
    page.keyboard.press("Escape")

    page.locator("#caps .allot-meter", has_text=markup).click()
    page.get_by_label("Amount").fill("2")
    page.keyboard.press("Enter")
    expect(page.locator(".toast")).to_contain_text(markup)
    started(cluster, 2)
    expect(page.locator("#made")).to_have_count(0)
    studio.allot.reset_limit(f"tenant:{customer}")


def test_limits_hold_for_tasks_sent_through_flowers_api_and_flower_lists_them(cluster):
    flower, body = cluster.flower, json.dumps({"args": [0.1]})
    ids = [
        api(flower, f"/api/task/{way}/studio.{name}", body=body)["task-id"]
        for way in ("async-apply", "send-task")
        for name in ("query", "render")
        for _ in range(4)
    ]

    def listed():
        tasks = api(flower, "/api/tasks?state=SUCCESS")
        return tasks.keys() >= set(ids) and tasks

    tasks = cluster.wait_until(listed, timeout=60)
    assert cluster.peak("db") <= 2
    assert cluster.peak("big_ram", host="a") <= 1
    assert cluster.peak("big_ram", host="b") <= 1
    assert {x: (tasks[x]["worker"], tasks[x]["result"]) for x in ids} == {
        run.id: (f"w@{run.host}", repr(f"done on {run.host}")) for run in cluster.runs()
    }
    assert {tasks[x]["name"] for x in ids} == {"studio.query", "studio.render"}


def test_tasks_that_end_without_a_worker_make_no_phantom_workers(cluster, gate):
    studio.sync.delay(gate)
    revoked, expired = studio.sync.delay(), studio.sync.apply_async(expires=0.2)

    api(cluster.flower, f"/api/task/revoke/{revoked.id}", form={})

    ended = {revoked.id, expired.id}
    cluster.wait_until(lambda: api(cluster.flower, "/api/tasks?state=REVOKED").keys() >= ended)
    assert workers_of(cluster.flower) == ["w@a", "w@b"]
    assert sorted(api(cluster.flower, "/api/workers?refresh=1")) == ["w@a", "w@b"]
