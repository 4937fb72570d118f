"""What the demand counts and leaves out, on the real ledger."""

import json

import pytest

from celery_allot.fleet.places import Code
from celery_allot.ledger import backlog
from celery_allot.ledger.schema.requests import Within
from celery_allot.ledger.transitions import SECOND
from tests.support.scene import TASK, bundle

SMALL = {"quotas": {"cpu": 4, "memory": "16GB"}}
BIG = {"quotas": {"cpu": 16, "memory": "128GB"}}
GPU = {"quotas": {"cpu": 4, "gpu": 2}, "tags": {"region": "eu"}}


@pytest.fixture(params=["no worker has ever joined", "the last worker has left"])
def estate(request, new_estate):
    estate = new_estate({"small": SMALL})
    if "left" in request.param:
        estate.leave(estate.start("small").host)
    return estate


def reasons(estate):
    return " ".join(each.reason for each in estate.demand().unfit)


def test_the_hosts_that_it_asks_for_start_everything(estate):
    assert estate.wanted() == {"small": 0}
    estate.send_many(9, {"cpu": 1})
    estate.send_many(3, {"cpu": 1, "memory": "12GB"})
    assert estate.wanted() == {"small": 3}

    estate.meet_demand()
    estate.meet_demand()

    assert len(estate.leases) == 12
    assert [(x.in_use, x.new) for x in estate.demand().types] == [(len(estate.workers), 0)]
    for uid in list(estate.leases):
        estate.end(uid)
    assert estate.wanted() == {"small": 0}


@pytest.mark.parametrize(
    ("needs", "starts", "held"),
    [
        ({"db": 1}, 6, "cap"),
        ({"tenant:acme": 1}, 2, "cap"),
        ({"geocoder": 1}, 5, "rate"),
        ({"llm": 300}, 3, "budget"),
        ({"hooks:acme": 1}, 1, "order"),
    ],
)
def test_it_leaves_out_what_a_limit_holds_up(estate, needs, starts, held):
    estate.send_many(50, {"cpu": 4, **needs})
    demand = estate.demand()
    assert (demand.wanted, demand.held) == ({"small": starts}, {held: 50 - starts})

    estate.meet_demand()

    assert len(estate.leases) == starts
    assert estate.wanted() == {"small": starts}


@pytest.mark.parametrize("needs", [{"geocoder": 1}, {"llm": 200}])
def test_a_rate_or_a_budget_refills_with_no_worker_up(new_estate, needs):
    estate = new_estate({"small": {"quotas": {"cpu": 8}}})
    worker = estate.start("small")
    estate.send_many(20, {"cpu": 1, **needs})
    estate.claim()
    for uid in list(worker.held):
        worker.begin(uid)
        estate.end(uid)
    estate.leave(worker.host)
    assert estate.wanted() == {"small": 0}

    estate.pass_time(61)

    assert estate.demand().placeable == 5


def test_limits_set_live_count(estate):
    estate.send_many(50, {"cpu": 4, "db": 1})
    estate.ledger.set_limit("db", 9_000_000)
    assert estate.wanted() == {"small": 9}
    estate.ledger.set_quota("cpu", 0, "*")
    assert estate.wanted() == {"small": 0}


def test_a_pause_and_an_eta_hold_work_up_until_they_end_with_no_worker_up(estate):
    estate.send_many(2, {"cpu": 4, "tenant:acme": 1})
    estate.ledger.pause("tenant:*", 30)
    estate.send({"cpu": 4}, delay=60 * SECOND)
    demand = estate.demand()
    assert (demand.wanted, demand.held) == ({"small": 0}, {"pause": 2, "eta": 1})

    estate.pass_time(31)
    assert estate.wanted() == {"small": 2}
    estate.pass_time(30)
    assert (estate.wanted(), estate.demand().held) == ({"small": 3}, {})


def test_an_ordered_key_waits_behind_a_call_with_an_eta(new_estate):
    estate = new_estate({"small": SMALL})
    estate.leave(estate.start("small").host)
    estate.send({"hooks:acme": 1}, delay=60 * SECOND)
    estate.send({"hooks:acme": 1})

    assert estate.demand().held == {"order": 1, "eta": 1}


def test_a_cap_that_is_held_back_for_a_large_request_starts_no_host(new_estate):
    estate = new_estate({"small": SMALL})
    estate.start("small")
    first = [estate.run({"db": 2}) for _ in range(3)]
    estate.send({"db": 6})
    for uid in first[:2]:
        estate.send_many(3, {"db": 2})
        estate.end(uid)
    estate.end(first[2])
    estate.claim()
    before = len(estate.leases)

    estate.start("small")
    estate.claim()

    assert len(estate.leases) == before
    assert estate.demand().placeable == 0


