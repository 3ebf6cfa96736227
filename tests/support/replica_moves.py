"""Moving replicas on rows, with the test in the part of their runners and site workers."""

from datetime import timedelta

from django.db.models import F
from django.utils import timezone

from federation.models import Cluster
from inference.actions.moving import move_endpoint
from inference.actions.replicas import UNDRAINED, move
from inference.actions.scaling import scale
from inference.actions.services import create_service
from inference.models import Replica
from scheduling.models import Attempt, Move
from tenants.models import ChangeRequest
from tests.support import rows
from tests.support.serving import live, make_ready

STATEFUL = {"stateful": True, "volumes": ["shared"]}


def scaled(endpoint):
    """After a while, in which what has drained is stopped, and shares are written."""
    scale()
    ChangeRequest.objects.filter(kind="policy").update(state="applied", finished_at=timezone.now())
    scale()
    Replica.objects.update(drained_at=F("drained_at") - timedelta(seconds=5))
    scale()
    endpoint.refresh_from_db()
    return [(replica.state, str(replica.workload.cluster)) for replica in live(endpoint)]


def started_on_hq(endpoint):
    Cluster.objects.exclude(name="hq").update(membership="cordoned")
    scale()
    Cluster.objects.update(membership="open")
    for replica in live(endpoint):
        make_ready(replica)
    Attempt.objects.update(nodes=["hq-h100-1"])
    scaled(endpoint)
    return endpoint


def service_of(acme, **settings):
    settings = {"command": "serve", "gpus": 1, "gpu_model": "h100", "tier": "flexible"} | settings
    return started_on_hq(create_service(acme.admin, acme.project, "agent", **settings))


def begun(acme, **settings):
    """The service, its move, and both replicas."""
    service = service_of(acme, **settings)
    (first,) = move_endpoint(acme.admin, service, "campus")
    return service, first, *live(service)


def start(replica):
    """Its runner is up, and at its gate if it has one."""
    rows.run(replica.workload, ago=timedelta())
    phase = "waiting" if replica.gated else "starting"
    move(replica, UNDRAINED, state="starting", phase=phase, host="127.0.0.1", port=1024)


def answer(replica):
    move(replica, UNDRAINED, state="ready", phase="ready", ready_at=timezone.now())


def stop(replica):
    assert rows.fresh(replica.workload).cancelled_by
    rows.end(replica.workload, "cancelled")


def outcome(of):
    of.refresh_from_db()
    return of.phase, of.reason


def overdue():
    long_ago = timezone.now() - timedelta(hours=1)
    Move.objects.filter(ended_at=None).update(since=long_ago, late_at=long_ago)
