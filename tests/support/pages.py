"""Looking at the portal without a browser, and the rows that workers would have written for it to show."""

import asyncio
import json
import re
import secrets
from contextlib import contextmanager
from html import unescape

from asgiref.sync import async_to_sync
from asgiref.testing import ApplicationCommunicator
from django.db import transaction
from django.test import Client
from django.utils import timezone
from django_scopes import scopes_disabled

from federation.models import Node
from portal.asgi import application
from scheduling.actions import states
from scheduling.models import Attempt
from tenants.models import UsageRow
from tests.support.waiting import PATIENCE_SECONDS


def visitor(host, user=None, **options):
    client = Client(headers={"Host": host}, **options)
    if user:
        client.force_login(user)
    return client


def signed_in(actor):
    return visitor(f"{actor.tenant.slug}.localhost", actor.user)


def body(response):
    if not response.streaming:
        return response.content.decode(errors="replace")

    async def pieces():
        return [piece async for piece in response]

    return b"".join(async_to_sync(pieces)()).decode()


def words(response):
    """What a reader would see, with single spaces."""
    return " ".join(unescape(re.sub(r"<[^>]*>", " ", body(response))).split())


@scopes_disabled()
@transaction.atomic
def start(workload, node, indexes):
    """As if Slurm had given the workload these GPUs."""
    row = Node.objects.get(name=node)
    row.busy = sorted({*row.busy, *indexes})
    row.save()
    attempt = workload.attempts.get(ended_at=None)
    attempt.workload = workload
    now = timezone.now()
    states.show_attempt(
        attempt,
        Attempt.State.RUNNING,
        "",
        cluster=row.cluster,
        gpu_model=row.gpu_model,
        slurm_job_id=1000 + attempt.pk,
        sent_at=now,
        started_at=now,
        nodes=[node],
        held={node: list(indexes)},
        gpus_held=len(indexes),
    )
    states.announce([workload])
    return workload


@scopes_disabled()
def finish(workload, cause="", reason="", **details):
    states.end_attempt(workload.attempts.get(ended_at=None), cause, reason, **details)


def record_usage(project, quantity, begin=None, end=None, **fields):
    key, now = secrets.token_hex(8), timezone.now()
    fields = {"meter": "gpu_seconds", "tier": "flexible", "gpu_model": "h100", "cluster": "hq"} | fields
    return UsageRow.objects.create(
        key=key,
        source=key,
        tenant=project.tenant,
        project=project.slug,
        quantity=quantity,
        start=begin or now,
        end=end or now,
        **fields,
    )


class Socket:
    """A WebSocket to the real ASGI application, which runs only while the test waits on it."""

    def __init__(self, loop, path, headers):
        self.loop = loop
        encoded = [(name.encode(), value.encode()) for name, value in headers.items() if value]
        self.app = ApplicationCommunicator(
            application, {"type": "websocket", "path": path, "headers": encoded}
        )
        self.send({"type": "websocket.connect"})
        self.accepted = self.receive()["type"] == "websocket.accept"

    def send(self, message):
        self.loop.run(self.app.send_input(message))

    def receive(self):
        return self.loop.run(self.app.receive_output(PATIENCE_SECONDS))

    def update(self):
        return json.loads(self.receive()["text"])

    def has_news(self):
        return not self.loop.run(self.app.receive_nothing(0.2))

    def hang_up(self):
        self.send({"type": "websocket.disconnect", "code": 1000})
        self.loop.run(self.app.wait(PATIENCE_SECONDS))


@contextmanager
def socket(path, client, **headers):
    """With the client's host and cookies. It needs the `committed` fixture."""
    host = client.defaults["HTTP_HOST"]
    cookie = "; ".join(f"{name}={morsel.value}" for name, morsel in client.cookies.items())
    with asyncio.Runner() as loop:
        opened = Socket(loop, path, {"host": host, "origin": f"http://{host}", "cookie": cookie} | headers)
        try:
            yield opened
        finally:
            opened.hang_up()
