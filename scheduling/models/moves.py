from typing import ClassVar, Self

from django.db import models
from django.utils import timezone
from django_scopes import ScopedManager

from federation.models import Cluster
from scheduling.models.attempts import Attempt
from scheduling.models.workloads import Workload
from scheduling.moves.machine import ENDS, Phase


class Move(models.Model):
    """One try at taking a running workload elsewhere."""

    class Method(models.TextChoices):
        HANDOFF = "handoff"
        CHECKPOINT = "checkpoint"
        REPLACE = "replace"
        LIVE = "live"

    class Transport(models.TextChoices):
        TCP = "tcp", "TCP"
        RDMA = "rdma", "RDMA"

    class Trigger(models.TextChoices):
        USER = "user", "Asked for by the tenant"
        STAFF = "staff", "Asked for by staff"
        QUEUE = "queue", "A long queue"
        NODE_DRAIN = "node_drain", "A draining node"
        CLUSTER_DRAIN = "cluster_drain", "A draining cluster"
        PREEMPTION = "preemption", "In place of a preemption"

    workload = models.ForeignKey(Workload, models.CASCADE, related_name="moves")
    method = models.CharField(max_length=12, choices=Method)
    trigger = models.CharField(max_length=15, choices=Trigger)
    asked_by = models.CharField(max_length=300)
    why = models.TextField(blank=True, help_text="What Moorage weighed, if it chose the move.")
    source = models.ForeignKey(Attempt, models.CASCADE, related_name="+")
    to = models.ForeignKey(Cluster, models.PROTECT, related_name="+")
    destination = models.ForeignKey(
        Attempt,
        models.CASCADE,
        null=True,
        blank=True,
        related_name="+",
        help_text="A replica's successor is a workload of its own.",
    )

    phase = models.CharField(
        max_length=10, choices=[(phase.value, phase.title()) for phase in Phase], default=Phase.ALLOCATE.value
    )
    since = models.DateTimeField(default=timezone.now, help_text="When the phase began.")
    late_at = models.DateTimeField(null=True, blank=True, help_text="When its deadline was seen to be past.")
    phases = models.JSONField(default=list, help_text="Each phase that was seen, and when it began.")
    acts = models.JSONField(default=list, help_text="What has been done, so that nothing is done twice.")
    reason = models.TextField(blank=True, help_text="Why it was given up.")

    state_bytes = models.PositiveBigIntegerField(null=True, blank=True)
    sent_bytes = models.PositiveBigIntegerField(null=True, blank=True)
    pause_bytes = models.PositiveBigIntegerField(null=True, blank=True, help_text="Sent during the pause.")
    rounds = models.PositiveIntegerField(null=True, blank=True, help_text="Of copying before the pause.")
    pause_seconds = models.FloatField(null=True, blank=True)
    encrypted = models.BooleanField(default=True)
    transport = models.CharField(max_length=10, choices=Transport, blank=True, db_default="", default="")
    created_at = models.DateTimeField(default=timezone.now)
    ended_at = models.DateTimeField(null=True, blank=True)

    objects: ClassVar[models.Manager[Self]] = ScopedManager(tenant="workload__project__tenant")

    class Meta:
        ordering = ["id"]
        constraints = [
            models.UniqueConstraint(
                fields=["workload"], condition=models.Q(ended_at=None), name="one_open_move"
            ),
            models.CheckConstraint(
                condition=models.Q(phase__in=[phase.value for phase in ENDS], ended_at__isnull=False)
                | (~models.Q(phase__in=[phase.value for phase in ENDS]) & models.Q(ended_at=None)),
                name="finished_moves_have_an_end",
            ),
        ]

    def __str__(self) -> str:
        return f"Move {self.pk} of {self.workload_id}"

    @property
    def streams(self) -> bool:
        """Its state goes from node to node, while both jobs run."""
        return self.method in (self.Method.HANDOFF, self.Method.LIVE)
