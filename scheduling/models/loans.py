from typing import ClassVar, Self

from django.db import models
from django_scopes import ScopedManager

from federation.kubernetes import names
from federation.models import Cluster
from scheduling.models.workloads import Workload


class Loan(models.Model):
    """One whole node for a tenant's pods. Its workload is the placeholder that holds the node in Slurm."""

    class State(models.TextChoices):
        WAITING = "waiting"
        LENT = "lent"
        RETURNING = "returning"
        RETURNED = "returned"

    workload = models.OneToOneField(Workload, models.CASCADE, primary_key=True, related_name="loan")
    cluster = models.ForeignKey(Cluster, models.PROTECT, related_name="+")
    node = models.CharField(max_length=255, blank=True, help_text="The one that it has, or last had.")
    open = models.BooleanField(default=False, help_text="The node takes the tenant's pods.")
    lent_at = models.DateTimeField(null=True, blank=True)
    due_at = models.DateTimeField(null=True, blank=True, help_text="When its time limit ends it.")
    trouble = models.TextField(blank=True, help_text="Why the node that it holds is not open.")
    troubled_since = models.DateTimeField(null=True, blank=True)

    objects: ClassVar[models.Manager[Self]] = ScopedManager(tenant="workload__project__tenant")

    class Meta:
        ordering = ["-workload__created_at"]

    def __str__(self) -> str:
        return self.workload_id

    @property
    def state(self) -> str:
        if self.workload.finished:
            return self.State.RETURNED.value
        if self.workload.cancelled_by:
            return self.State.RETURNING.value
        held = self.workload.state in (Workload.State.RUNNING, Workload.State.UNKNOWN)
        return (self.State.LENT if self.open and held else self.State.WAITING).value

    @property
    def reason(self) -> str:
        return ("" if self.workload.finished else self.trouble) or self.workload.reason

    @property
    def namespace(self) -> str:
        project = self.workload.project
        return names.namespace(project.tenant.slug, project.slug)
