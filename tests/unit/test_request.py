import json
from enum import Enum
from uuid import UUID

import pytest

from celery_allot.model.amounts import UNIT
from celery_allot.model.errors import ConfigError, UnknownLabel
from celery_allot.model.request import (
    SAME_HOST,
    Request,
    build_request,
    check_declared,
    describe_needs,
    is_templated,
    parse_bundle,
)
from celery_allot.model.settings import Settings

LABELS = {"db": {"total": 2}, "tenant:*": {"total": 3}, "port": {"per_host": ["a", "b"]}}
SETTINGS = Settings.load({"allot_labels": LABELS}.get)
TENANT = {"resources": {"tenant:{customer}": 1}}
GROWING = {"resources": {"memory": "1GB"}, "memory_up_to": "4GB"}


class Plan(Enum):
    FREE = "free"


def build(declared, call=None, **arguments):
    def bind():
        assert arguments, "arguments are bound only to fill in a key"
        return arguments

    return build_request(SETTINGS, "shop.job", declared, call or {}, bind)


def test_a_task_with_no_options_is_not_placed():
    assert not build({"resources": None, "one_per_host": False}, {"within": "r"}).placed
    assert not build({"resources": {"db": 1}}, {"resources": {"db": 0}}).placed
    assert build({"on_host": "gpu-[12]*"}).placed


def test_a_calls_resources_are_merged_over_the_tasks():
    request = build(
        {"resources": {"db": 1, "cpu": 2, "gpu": 1}},
        {"resources": {"cpu": 0.5, "gpu": 0, "memory": "4GB"}},
    )
    assert request == Request({"db": UNIT, "cpu": UNIT // 2, "memory": 4 * 10**9}, {"memory"})


def test_one_per_host_is_a_key_for_the_task_or_a_shared_name():
    declared = {"one_per_host": True}
    assert build(declared, {"one_per_host": None}).needs == {"one_per_host:shop.job": UNIT}
    assert build(declared, {"one_per_host": "x"}).needs == {"one_per_host:x": UNIT}
    assert build(declared, {"one_per_host": False}).needs == {}


def test_same_host_survives_json_and_false_drops_on_host():
    call = json.loads(json.dumps({"on_host": SAME_HOST}))
    assert build({"on_host": "a"}, call).on_host == SAME_HOST
    assert build({"on_host": "a"}, {"on_host": False}).on_host is None


@pytest.mark.parametrize(
    ("value", "key"),
    [
        *((text, text) for text in ("acme", "None", "{customer}", "a:b\n@", "café", "a*")),
        (7, "7"),
        (b"acme", "acme"),
        (Plan.FREE, "free"),
        (UUID(int=0), "00000000-0000-0000-0000-000000000000"),
    ],
)
def test_a_key_is_the_arguments_text(value, key):
    assert build(TENANT, customer=value).needs == {f"tenant:{key}": UNIT}


def test_the_key_star_is_not_its_family():
    labels = {label for key in ("*", "\ufffd002a") for label in build(TENANT, customer=key).needs}
    assert len(labels - {"tenant:*"}) == 2


def test_keys_that_are_not_valid_unicode_stay_apart_and_can_be_stored():
    keys = ["\ud800", "\ud801", "\ufffd", "\ufffdd800", "\\ud800", "?", "\udcc3\udca9", "é"]
    labels = {label.encode() for key in keys for label in build(TENANT, customer=key).needs}
    assert len(labels) == len(keys)


def test_two_templates_that_give_one_key_add_up():
    declared = {"resources": {"tenant:{payer}": 1, "tenant:{payee}": 1}}
    assert build(declared, payer="a", payee="a").needs == {"tenant:a": 2 * UNIT}
    assert build(declared, payer="a", payee="b").needs == {"tenant:a": UNIT, "tenant:b": UNIT}


def test_a_call_overrides_a_template_by_its_text_or_by_its_key():
    assert build(TENANT, {"resources": {"tenant:{customer}": 0}}).needs == {}
    assert build(TENANT, {"resources": {"tenant:a": 0}}, customer="a").needs == {}
    assert build(TENANT, {"resources": {"tenant:a": 2}}, customer="a").needs == {
        "tenant:a": 2 * UNIT
    }


def test_doubled_braces_are_text():
    declared = {"resources": {"tenant:{{x}}": 1}}
    assert build(declared).needs == {"tenant:{x}": UNIT}
    assert (is_templated(declared), is_templated({}), is_templated(TENANT)) == (False, False, True)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"costumer": "a"}, "needs the argument 'customer'.*Did you mean 'costumer'"),
        ({"customer": ["a"]}, "type list"),
        ({"customer": object()}, "type object"),
        ({"customer": "é" * 509}, "takes 1025 bytes"),
    ],
)
def test_an_argument_that_cannot_be_a_key_is_refused(arguments, cause):
    with pytest.raises(ConfigError, match=cause):
        build(TENANT, **arguments)


