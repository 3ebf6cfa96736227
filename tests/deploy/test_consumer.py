"""A worker's consumer on a real Redis, which dies while a task is unacknowledged."""

import logging
import secrets
from unittest.mock import Mock

import pytest
from celery import Celery
from celery.utils.imports import symbol_by_name

from portal.celery import app
from portal.sandbox.redis import Redis
from tests.support import stack


@pytest.fixture
def bereft():
    """The consumer that workers are given, and the message that it holds."""
    kind = symbol_by_name(app.conf.worker_consumer)
    with stack.open_folder() as root:
        server = Redis(root, stack.free_ports(), secrets.token_hex(8))
        try:
            server.start()
            own = Celery(broker=server.url, set_as_current=False)
            consumer = kind(Mock(), app=own, pool=Mock(), controller=Mock())
            consumer.connection = own.connection_for_read()
            queue = consumer.connection.SimpleQueue("work")
            queue.put("a task")
            message = queue.get_nowait()
        finally:
            server.stop(kill=True)
        yield consumer, message


def test_neither_closing_nor_a_late_acknowledgement_ends_the_worker(bereft):
    consumer, message = bereft
    consumer.on_connection_error_after_connected(ConnectionError())
    assert consumer.connection is None  # so it connects again
    message.ack_log_error(logging.getLogger(__name__), consumer.connection_errors)
    assert not message.acknowledged
