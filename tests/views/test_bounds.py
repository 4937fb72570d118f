"""Views go in short steps, and a backlog does not add to them."""

import re

from celery_allot.ledger.client import Client
from celery_allot.ledger.reader import PAGE
from celery_allot.ledger.schema.obstacles import HostsReply
from celery_allot.local import RedisServer
from celery_allot.model.amounts import UNIT
from celery_allot.reports import Views, lines
from tests.support.scene import Scene


class Counting(Client):
    """Notes the number of items in each reply."""

    def commands(self, commands):
        replies = super().commands(commands)
        self.sizes += map(_items, replies)
        return replies

    def run(self, name, *arguments):
        reply = super().run(name, *arguments)
        self.sizes.append(len(HostsReply.decode(reply).hosts) if name == "explain_hosts" else 1)
        return reply


def _items(reply):
    return sum(map(_items, reply)) if isinstance(reply, list) else 1


def cost(scene, read):
    client = Counting(scene.client.address, scene.client.keys, timeout=30)
    client.sizes = []
    read(Views(client, scene.settings))
    client.close()
    return client.sizes


def everything(id):
    return lambda views: (views.status(), views.why(id), views.waiting(), views.metrics())


def test_a_longer_line_costs_nothing_more(scene):
    scene.join("a")
    scene.run({"db": 2})
    costs = []
    for count in (100, 2000):
        last = [scene.send({"db": 1}) for _ in range(count)][-1]
        scene.views.status()
        costs.append(cost(scene, everything(last)))

    assert costs[0] == costs[1]
    assert scene.views.why(last).place.position == 2100


def test_many_hosts_leases_and_lines_are_read_a_page_at_a_time():
    # A scan returns a small table whole, and which are small depends on the server's settings.
    with RedisServer(["--hash-max-listpack-entries", "128"]) as server:
        scene = Scene(server.url())
        for number in range(200):
            scene.join(f"node-{number}", cpu=1)
        for _ in range(200):
            scene.send({"cpu": 1})
        last = [scene.send({"cpu": 1, f"tenant:{key}": 1}) for key in range(1300)][-1]

        sizes = cost(scene, everything(last))
        status = scene.views.status()

    assert max(sizes) < 3 * PAGE
    assert status.waiting == 1300
    assert 0 < sum(group.count for group in status.reasons) < 1300
    assert "of the 1,300 waiting requests" in str(status)


def test_one_host_among_many_is_found_a_few_at_a_time(scene):
    for number in range(3 * PAGE):
        scene.join(f"node-{number:03}", cpu=16 if number == 217 else 1)
    scene.ledger.drain("node-217", True)
    waiter, gang = scene.send({"cpu": 8}), scene.send_gang([{"cpu": 8}] * 2)[0]

    sizes = cost(scene, lambda views: (views.why(waiter), views.why(gang)))

    assert max(sizes) < 3 * PAGE
    assert "node-217 would do, but is draining" in str(scene.views.why(waiter))
    assert "only 1 of 300 known hosts is big enough" in str(scene.views.why(gang))


def test_a_status_stops_asking_hosts_and_still_counts_every_request(scene, monkeypatch):
    monkeypatch.setattr(lines, "_HOST_ANSWERS", 3)
    scene.join("a")
    last = [scene.send({"cpu": cpu}) for cpu in range(5, 15)][-1]

    counts = {group.summary: group.count for group in scene.views.status().reasons}

    assert sum(counts.values()) == 10
    assert counts.keys() == {"no host is big enough", "no host takes it now"}
    assert scene.kinds(last) == ["too_big"]


def test_views_write_nothing_even_while_hosts_are_out_of_date(scene):
    def changes():
        return re.search(rb"rdb_changes_since_last_save:(\d+)", scene.client.command("INFO"))[1]

    for number in range(60):
        scene.join(f"node-{number:02}")
    waiter = scene.send({"cpu": 8, "db": 1})
    scene.claim()
    scene.set_limit("cpu", 2 * UNIT, "node-*")
    before = changes()

    everything(waiter)(scene.views)

    assert changes() == before
