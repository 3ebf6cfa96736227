"""What counts as running, and against a limit, while work is moving."""

from django.db.models import Exists, OuterRef, QuerySet

from scheduling.models import Attempt, Workload

AT_WORK = (Workload.State.RUNNING, Workload.State.MOVING)


def counted_attempts() -> QuerySet[Attempt]:
    """A move's two count once: as its source until its destination has GPUs, and then as that."""
    holding = Attempt.objects.filter(ended_at=None, gpus_held__gt=0).order_by()
    return holding.exclude(Exists(holding.filter(relieves=OuterRef("pk"))))
