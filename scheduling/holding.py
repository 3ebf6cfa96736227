"""What counts as running, and against a limit, while work is moving."""

from django.db.models import Exists, OuterRef, Q, QuerySet

from scheduling.models import Attempt, Workload

AT_WORK = (Workload.State.RUNNING, Workload.State.MOVING)


def counted_attempts() -> QuerySet[Attempt]:
    """A move's two count once: as its source until its destination has started, and then as that."""
    holding = Attempt.objects.filter(Q(gpus_held__gt=0) | Q(units_held__gt=0), ended_at=None).order_by()
    return holding.exclude(Exists(holding.filter(relieves=OuterRef("pk"))))