def test_per_host_labels_spread_work(estate):
    estate.send_one_per_host(3, {})
    assert estate.wanted() == {"small": 3}
    estate.send_many(10, {"site:a": 1})
    estate.send_many(4, {"site:b": 1})
    assert estate.wanted() == {"small": 5}


def test_fractions_of_devices_do_not_add_up_across_devices(new_estate):
    estate = new_estate({"gpu": GPU})
    estate.send_many(6, {"gpu": 0.6})

    assert estate.wanted() == {"gpu": 3}


def test_slots_bound_tasks_that_ask_nothing_of_a_host_and_threads_have_their_own(new_estate):
    estate = new_estate({"small": SMALL}, labels={"api": {"total": 1000}})
    estate.send_many(250, {"api": 1, "thread_slots": 1})
    assert estate.wanted() == {"small": 2}
    estate.send_many(12, {"api": 1})
    assert estate.wanted() == {"small": 3}


def test_a_type_with_no_cpu_learns_its_slots_from_its_first_host(new_estate):
    estate = new_estate({"small": {"quotas": {"memory": "16GB"}}})
    estate.send_many(6, {"db": 1})
    assert estate.wanted() == {"small": 1}

    estate.start("small", flags=["slots=2"])

    assert estate.wanted() == {"small": 3}


def test_it_takes_the_fewest_hosts_and_then_the_type_listed_first(new_estate):
    estate = new_estate({"small": SMALL, "big": BIG})
    estate.send_many(3, {"cpu": 1})
    assert estate.wanted() == {"small": 1, "big": 0}
    estate.send_many(16, {"cpu": 1})
    assert estate.wanted() == {"small": 1, "big": 1}


def test_min_and_max_bound_it(new_estate):
    estate = new_estate({"small": SMALL | {"min": 2, "max": 3}, "big": BIG | {"max": 0}})
    assert estate.wanted() == {"small": 2, "big": 0}
    estate.meet_demand()
    assert [(len(x.kept), x.new) for x in estate.demand().types] == [(2, 0), (0, 0)]

    estate.send_many(20, {"cpu": 1})

    assert (estate.wanted(), estate.demand().over_max) == ({"small": 3, "big": 0}, 8)


def test_tags_and_queues_choose_the_type(new_estate):
    estate = new_estate({"small": SMALL, "gpu": GPU, "mail": SMALL | {"queues": ["mail"]}})
    estate.send_many(5, {"cpu": 1}, where={"region": ["eu", "uk"]})
    estate.send_many(1, {"cpu": 1}, queue="mail")

    assert estate.wanted() == {"small": 0, "gpu": 2, "mail": 1}
    estate.meet_demand()
    assert len(estate.leases) == 6


def test_a_list_of_requests_overflows_to_its_later_ones(new_estate):
    estate = new_estate({"gpu": {"quotas": {"gpu": 2}, "max": 1}, "small": SMALL})
    estate.send_many(5, {"gpu": 1}, alternatives=[{"cpu": 4}])

    assert estate.wanted() == {"gpu": 1, "small": 3}


@pytest.mark.parametrize(
    ("strategy", "hosts"), [("strict_spread", 3), ("spread", 2), ("pack", 2), ("strict_pack", 2)]
)
def test_gangs_get_the_hosts_that_their_strategy_needs(estate, strategy, hosts):
    for _ in range(2):
        estate.send_gang([{"cpu": 1}] * 3, strategy)
    assert estate.wanted() == {"small": hosts}

    estate.meet_demand()

    assert len(estate.leases) == 6


def test_no_host_is_started_for_part_of_a_gang(new_estate):
    estate = new_estate({"small": SMALL | {"max": 6}})
    for _ in range(3):
        estate.send_gang([{"cpu": 4}] * 4)
    assert (estate.wanted(), estate.demand().over_max) == ({"small": 4}, 2)
    estate.send_many(4, {"cpu": 1})
    assert estate.wanted() == {"small": 5}


def test_a_gang_counts_on_the_idle_hosts_and_on_those_of_no_type(new_estate):
    estate = new_estate({"small": SMALL | {"max": 3}})
    estate.join("head", big_ram=1)
    idle = estate.start("small")
    estate.reserve([{"big_ram": 1}, *[{"cpu": 4}] * 3])

    (row,) = estate.demand().types

    assert (row.wanted, row.kept, row.new) == (3, (idle.host,), 2)


