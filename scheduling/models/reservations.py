from datetime import datetime
from typing import ClassVar, Self

from django.db import models
from django.utils import timezone
from django_scopes import ScopedManager

from federation.models import Cluster
from scheduling.models.ids import new_maintenance_id, new_reservation_id
from tenants.models import Project
from tenants.slurm_names import reservation_name


def unfinished(moment: datetime) -> models.Q:
    return models.Q(cancelled_at=None, ends__gt=moment)


class Window(models.Model):
    """Some of a cluster's nodes, set aside from `starts` up to `ends`. It is a reservation in Slurm."""

    cluster = models.ForeignKey(Cluster, models.PROTECT, related_name="+")
    nodes = models.JSONField(default=list, blank=True)
    starts = models.DateTimeField()
    ends = models.DateTimeField(db_index=True)
    booked_by = models.CharField(max_length=300)
    created_at = models.DateTimeField(auto_now_add=True)
    cancelled_at = models.DateTimeField(null=True, blank=True)
    in_slurm = models.BooleanField("in Slurm", default=False, help_text="The cluster has confirmed it.")

    class Meta:
        abstract = True
        ordering = ["starts", "created_at"]
        constraints = [
            models.CheckConstraint(condition=models.Q(starts__lt=models.F("ends")), name="%(class)s_term")
        ]

    def __str__(self) -> str:
        return self.pk

    @property
    def slurm_name(self) -> str:
        return reservation_name(self.pk)

    @property
    def state(self) -> str:
        now = timezone.now()
        if self.cancelled_at or self.ends <= now:
            return "cancelled" if self.cancelled_at else "ended"
        if not self.in_slurm:
            return "pending"
        return "active" if self.starts <= now else "booked"


class Reservation(Window):
    """Whole nodes, because Slurm can't reserve single GPUs before 23.11."""

    id = models.CharField(primary_key=True, max_length=10, default=new_reservation_id, editable=False)
    project = models.ForeignKey(Project, models.PROTECT, related_name="reservations")
    name = models.CharField(max_length=200, blank=True)
    gpu_model = models.CharField("GPU model", max_length=60)
    gpus = models.PositiveIntegerField("GPUs")

    objects: ClassVar[models.Manager[Self]] = ScopedManager(tenant="project__tenant")


class Maintenance(Window):
    id = models.CharField(primary_key=True, max_length=10, default=new_maintenance_id, editable=False)
    reason = models.TextField(max_length=1000, help_text="Tenants see it.")

    class Meta(Window.Meta):
        abstract = False
        verbose_name = "maintenance window"
