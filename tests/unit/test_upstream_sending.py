"""Each fails when Celery moves a private name that the sending side uses."""

import celery.bin.purge
import pytest
from celery import Celery
from celery.exceptions import OperationalError

from celery_allot.publish import upstream


@pytest.fixture
def app():
    with Celery(broker="memory://", backend="cache+memory://", set_as_current=False) as app:
        yield app


def test_the_stock_sender_publishes_a_message(app):
    published = []

    class Producer:
        def publish(self, body, **options):
            published.append((body[0], options["routing_key"]))

    message = app.amqp.as_task_v2("id", "name", args=(1,))
    upstream.stock_sender(app)(Producer(), "name", message, queue="videos")
    assert published == [((1,), "videos")]


def test_the_running_task_is_known_only_inside_it(app):
    @app.task(shared=False)
    def whose():
        return upstream.worker_task().name

    assert whose.apply().get() == whose.name
    assert upstream.worker_task() is None


def test_a_link_is_sent_by_celery_and_a_call_in_a_body_is_not(app):
    seen = {}

    class Spy(app.Task):
        def apply_async(self, args, *_, **__):
            seen[args[0]] = upstream.sent_by_celery()

    @app.task(base=Spy, shared=False)
    def child(sender):
        pass

    @app.task(shared=False)
    def parent():
        child.s("body").apply_async()
        return "link"

    parent.apply(link=child.s()).get()
    assert seen == {"body": False, "link": True}


def test_a_messages_context_has_what_a_backend_needs(app):
    message = app.amqp.as_task_v2(
        "id", "name", errbacks=["errback"], group_id="group", chord="body"
    )
    context = upstream.context_of(*message[:3])
    assert (context.errbacks, context.group, context.chord) == (["errback"], "group", "body")


def test_a_hidden_setting_is_left_out_of_reports(app):
    app.conf.update(allot_url="redis://:hunter2@127.0.0.1:1/0")
    upstream.hide_setting("allot_url")
    assert "hunter2" not in app.conf.humanize()


def test_the_purge_command_has_the_options_that_are_read():
    assert upstream.purge_command() is celery.bin.purge.purge
    assert {"queues", "exclude_queues"} <= {each.name for each in upstream.purge_command().params}


def test_a_lazy_producer_sends_and_goes_back_to_the_pool(app):
    for _ in range(25):
        with upstream.LazyProducer(app) as producer:
            app.send_task("name", queue="lazy", producer=producer)

    with app.connection_for_read() as connection:
        assert connection.default_channel.queue_purge("lazy") == 25


def test_a_lazy_producer_raises_what_a_real_one_does():
    app = Celery(broker="redis://127.0.0.1:1/0", set_as_current=False)
    app.conf.broker_transport_options = {"max_retries": 0}
    with app, upstream.LazyProducer(app) as producer, pytest.raises(OperationalError):
        app.send_task("name", producer=producer, retry=False)