def test_a_borrower_needs_a_host_only_for_what_its_lender_lacks(new_estate):
    estate = new_estate({"small": SMALL, "gpu": GPU})
    estate.start("small")
    parent = estate.run({"cpu": 1, "db": 2})
    within = Within(uid=parent, token=estate.leases[parent]["token"])
    for needs in [{"cpu": 1}, {"db": 1, "gpu": 2}] * 3:
        estate.send(needs, within=within)

    assert estate.wanted() == {"small": 1, "gpu": 2}


def test_when_the_last_host_dies_one_is_wanted_to_settle_its_tasks(new_estate):
    estate = new_estate({"small": SMALL})
    estate.start("small", period=30)
    estate.run({"db": 6})
    estate.pass_time(31)
    assert [(x.up, x.new) for x in estate.demand().types] == [(0, 1)]

    estate.send_many(2, {"cpu": 4, "db": 3})

    assert [(x.up, x.new) for x in estate.demand().types] == [(0, 2)]


def test_work_that_names_a_host_asks_for_none(estate):
    estate.send({"cpu": 1}, on_host="ssd-*")

    assert (estate.wanted(), estate.demand().held) == ({"small": 0}, {"host": 1})


@pytest.mark.parametrize(
    ("needs", "options", "reason"),
    [
        ({"memory": "200GB"}, {}, "200GB memory on one host, but no host type has more than 16GB"),
        ({"big_ram": 1}, {}, "1 big_ram on one host, but no host type has a quota of it"),
        ({"gpu": 1, "memory": "1GB"}, {}, "No one host type has all of 1 gpu and 1GB memory"),
        ({"cpu": 1}, {"queue": "celary"}, "consumes the queue 'celary'. Did you mean 'celery'?"),
        ({}, {"where": {"regoin": ["eu"]}}, "type has the tag 'regoin'. Did you mean 'region'?"),
        ({}, {"where": {"region": ["EU"]}}, "No host type has region=EU. Did you mean 'eu'?"),
        ({"lisence": 1}, {}, "The label 'lisence' is not in allot_labels"),
    ],
)
def test_it_names_work_that_no_type_could_run(new_estate, needs, options, reason):
    estate = new_estate({"small": SMALL, "gpu": GPU})
    estate.send_many(2, needs, **options)

    demand = estate.demand()

    assert demand.wanted == {"small": 0, "gpu": 0}
    assert f"No type could run {TASK} (2 waiting)." in str(demand)
    assert reason in json.loads(json.dumps(demand.to_json()))["unfit"][0]["reason"]


def test_it_names_a_gang_that_is_larger_than_max(new_estate):
    estate = new_estate({"small": SMALL | {"max": 2}})
    estate.send_gang([{"cpu": 1}] * 3)

    assert estate.wanted() == {"small": 0}
    assert "Its 3 members need more hosts than the types' max allows" in reasons(estate)


@pytest.mark.parametrize(
    "fault", [{"flags": ["cpu=2"]}, {"tasks": ["other"]}, {"lifetime": 50 * SECOND}]
)
def test_a_type_whose_idle_host_cannot_run_the_work_gets_no_more(new_estate, fault):
    estate = new_estate({"small": SMALL})
    worker = estate.start("small", **fault)
    estate.send_many(5, {"cpu": 4}, time_limit=60 * SECOND)

    assert estate.wanted() == {"small": 0}
    assert f"its idle host {worker.host} lacks" in reasons(estate)


def test_a_host_that_lacks_a_task_is_not_kept_for_min(new_estate):
    estate = new_estate({"small": SMALL | {"min": 1}})
    estate.start("small", tasks=["other"])
    estate.send({"cpu": 1})

    assert [(x.wanted, x.kept) for x in estate.demand().types] == [(1, ())]


def test_a_host_near_its_wall_time_is_no_use_to_a_long_gang(new_estate):
    limits = {TASK: 60 * SECOND}
    estate = new_estate({"small": SMALL}, code=Code(time_limits=limits))
    estate.start("small", lifetime=100 * SECOND, time_limits=limits)
    estate.send_gang([{"cpu": 4}] * 2)
    assert estate.demand().types[0].new == 1

    estate.pass_time(50)

    assert estate.demand().types[0].new == 2


