from typing import ClassVar, Self

from django.db import models
from django_scopes import ScopedManager

from federation.models import Cluster
from inference.models.endpoints import Endpoint
from scheduling.models import Workload
from tenants.models import User


class Replica(models.Model):
    """One workload that serves an endpoint. It never restarts: another takes its place."""

    class State(models.TextChoices):
        PENDING = "pending"  # waiting for GPUs
        STARTING = "starting"
        READY = "ready"
        DRAINING = "draining"
        ENDED = "ended"

    workload = models.OneToOneField(Workload, models.CASCADE, primary_key=True, related_name="replica")
    endpoint = models.ForeignKey(Endpoint, models.PROTECT, related_name="replicas")
    state = models.CharField(max_length=10, choices=State, default=State.PENDING)
    reason = models.TextField(blank=True)
    concurrency = models.PositiveIntegerField(help_text="What its engine was started with.")
    host = models.CharField(max_length=255, blank=True, help_text="Its node, or the near end of a tunnel.")
    port = models.PositiveIntegerField(null=True, blank=True)
    recipe = models.CharField(max_length=64, blank=True, help_text="A digest of what it was started with.")
    phase = models.CharField(max_length=12, blank=True, help_text="As its runner last said.")
    node_address = models.CharField(max_length=255, blank=True)
    node_port = models.PositiveIntegerField(null=True, blank=True)
    unwell_at = models.DateTimeField(null=True, blank=True, help_text="Since when it has not said `ready`.")
    replaces = models.ForeignKey(
        "self",
        models.SET_NULL,
        null=True,
        blank=True,
        related_name="+",
        help_text="The source of the move that started it, until that move ends.",
    )
    gated = models.BooleanField(
        default=False, db_default=False, help_text="Its runner starts nothing until it is let in."
    )
    let_in_at = models.DateTimeField(null=True, blank=True)
    runtime = models.CharField(
        max_length=10,
        choices=Endpoint.Runtime,
        default=Endpoint.Runtime.SLURM,
        db_default=Endpoint.Runtime.SLURM.value,
    )
    # On Kubernetes its workload has no attempt, since the loan of the node is what holds the GPUs.
    deployed_at = models.DateTimeField(null=True, blank=True, help_text="When its Deployment was made.")
    pod = models.CharField(max_length=253, blank=True, default="", db_default="")
    node = models.CharField(max_length=253, blank=True, default="", db_default="", help_text="Its pod's.")
    last_output = models.TextField(
        blank=True, default="", db_default="", help_text="The end of its pod's log, which goes with the pod."
    )
    created_at = models.DateTimeField(auto_now_add=True)
    ready_at = models.DateTimeField(null=True, blank=True)
    drained_at = models.DateTimeField(null=True, blank=True, help_text="When it left the routes.")
    ended_at = models.DateTimeField(null=True, blank=True)

    objects: ClassVar[models.Manager[Self]] = ScopedManager(tenant="workload__project__tenant")

    class Meta:
        ordering = ["-created_at"]
        indexes = [models.Index(fields=["endpoint"], condition=models.Q(ended_at=None), name="live_replicas")]

    def __str__(self) -> str:
        return self.workload_id

    @property
    def on_kubernetes(self) -> bool:
        return self.runtime == Endpoint.Runtime.KUBERNETES


class CachedWeights(models.Model):
    """What a cluster's cache held when one of its replicas last reported. Each Unix account has its own."""

    cluster = models.ForeignKey(Cluster, models.CASCADE, related_name="+")
    user = models.ForeignKey(User, models.CASCADE, related_name="+")
    name = models.CharField(max_length=1000)
    size = models.PositiveBigIntegerField(help_text="In bytes.")

    class Meta:
        ordering = ["cluster_id", "name"]
        verbose_name = verbose_name_plural = "cached weights"
        constraints = [models.UniqueConstraint(fields=["cluster", "user", "name"], name="cached_once")]

    def __str__(self) -> str:
        return f"{self.name} on {self.cluster}"