def test_a_request_at_the_size_limits_is_accepted():
    resources = {f"tenant:{n:01017}": 1 for n in range(64)}
    assert build({"resources": resources}).needs.keys() == resources.keys()
    with pytest.raises(ConfigError, match="65 labels, but the limit is 64"):
        build({"resources": resources, "one_per_host": True})


def test_memory_up_to_follows_the_calls_memory():
    assert build(GROWING).memory_up_to == 4 * 10**9
    assert build(GROWING, {"resources": {"memory": "8GB"}}).memory_up_to == 8 * 10**9
    assert build(GROWING, {"resources": {"memory": 0}}) == Request()
    assert build(GROWING, {"memory_up_to": False}).memory_up_to is None


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"resources": ["db"]}, "must be a table"),
        ({"resources": {"db": -1}}, "db is -1"),
        ({"resources": {"dbb": 0}}, "Did you mean 'db'"),
        ({"resources": {"slots": 1}}, "asks for slots"),
        ({"resources": {"one_per_host:x": 1}}, "reserved"),
        ({"resources": {"gpu": 1.5}}, "whole number"),
        ({"resources": {"port": 1.5}}, "whole number"),
        ({"resources": {"tenant:*": 1}}, "every key"),
        ({"resources": {"{a}": 1}}, "only in a key"),
        *(
            ({"resources": {f"tenant:{key}": 1}}, "not a valid template")
            for key in (
                "{a._b}",
                "{a.}",
                "{a.b.__class__}",
                "{a[0]}",
                "{0}",
                "{}",
                "{a!r}",
                "{a:>9}",
                "{a",
            )
        ),
        ({"resources": {"tenant:{a}": 10**9, "tenant:{b}": 10**9}}, "add up"),
        ({"one_per_host": 2}, "use a label with per_host"),
        ({"one_per_host": ""}, "one_per_host is ''"),
        ({"on_host": "w@a"}, "after '@'"),
        ({"on_host": ["a"]}, "not a host name"),
        ({"on_host": "a" * 256}, "255 bytes"),
        ({"memory_up_to": "4GB"}, "no memory to start from"),
        (GROWING | {"memory_up_to": 64}, "'64GB'"),
    ],
)
def test_a_bad_option_is_refused_on_the_task_and_on_the_call(options, cause):
    with pytest.raises(ConfigError, match=f"^shop.job.*{cause}"):
        check_declared(SETTINGS, "shop.job", options, None)
    with pytest.raises(ConfigError, match=f"^shop.job.*{cause}"):
        build({}, options, a="x", b="x")


def test_a_declared_template_stands_as_its_family_and_must_name_a_parameter():
    for parameters in (["customer"], None):
        assert check_declared(SETTINGS, "job", TENANT, parameters).needs == {"tenant:*": UNIT}
    with pytest.raises(ConfigError, match="Did you mean 'customer_id'"):
        check_declared(SETTINGS, "job", TENANT, ["customer_id"])
    with pytest.raises(UnknownLabel):
        check_declared(SETTINGS, "job", {"resources": {"user:{id}": 1}}, None)


def test_a_declared_ceiling_below_the_declared_memory_is_refused():
    with pytest.raises(ConfigError, match="below its memory of 1GB"):
        check_declared(SETTINGS, "job", GROWING | {"memory_up_to": "1MB"}, None)


def test_a_bundle_is_a_request():
    bundle = parse_bundle(SETTINGS, {"cpu": 2, "memory": "4GB"}, "bundle 1")
    assert describe_needs(bundle.needs, bundle.sizes) == "2 cpu, 4GB memory"


@pytest.mark.parametrize("bundle", [{}, {"cpu": 0}, None, {"tenant:{a}": 1}, {"slots": 1}])
def test_a_bad_bundle_is_refused_by_name(bundle):
    with pytest.raises(ConfigError, match=r"^bundle 1"):
        parse_bundle(SETTINGS, bundle, "bundle 1")


def test_one_per_host_is_described_in_plain_words():
    needs = build({"resources": {"gpu": 0.5}, "one_per_host": True}).needs
    assert describe_needs(needs, ()) == "0.5 gpu, a host that runs no other shop.job"
