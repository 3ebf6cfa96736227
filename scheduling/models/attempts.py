from typing import ClassVar, Self

from django.db import models
from django_scopes import ScopedManager

from federation.kubernetes.guard import PLACEHOLDER_MARK
from federation.models import Cluster
from federation.slurm.logs import log_path
from scheduling.models.workloads import Cause, Workload

TAG_PREFIX = "moorage:"


class Attempt(models.Model):
    """A workload as one Slurm job, or as one job array."""

    class State(models.TextChoices):
        QUEUED = "queued"
        STARTING = "starting"
        RUNNING = "running"
        SUCCEEDED = "succeeded"
        FAILED = "failed"
        CANCELLED = "cancelled"
        PREEMPTED = "preempted"
        SUPERSEDED = "superseded"
        MOVED = "moved"
        UNKNOWN = "unknown"

    class Aside(models.TextChoices):
        """Of the two attempts in a move, the one that doesn't stand for the workload."""

        INCOMING = "incoming"  # and it stays so, if it never takes over
        OUTGOING = "outgoing"

    class Order(models.TextChoices):
        """What a movable job is to do, as Moorage writes it into the job's folder."""

        WORK = "work"
        RECEIVE = "receive"
        SEND = "send"
        ABORT = "abort"
        WAIT = "wait"
        SAVE = "save"
        EXPECT = "expect"  # it is being preempted, and a move is on its way
        LEAVE = "leave"  # it is being preempted, and none is

    workload = models.ForeignKey(Workload, models.CASCADE, related_name="attempts", db_index=False)
    number = models.PositiveIntegerField()
    cluster = models.ForeignKey(Cluster, models.PROTECT, related_name="+", db_index=False)
    gpu_model = models.CharField("GPU model", max_length=60, blank=True, help_text="Of its partition.")
    slurm_job_id = models.BigIntegerField("Slurm job", null=True, blank=True)
    remote_id = models.CharField(
        max_length=40, blank=True, db_default="", default="", help_text="Its workload on another Moorage."
    )
    unix_user = models.CharField("Unix user", max_length=100, blank=True)
    partition = models.CharField(max_length=100, blank=True)
    reservation = models.CharField(max_length=10, blank=True, help_text="The id of the one that it runs in.")
    hints = models.JSONField(default=list, help_text="Options that keep it on few nodes, and one switch.")
    verdicts = models.JSONField(default=list, help_text="Why each cluster won or lost.")
    gpus = models.PositiveIntegerField("GPUs", default=0, help_text="For the job, or for one of its tasks.")
    units = models.PositiveBigIntegerField(default=0, help_text="What those count against their tier.")
    waiting = models.PositiveIntegerField(default=0, help_text="How many would start if there were room.")
    sent_at = models.DateTimeField(null=True, blank=True, help_text="From then on, Slurm may have the job.")
    evicted = models.CharField(max_length=200, blank=True, help_text="Why Moorage is stopping it.")
    recalled = models.BooleanField(
        default=False, help_text="Moorage is taking it back to place it elsewhere."
    )

    state = models.CharField(max_length=10, choices=State, default=State.QUEUED)
    reason = models.TextField(blank=True)
    cause = models.CharField(max_length=20, choices=Cause, blank=True)
    exit_code = models.IntegerField(null=True, blank=True)
    gpus_held = models.PositiveIntegerField("GPUs held", default=0)
    units_held = models.PositiveBigIntegerField(default=0)
    held = models.JSONField(default=dict, help_text="The indexes of the GPUs that it holds, by node.")
    nodes = models.JSONField(default=list)
    tasks = models.JSONField(default=dict, help_text="An array's started tasks: job id and state, by index.")
    interrupted = models.JSONField(
        default=list, help_text="Job id and start of each run that exited on being preempted."
    )
    warned = models.JSONField(
        default=list,
        db_default=[],
        help_text="Job id and start of each run that was warned of its eviction, and when.",
    )
    directory = models.TextField(blank=True)
    stdout = models.TextField(blank=True)
    stderr = models.TextField(blank=True)
    created_at = models.DateTimeField(auto_now_add=True)
    started_at = models.DateTimeField(null=True, blank=True)
    ended_at = models.DateTimeField(null=True, blank=True)
    billed_until = models.DateTimeField(null=True, blank=True, help_text="If superseded: the last contact.")
    overlap_until = models.DateTimeField(
        null=True,
        blank=True,
        help_text="Until then it ran beside the attempt that Moorage chose to move it from.",
    )

    aside = models.CharField(max_length=10, choices=Aside, blank=True, db_default="", default="")
    relieves = models.ForeignKey(
        "self",
        models.SET_NULL,
        null=True,
        blank=True,
        related_name="+",
        help_text="The source of its move. The two count once against quotas.",
    )
    order = models.CharField(max_length=10, choices=Order, default=Order.WORK, db_default="work")
    report = models.JSONField(null=True, blank=True, help_text="What its program last said of itself.")
    reported_at = models.DateTimeField(null=True, blank=True)
    signalled_at = models.DateTimeField(null=True, blank=True, help_text="When it was last told to save.")
    log_ends = models.JSONField(null=True, blank=True, help_text="Where its part of each stream ends.")

    objects: ClassVar[models.Manager[Self]] = ScopedManager(tenant="workload__project__tenant")

    class Meta:
        ordering = ["id"]
        indexes = [
            models.Index(fields=["cluster", "slurm_job_id"], name="attempts_by_job"),
            models.Index(fields=["cluster"], condition=models.Q(ended_at=None), name="open_attempts"),
        ]
        constraints = [
            models.UniqueConstraint(fields=["workload", "number"], name="attempt_number"),
            models.UniqueConstraint(
                fields=["workload"], condition=models.Q(ended_at=None, aside=""), name="one_open_attempt"
            ),
        ]

    def __str__(self) -> str:
        return f"{self.workload_id}:{self.number}"

    @property
    def tag(self) -> str:
        return f"{TAG_PREFIX}{self}" + PLACEHOLDER_MARK * (self.workload.kind == Workload.Kind.LOAN)

    @property
    def borrowing(self) -> bool:
        """Moorage put it in a reservation that sat idle."""
        workload = self.workload
        return bool(self.reservation) and not workload.reservation_id and workload.origin == "moorage"

    def job_name(self, task: int | None) -> str:
        """As Slurm's commands take it. One task's own id may be the array's too, so tasks go by index."""
        return str(self.slurm_job_id) if task is None else f"{self.slurm_job_id}_{task}"

    def log_path(self, stream: str, task: int | None, job_id: int | None = None) -> str:
        """Empty when the stream has no file of its own."""
        assert self.slurm_job_id is not None
        return log_path(
            self.stderr if stream == "stderr" else self.stdout,
            job_id=job_id or (self.slurm_job_id if task is None else self.tasks[str(task)][0]),
            array_id=self.slurm_job_id,
            task=task,
            name=self.workload.name,
            user=self.unix_user,
            node=self.nodes[0] if self.nodes else "",
        )


class Run(models.Model):
    """A stretch of time for which Slurm allocated resources: one for each array task and each requeue."""

    attempt = models.ForeignKey(Attempt, models.CASCADE, related_name="runs")
    source = models.CharField(max_length=150, unique=True, help_text="As on its rows in the ledger.")
    slurm_job_id = models.BigIntegerField("Slurm job")
    task = models.PositiveIntegerField(null=True, blank=True)
    state = models.CharField(max_length=20)
    gpus = models.PositiveIntegerField("GPUs")
    gpu_model = models.CharField("GPU model", max_length=60, blank=True)
    started_at = models.DateTimeField()
    ended_at = models.DateTimeField(null=True, blank=True)
    metered_seconds = models.PositiveBigIntegerField(default=0)
    metered_until = models.DateTimeField(db_index=True)
    ledger_rows = models.PositiveIntegerField(default=0)

    objects: ClassVar[models.Manager[Self]] = ScopedManager(tenant="attempt__workload__project__tenant")

    class Meta:
        ordering = ["started_at", "id"]

    def __str__(self) -> str:
        return self.source
