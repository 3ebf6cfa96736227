from datetime import timedelta
from typing import ClassVar, Self

from django.db import models
from django_scopes import ScopedManager

from federation.models import Cluster, Volume
from scheduling.models.ids import new_workload_id
from scheduling.models.reservations import Reservation
from scheduling.sbatch import Condition
from tenants.models import Project, User
from tenants.sealing import current_key_id
from tenants.tiers import TIER_CHOICES, Tier


class Cause(models.TextChoices):
    """Why a run ended other than by succeeding."""

    ERROR = "error"
    OUT_OF_MEMORY = "out_of_memory"
    TIME_LIMIT = "time_limit"
    PREEMPTED = "preempted"
    NODE_FAILURE = "node_failure"
    CANCELLED = "cancelled"
    REJECTED = "rejected"
    DEPENDENCY = "dependency"
    CLUSTER_REMOVED = "cluster_removed"
    CLUSTER_LOST = "cluster_lost"
    MOVED = "moved"


def counted_tier(tier: str) -> Tier:
    """A job that was sent straight to Slurm may be on none of the tiers, and counts as the weakest."""
    return Tier(tier or Tier.RECLAIMABLE)


class Workload(models.Model):
    """What a tenant asked for. Its id outlives every attempt to run it."""

    class State(models.TextChoices):
        QUEUED = "queued"
        STARTING = "starting"
        RUNNING = "running"
        MOVING = "moving"
        SUCCEEDED = "succeeded"
        FAILED = "failed"
        CANCELLED = "cancelled"
        UNKNOWN = "unknown"

    class Origin(models.TextChoices):
        MOORAGE = "moorage", "Moorage"
        DIRECT = "direct", "Sent straight to Slurm"

    class Restart(models.TextChoices):
        """Exactly one party starts a job again after a preemption or a node's failure."""

        MOORAGE = "moorage"
        SLURM = "slurm"
        NOBODY = "nobody"

    class Kind(models.TextChoices):
        TRAINING = "training"
        EVALUATION = "evaluation"
        SWEEP = "sweep"
        NOTEBOOK = "notebook"
        SERVICE = "service"
        REPLICA = "replica"
        LOAN = "loan"

    class Failover(models.TextChoices):
        """Where it may start again while its cluster is lost, and may still be running it."""

        ANYWHERE = "anywhere"
        STANDBY = "standby"
        NEVER = "never"

    class Movable(models.TextChoices):
        """How its program takes part in a move."""

        HANDOFF = "handoff"
        CHECKPOINT = "checkpoint"
        LIVE = "live"

    SUBMITTED_KINDS = (Kind.TRAINING, Kind.EVALUATION, Kind.SWEEP, Kind.NOTEBOOK, Kind.SERVICE)
    # These save when they are warned. A program that moves live knows nothing of warnings.
    SAVING = (Movable.HANDOFF, Movable.CHECKPOINT)
    STREAMING = (Movable.HANDOFF, Movable.LIVE)
    FINISHED = (State.SUCCEEDED, State.FAILED, State.CANCELLED)

    id = models.CharField(primary_key=True, max_length=10, default=new_workload_id, editable=False)
    project = models.ForeignKey(Project, models.PROTECT, related_name="workloads", db_index=False)
    user = models.ForeignKey(User, models.PROTECT, null=True, blank=True, related_name="+")
    origin = models.CharField(max_length=10, choices=Origin, default=Origin.MOORAGE)
    name = models.CharField(max_length=200)
    kind = models.CharField(max_length=12, choices=Kind, default=Kind.TRAINING)
    kept = models.BooleanField(
        default=False, db_default=False, help_text="Moorage wrote its script, and gives it a secret."
    )
    # Null only if a release from before this column wrote the row.
    secret_key_id = models.CharField(max_length=12, null=True, default=current_key_id, editable=False)  # noqa: DJ001
    tier = models.CharField(max_length=12, choices=TIER_CHOICES, blank=True)
    submission = models.JSONField(default=dict, help_text="The request as it was made, script included.")
    idempotency_key = models.CharField(max_length=220, blank=True)
    notes = models.JSONField(default=list, help_text="What was dropped from the request, or changed.")
    restart = models.CharField(max_length=10, choices=Restart, default=Restart.MOORAGE)
    failover = models.CharField(max_length=10, choices=Failover, default=Failover.NEVER)
    cross_vendor = models.BooleanField(default=False, help_text="It may restart on another vendor's GPUs.")
    movable = models.CharField(max_length=12, choices=Movable, blank=True, db_default="", default="")
    moving = models.BooleanField(
        default=False, db_default=False, help_text="A move is open, and decides what an attempt's end means."
    )

    gpus = models.PositiveIntegerField("GPUs", default=0)
    nodes = models.PositiveIntegerField(default=1)
    gpu_model = models.CharField("GPU model", max_length=60, blank=True)
    minutes = models.PositiveIntegerField(null=True, blank=True)
    array = models.TextField(blank=True)
    wanted_cluster = models.ForeignKey(Cluster, models.PROTECT, null=True, blank=True, related_name="+")

    reservation = models.ForeignKey(Reservation, models.PROTECT, null=True, blank=True, related_name="+")
    deadline = models.DateTimeField(null=True, blank=True, help_text="When it should have ended.")
    demands = models.JSONField(default=dict, help_text="The rest of what placement needs of the request.")

    state_volume = models.ForeignKey(Volume, models.PROTECT, null=True, blank=True, related_name="+")
    ran_on = models.ForeignKey(Cluster, models.PROTECT, null=True, blank=True, related_name="+")
    ran_on_model = models.CharField(max_length=60, blank=True)
    failing_over = models.BooleanField(default=False, help_text="It has left a cluster that is still lost.")
    estimated_start = models.DateTimeField(null=True, blank=True)

    state = models.CharField(max_length=10, choices=State, default=State.QUEUED)
    unplaced = models.BooleanField(default=False, help_text="In the global queue, and on no cluster.")
    reason = models.TextField(blank=True)
    cause = models.CharField(max_length=20, choices=Cause, blank=True)
    exit_code = models.IntegerField(null=True, blank=True)
    cluster = models.ForeignKey(Cluster, models.PROTECT, null=True, blank=True, related_name="+")
    slurm_job_id = models.BigIntegerField("Slurm job", null=True, blank=True)
    cancelled_by = models.CharField(max_length=300, blank=True)
    mail_due = models.BooleanField(default=False, help_text="Its owner wants word of its end, and has none.")
    created_at = models.DateTimeField(auto_now_add=True)
    started_at = models.DateTimeField(null=True, blank=True)
    ended_at = models.DateTimeField(null=True, blank=True)

    objects: ClassVar[models.Manager[Self]] = ScopedManager(tenant="project__tenant")

    class Meta:
        ordering = ["-created_at"]
        indexes = [
            models.Index(fields=["-created_at"], name="workloads_by_age"),
            models.Index(fields=["project", "-created_at"], name="workloads_by_project"),
            models.Index(fields=["created_at"], condition=models.Q(unplaced=True), name="global_queue"),
            models.Index(fields=["project"], condition=models.Q(ended_at=None), name="unfinished_workloads"),
            models.Index(fields=["ended_at"], condition=models.Q(mail_due=True), name="mail_due"),
        ]
        constraints = [
            models.UniqueConstraint(
                fields=["user", "idempotency_key", "project"],
                condition=~models.Q(idempotency_key=""),
                name="one_workload_for_a_key",
            ),
            models.CheckConstraint(
                condition=models.Q(state__in=["succeeded", "failed", "cancelled"], ended_at__isnull=False)
                | (~models.Q(state__in=["succeeded", "failed", "cancelled"]) & models.Q(ended_at=None)),
                name="finished_workloads_have_an_end",
            ),
        ]

    def __str__(self) -> str:
        return self.id

    @property
    def finished(self) -> bool:
        return self.state in self.FINISHED

    @property
    def in_pod(self) -> bool:
        """A replica on Kubernetes has no tier and no attempt, since a loan holds its node."""
        return self.kept and not self.tier

    @property
    def counted_tier(self) -> Tier:
        return counted_tier(self.tier)

    @property
    def deadline_at_risk(self) -> bool:
        """Whether it would end late if it took all of its time limit, or has no start in sight."""
        if self.deadline is None or self.state not in (self.State.QUEUED, self.State.UNKNOWN):
            return False
        starts = self.estimated_start
        return starts is None or starts + timedelta(minutes=self.minutes or 0) > self.deadline


class WorkloadDependency(models.Model):
    """Moorage holds these itself: Slurm's would break when the parent restarts under a new job id."""

    workload = models.ForeignKey(Workload, models.CASCADE, related_name="dependencies")
    parent = models.ForeignKey(Workload, models.PROTECT, related_name="+")
    condition = models.CharField(max_length=12, choices=[(c.value, c.value) for c in Condition])

    objects: ClassVar[models.Manager[Self]] = ScopedManager(tenant="workload__project__tenant")

    class Meta:
        verbose_name_plural = "workload dependencies"

    def __str__(self) -> str:
        return f"{self.condition}:{self.parent_id}"
