"""What the walk over all routes needs to know of moves."""

from django.utils import timezone

from federation.models import Cluster
from scheduling.models import Move, Workload

PUBLIC = set()
SHARED_OBJECTS = set()
STAFF_OBJECTS = ()
FIELDS = {}


def furnish(scene):
    now = timezone.now()
    Workload.objects.filter(pk=scene.workload.pk).update(movable="handoff")
    Move.objects.create(
        workload=scene.workload,
        source=scene.workload.attempts.get(),
        to=Cluster.objects.get(name="campus"),
        method="handoff",
        trigger="queue",
        phase="failed",
        phases=[[phase, now.isoformat()] for phase in ("allocate", "prepare", "undo", "failed")],
        why="A confidential queue.",
        reason="A confidential fault.",
        ended_at=now,
    )
    return {}
