"""Celery's consumer, made to outlast a Redis that dies at any moment.

Kombu raises AttributeError when a channel of a lost connection is used: to acknowledge a task that
came by it, or to hand such tasks back as it closes. Celery takes that for a fault, and ends the worker.
"""

import logging
from typing import Any

from celery.worker import consumer

log = logging.getLogger(__name__)


class Consumer(consumer.Consumer):
    connection_errors: tuple[type[Exception], ...]

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.connection_errors = (*self.connection_errors, AttributeError)

    def on_connection_error_after_connected(self, exc: Exception) -> None:
        try:
            super().on_connection_error_after_connected(exc)
        except Exception as error:
            log.warning("The lost connection to Redis did not close cleanly: %r", error)
