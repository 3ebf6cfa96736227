"""What the walk over all routes needs to know of GPU readings and idle workloads."""

from datetime import timedelta

from django.utils import timezone

from scheduling.models.telemetry import AttemptSample, GpuUse, IdleSpell

PUBLIC = set()
SHARED_OBJECTS = set()
STAFF_OBJECTS = ()
FIELDS = {}


def add_idle_spell(workload, node):
    now, attempt = timezone.now(), workload.attempts.first()
    figures = {"utilisation": 2, "memory_used_mb": 9, "memory_total_mb": None, "watts": 70, "celsius": 30}
    gpu = {"node": node, "index": 0, "count": 1, "sliced": False, "idle_since": None, **figures}
    GpuUse.objects.create(attempt=attempt, seen_at=now, booked_until=now, gpus=[gpu], watt_hours=12)
    AttemptSample.objects.create(attempt=attempt, at=now - timedelta(minutes=5), seconds=300, utilisation=2)
    IdleSpell.objects.create(attempt=attempt, idle_gpus=1, held_gpus=1, since=now, warned_at=now)


def furnish(scene):
    add_idle_spell(scene.workload, "confidential")
    return {}
