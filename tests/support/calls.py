"""The rows that the gateway and the autoscaler would have written for an endpoint."""

import secrets
import time

from django_scopes import scopes_disabled

from inference.actions.booking import book_calls
from inference.gateway.records import Record
from inference.models import Replica


def book_call(key, model, input_tokens=10, output_tokens=5, *, at=None, outcome="answered", estimated=False):
    """One unit a token. Returns the call's id."""
    started, milliunits = at.timestamp() if at else time.time(), 1000 * (input_tokens + output_tokens)
    record = Record(
        *(secrets.token_hex(8), key.project_id, key.pk, model.pk, started, 120, 30, outcome),
        *(input_tokens, output_tokens, milliunits, estimated),
    )
    book_calls([record])
    return record.id


@scopes_disabled()
def add_replica(endpoint, workload, **fields):
    return Replica.objects.create(endpoint=endpoint, workload=workload, concurrency=4, **fields)
