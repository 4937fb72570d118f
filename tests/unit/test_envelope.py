import json
from datetime import UTC, datetime

import pytest
from celery import Celery

from celery_allot.runtime.envelope import Envelope, open_envelope

ROUTE = "", "celery", "application/json", "utf-8"


def envelope(**options):
    app = Celery(broker="memory://", set_as_current=False)
    headers, properties, _, _ = app.amqp.as_task_v2("an-id", "a.task", (1,), **options)
    return Envelope(headers, properties, *ROUTE, b"the body")


@pytest.mark.parametrize(
    "message",
    [
        envelope(),
        envelope(retries=2, root_id="another", time_limit=3, ignore_result=True, shadow="other"),
        Envelope({"id": "an-id", "task": "a.task", "mine": None}, {"priority": 0}, *ROUTE, b""),
        Envelope({"id": "an-id", "mine": datetime(2020, 1, 2, tzinfo=UTC)}, {}, *ROUTE, b""),
    ],
)
def test_a_message_comes_back_with_the_very_headers_that_it_had(message):
    assert open_envelope(message.seal()) == message


def test_usual_headers_take_no_room():
    assert b"parent_id" not in envelope().seal()


def test_nothing_is_added_to_a_message_of_format_1():
    head = json.dumps([{"id": "an-id"}, {}, *ROUTE]).encode()
    opened = open_envelope(len(head).to_bytes(4) + head + b"the body")
    assert opened == Envelope({"id": "an-id"}, {}, *ROUTE, b"the body")
