"""Replicas for tests: on rows, with traffic that no gateway made, or on the lab's real Slurm."""

import http.client
import json
import socket
import sys
import time
from datetime import timedelta
from pathlib import Path

from django.utils import timezone

from federation.models import Cluster
from inference.actions import scaling
from inference.actions.endpoints import create_model
from inference.actions.replicas import UNDRAINED, move
from inference.counters import redis
from inference.gateway import names
from inference.models import Replica
from inference.reading.serving import COUNTED_SINCE
from inference.runner import proof
from inference.site.attending import look
from scheduling.secrets import workload_secret
from tests.support import rows
from tests.support.hub import gguf_head
from tests.support.waiting import until


def report(*endpoints, waiting=0, longest_wait=0, ago=0):
    """What a gateway would say of requests for these."""
    redis().set(COUNTED_SINCE, 1)
    redis().zadd(names.GATEWAYS, {"test": time.time() + 600})
    redis().set(
        names.report("test"), json.dumps([[e.pk, waiting, longest_wait, 0, False] for e in endpoints])
    )
    for endpoint in endpoints:
        redis().hset(names.LAST_USED, endpoint.pk, time.time() - ago)


def live(endpoint):
    """The oldest first."""
    replicas = Replica.objects.filter(endpoint=endpoint, ended_at=None).select_related("workload", "endpoint")
    return list(replicas.order_by("created_at"))


def make_ready(replica):
    """On rows: as its site worker would record it."""
    rows.run(replica.workload, ago=timedelta())
    move(replica, UNDRAINED, state="ready", ready_at=timezone.now(), host="127.0.0.1", port=1024)
    return replica


def install_stand_in(programs):
    """Put `stand_in_engine.py` in the folder, as its llama-server."""
    engine = programs / "llama-server"
    engine.write_text(f"#!{sys.executable} -IS\n{Path(__file__).with_name('stand_in_engine.py').read_text()}")
    engine.chmod(0o755)


class Workers:
    """The test in their part. A subclass says in `step` what they do each turn."""

    def until(self, condition, what):
        def explain():
            return [(r.state, r.reason, r.workload.reason) for r in Replica.objects.all()]

        return until(lambda: self.step() or condition(), what, explain=explain)


class ServingLab(Workers):
    """The lab, with `stand_in_engine.py` as its llama-server, and the test in the part of the workers."""

    def __init__(self, lab, folder, *, tunnel=False):
        self.lab, self.folder = lab, folder
        self.weights = folder / "weights"
        self.weights.mkdir()
        head = gguf_head(
            block_count=2, embedding_length=64, context_length=512, **{"attention.head_count": 2}
        )
        (self.weights / "model.gguf").write_bytes(head)
        install_stand_in(folder)
        access = {"path": f"{folder}:{lab.driver.access.path}", "login_environment": False}
        lab.set_access(**access, **{"tunnel_host": "127.0.0.1"} if tunnel else {})
        redis().set(COUNTED_SINCE, 1)

    def model(self, name="small", *, by=None, **settings):
        """Shared, unless `by` and `project` say otherwise. It is inspected and known to Slurm on return."""
        settings = {"source": str(self.weights), "file": "model.gguf"} | settings
        endpoint = create_model(by or self.lab.staff, name, **settings)
        look(self.lab.cluster)
        self.lab.agree()
        endpoint.refresh_from_db()
        return endpoint

    def step(self):
        scaling.scale()
        self.lab.step()
        for cluster in Cluster.objects.all():
            look(cluster)
        scaling.scale()

    def reach(self, endpoint, state):
        self.until(lambda: endpoint.refresh_from_db() or endpoint.state == state, f"{endpoint} to be {state}")
        return live(endpoint)


def call(replica, path="/v1/chat/completions", body=None):
    """As a gateway does. Returns the answer's JSON."""
    secret, (greeting, nonce) = workload_secret(replica.pk), proof.greeting(proof.TALK)
    with socket.create_connection((replica.host, replica.port), 30) as connection:
        connection.sendall(greeting)
        connection.sendall(proof.countersign(secret, nonce, connection.recv(proof.LONGEST_LINE)))
        client = http.client.HTTPConnection(replica.host)
        client.sock = connection
        headers = {"Authorization": f"Bearer {proof.engine_key(secret)}"}
        client.request("GET" if body is None else "POST", path, body and json.dumps(body), headers)
        return json.load(client.getresponse())
