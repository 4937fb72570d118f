"""What tags, `where`, lists of requests and `affinity` accept."""

import pytest

from celery_allot.model.amounts import UNIT
from celery_allot.model.errors import ConfigError
from celery_allot.model.request import build_request, check_declared
from celery_allot.model.settings import Settings
from celery_allot.model.tags import host_tags, lack_in_a_clause
from celery_allot.publish.shaping import time_limit_of
from celery_allot.worker.host import gpus

LABELS = {"db": {"total": 2}, "hook:*": {"total": 1, "ordered": True}}
SETTINGS = Settings.load({"allot_labels": LABELS}.get)
EITHER = [{"gpu": 1}, {"cpu": 8}]


def request(declared, call=None, **arguments):
    return build_request(SETTINGS, "job", declared, call or {}, lambda: arguments)


def test_a_flag_outranks_the_most_specific_pattern_which_outranks_detection():
    patterns = {"*": {"a": "any", "b": "any", "c": "any"}, "gpu-*": {"b": "gpu", "c": "gpu"}}
    tags = host_tags(patterns, "gpu-1", [" c = x=y "], {"a": "found", "d": "found"})
    assert tags == {"a": "any", "b": "gpu", "c": "x=y", "d": "found"}


@pytest.mark.parametrize("flags", [["region"], ["=eu"], ["region="], ["a=1", "a=2"], ["a=x\ny"]])
def test_a_malformed_tag_is_refused(flags):
    with pytest.raises(ConfigError, match="--tag"):
        host_tags({}, "a", flags, {})


@pytest.mark.parametrize(
    ("call", "where"),
    [
        (None, {"region": ["eu", "uk"], "ssd": ["true"]}),
        ({"region": None, "rack": 7}, {"rack": ["7"], "ssd": ["true"]}),
        (False, {}),
    ],
)
def test_a_calls_where_replaces_the_tasks_tag_by_tag(call, where):
    assert request({"where": {"ssd": True, "region": ("uk", "eu")}}, {"where": call}).where == where


@pytest.mark.parametrize(
    ("declared", "call", "options"),
    [
        (EITHER, None, EITHER),
        (EITHER, {"db": 1}, [{"gpu": 1, "db": 1}, {"cpu": 8, "db": 1}]),
        ({"db": 1}, EITHER, [{"gpu": 1, "db": 1}, {"cpu": 8, "db": 1}]),
        (EITHER, [{"cpu": 2}], [{"cpu": 2}]),
        ([{"gpu": 1}, {"gpu": 1}, {}], None, [{"gpu": 1}, {}]),
    ],
)
def test_a_calls_resources_are_laid_over_each_request_of_a_list(declared, call, options):
    found = request({"resources": declared}, {"resources": call}).options
    assert [{x: n / UNIT for x, n in each.needs.items()} for each in found] == options


@pytest.mark.parametrize(
    ("declared", "complaint"),
    [
        ({"where": "eu"}, "must be a table"),
        ({"where": {"region": []}}, "lists 0 values"),
        ({"where": {"region": 1.5}}, "Write text"),
        ({"resources": [{"cpu": 1}] * 9}, "from 1 to 8"),
        ({"resources": ["gpu"]}, "request 1 of resources"),
        ({"resources": [{"gpu": 1}, {"cpus": 1}]}, "Did you mean 'cpu'"),
        ({"resources": [{"hook:{model}": 1}, {"cpu": 1}]}, "only some of its requests"),
        ({"resources": [{"memory": "1GB"}, {"cpu": 1}], "memory_up_to": "2GB"}, "and a list"),
        ({"affinity": True}, "Write text"),
        ({"affinity": "{modle}"}, "Did you mean 'model'"),
    ],
)
def test_a_misuse_is_caught_without_a_call(declared, complaint):
    with pytest.raises(ConfigError, match=complaint):
        check_declared(SETTINGS, "job", declared, ["model"])


def test_each_fraction_of_a_gpu_has_its_own_set_up():
    half, quarter, one, two = (
        request({"affinity": "x", "resources": {"gpu": n}}).affinity for n in (0.5, 0.25, 1, 2)
    )
    assert len({half, quarter, one}) == 3 and one == two


def test_affinity_places_a_task_by_its_key():
    one, other = (request({"affinity": "{model.name}"}, model={"name": x}) for x in "ab")
    assert one.placed and one.needs == other.needs and one.affinity != other.affinity


@pytest.mark.parametrize("limits", [None, [], ["9", 1], [float("inf"), None], [-1, None], "x"])
def test_a_time_limit_that_is_no_number_counts_as_none(limits):
    assert time_limit_of({"timelimit": limits}) is None


def test_a_short_name_of_a_gpu_is_answered_with_the_long_one():
    lack = lack_in_a_clause({"gpu_model": ["a100"]}, [{"gpu_model": "NVIDIA A100-SXM4-40GB"}])
    assert lack == "no host has gpu_model=a100 (did you mean 'NVIDIA A100-SXM4-40GB'?)"


@pytest.mark.parametrize(
    ("ids", "order", "model"),
    [(["GPU-b"], "", "T4"), (["1"], "PCI_BUS_ID", "T4"), (["1"], "", None), ([], "", None)],
)
def test_gpu_model_is_detected_only_where_it_is_certain(monkeypatch, ids, order, model):
    devices = [gpus._Device("GPU-a", "A100", None), gpus._Device("GPU-b", "T4", None)]
    monkeypatch.setattr(gpus, "_devices", lambda: devices)
    assert gpus.gpu_model(ids, {"CUDA_DEVICE_ORDER": order}) == model