def test_of_many_keys_it_reads_a_sample_and_still_sees_the_rare_request(new_estate, monkeypatch):
    monkeypatch.setattr(backlog, "LINES_A_SAMPLE", 100)
    estate = new_estate({"small": SMALL, "gpu": GPU | {"max": 3}, "big": BIG | {"max": 2}})
    estate.leave(estate.start("small").host)
    for key in range(600):
        estate.send_many(3, {"cpu": 1, f"tenant:{key}": 1})
    estate.send_gang([{"memory": "100GB"}] * 2)
    estate.send({"gpu": 1})

    demand = estate.demand()

    assert demand.is_estimate
    assert (demand.placeable, demand.held) == (1202, {"cap": 600})
    assert demand.wanted == {"small": (1200 - 2 * 16 - 4) // 4, "gpu": 1, "big": 2}


def test_a_list_counts_as_the_requests_whose_labels_are_declared(estate):
    estate.send_many(2, {"licence": 1}, [{"cpu": 4}])

    assert (estate.wanted(), reasons(estate)) == ({"small": 2}, "")


def test_an_idle_host_is_not_kept_for_a_list_that_needs_newer_code(new_estate):
    estate = new_estate({"small": SMALL})
    estate.start("small")
    estate.send_many(1, {"gpu": 1}, [{"cpu": 1}], requires="definition:newer")

    assert estate.demand().types[0].kept == ()


def send_varied(estate, each_needs, **where):
    made = [estate.simulator.submission(bundle(x, **where), varies=True) for x in each_needs]
    for at in range(0, len(made), 24):
        estate.simulator.submit(*made[at : at + 24])


@pytest.mark.parametrize("amounts", [[1.5] * 16 + [3] * 300, [3] * 300 + [1.5] * 16])
def test_varying_amounts_are_counted_exactly_beside_many_other_lines(estate, amounts):
    estate.ledger.set_limit("db", 0)
    for key in range(800):
        estate.send({"db": 1, f"tenant:{key}": 1})
    send_varied(estate, ({"cpu": amount} for amount in [9, *amounts]))
    demand = estate.demand()

    assert demand.wanted == {"small": 308}
    assert [x.count for x in demand.unfit] == [1] and not demand.is_estimate


def test_a_sample_of_varying_amounts_is_of_the_whole_line_and_says_so(estate):
    send_varied(estate, ({"cpu": 2 if n < 2000 else 2 + n % 2 * 2} for n in range(6000)))
    demand = estate.demand()

    assert demand.wanted["small"] == pytest.approx(4000, rel=0.05) and demand.is_estimate


def test_one_call_that_fits_gets_a_host_among_thousands_that_do_not(estate):
    send_varied(estate, ({"cpu": 2 if n == 5999 else 9} for n in range(6000)))

    assert estate.wanted() == {"small": 1}


def test_an_ordered_call_behind_one_that_no_type_fits_asks_for_no_host(estate):
    send_varied(estate, ({"cpu": cpu, "hooks:acme": 1} for cpu in (9, 2, 3)))
    demand = estate.demand()

    assert (demand.wanted, demand.held) == ({"small": 0}, {"order": 2})


@pytest.mark.parametrize("too_big", [0, 1])
def test_calls_with_varying_amounts_count_as_batches(estate, too_big):
    amounts = [9] * too_big + [3 + n / 1000 for n in range(300)]
    send_varied(estate, ({"cpu": amount} for amount in amounts), batch=50)
    demand = estate.demand()

    assert demand.wanted == {"small": 6} and sum(x.count for x in demand.unfit) == too_big


@pytest.mark.parametrize(("each", "hosts"), [(50, 1), (5, 4)])
def test_a_batch_counts_with_the_sum_that_it_spends(estate, each, hosts):
    send_varied(estate, [{"cpu": 4, "llm": each}] * 500, batch=50)
    assert estate.wanted() == {"small": hosts}

    estate.meet_demand()
    assert estate.wanted() == {"small": hosts}


def test_a_batch_needs_the_most_of_each_quota_and_the_sum_of_a_budget(new_estate):
    estate = new_estate({"small": SMALL, "big": BIG})
    needs = [{"cpu": 3, "memory": "2GB"}] + [{"cpu": 2, "memory": "100GB"}] * 40
    send_varied(estate, needs, batch=50)
    assert estate.wanted() == {"small": 0, "big": 1}

    estate = new_estate({"small": SMALL})
    send_varied(estate, [{"cpu": 3, "llm": 5}] * 499 + [{"cpu": 4, "llm": 900}], batch=50)
    assert estate.wanted() == {"small": 4}


@pytest.mark.parametrize(("label", "too_much"), [("db", 7), ("llm", 50_000)])
def test_a_call_above_a_limit_takes_no_batch_out_of_the_demand(estate, label, too_much):
    send_varied(estate, [{"cpu": 3, label: 2}] * 20 + [{"cpu": 2, label: too_much}], batch=50)

    assert estate.wanted() == {"small": 1}
