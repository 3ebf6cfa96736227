"""Which workloads an actor may see."""

from django.db.models import QuerySet

from scheduling.models import Move, Workload
from tenants.access import Actor
from tenants.errors import NotFound


def visible_workloads(actor: Actor) -> QuerySet[Workload]:
    workloads = Workload.objects.select_related("project__tenant", "user", "cluster", "state_volume")
    return workloads if actor.is_staff else workloads.filter(project__in=actor.projects())


def moves_to_show() -> QuerySet[Move]:
    """With the clusters at both ends. The caller narrows them to workloads that may be seen."""
    return Move.objects.select_related("source__cluster", "to").defer("source__verdicts", "source__report")


def find_workload(actor: Actor, workload_id: str) -> Workload:
    workload = visible_workloads(actor).filter(pk=workload_id).first()
    if workload is None:
        raise NotFound(f"There is no workload {workload_id[:40]!r} that you can see.")
    return workload
