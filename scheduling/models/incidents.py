from typing import ClassVar, Self

from django.core.validators import MaxValueValidator
from django.db import models
from django.utils import timezone
from django_scopes import ScopedManager

from federation.models import BmcOperation, Cluster, Machine
from scheduling.models.reservations import Reservation
from scheduling.models.workloads import Workload
from scheduling.remediation.playbook import Remedy, Stage
from scheduling.remediation.signals import Signal

SIGNALS = {
    Signal.BMC_CRITICAL.value: "The BMC's health is critical",
    Signal.BMC_WARNING.value: "The BMC's health is a warning",
    Signal.BMC_LOG.value: "A critical entry in the BMC's log",
    Signal.BMC_SILENT.value: "The BMC doesn't answer",
    Signal.INLET_CELSIUS.value: "Inlet temperature",
    Signal.GPU_CELSIUS.value: "GPU temperature",
    Signal.GPU_ECC.value: "Uncorrected ECC errors",
    Signal.GPU_XID.value: "An Xid",
    Signal.GPU_MISSING.value: "A GPU is missing",
    Signal.NODE_DOWN.value: "Slurm has the node as down",
}
REMEDIES = {
    Remedy.TELL_OWNER.value: "Tell the workload's owner",
    Remedy.ALERT.value: "Alert staff",
    Remedy.DRAIN.value: "Drain until it has gone",
    Remedy.RESET.value: "Drain and reset",
    Remedy.POWER_CYCLE.value: "Drain and power-cycle",
    Remedy.QUARANTINE.value: "Drain and quarantine",
}
A_WEEK = 7 * 24 * 3600


class HealthRule(models.Model):
    name = models.CharField(max_length=60, unique=True)
    enabled = models.BooleanField(default=True)
    cluster = models.ForeignKey(
        Cluster, models.CASCADE, null=True, blank=True, related_name="+", help_text="Empty means all."
    )
    signal = models.CharField(max_length=20, choices=SIGNALS)
    threshold = models.FloatField(null=True, blank=True, help_text="For a temperature, or a count of errors.")
    xids = models.JSONField("Xids", default=list, blank=True)
    lasting_seconds = models.PositiveIntegerField(
        default=60,
        validators=[MaxValueValidator(A_WEEK)],
        help_text="How long the signal must last. One that comes three times counts too.",
    )
    quiet_seconds = models.PositiveIntegerField(
        default=600,
        validators=[MaxValueValidator(A_WEEK)],
        help_text="How long it must stay away. Until then, its return is the same incident.",
    )
    remedy = models.CharField(max_length=12, choices=REMEDIES, default=Remedy.ALERT.value)
    automatic = models.BooleanField(default=False, help_text="A reset or a power cycle needs no approval.")
    patience_seconds = models.PositiveIntegerField(
        null=True,
        blank=True,
        validators=[MaxValueValidator(52 * A_WEEK)],
        help_text="How long work that can't move may go on before it is stopped. Empty lets it end.",
    )
    check_script = models.TextField(
        blank=True, max_length=20_000, help_text="For bash, on the whole node. Empty asks each GPU to answer."
    )

    class Meta:
        ordering = ["name"]

    def __str__(self) -> str:
        return self.name


class Incident(models.Model):
    machine = models.ForeignKey(Machine, models.CASCADE, related_name="incidents")
    rule = models.ForeignKey(HealthRule, models.PROTECT, related_name="+")
    remedy = models.CharField(max_length=12, choices=REMEDIES, help_text="As its rule had it.")
    finding = models.TextField()
    present = models.BooleanField(default=True, help_text="When the signal was last read, it was there.")
    changed_at = models.DateTimeField(default=timezone.now, help_text="When it last came or went.")
    appearances = models.PositiveIntegerField(default=1)

    stage = models.CharField(
        max_length=12, choices=[(s.value, s.title()) for s in Stage], default=Stage.SUSPECTED.value
    )
    since = models.DateTimeField(default=timezone.now, help_text="When the stage began.")
    note = models.TextField(blank=True)
    course = models.JSONField(default=list, help_text="Each stage, when it began, and its note.")
    forced = models.BooleanField(default=False, help_text="Staff let it pass the limit on nodes out.")
    operation = models.ForeignKey(BmcOperation, models.SET_NULL, null=True, blank=True, related_name="+")
    reservation = models.ForeignKey(Reservation, models.SET_NULL, null=True, blank=True, related_name="+")
    check_job = models.ForeignKey(Workload, models.SET_NULL, null=True, blank=True, related_name="+")
    created_at = models.DateTimeField(default=timezone.now)
    ended_at = models.DateTimeField(null=True, blank=True)

    objects: ClassVar[models.Manager[Self]] = ScopedManager(tenant="check_job__project__tenant")

    class Meta:
        ordering = ["-id"]
        constraints = [
            models.UniqueConstraint(
                fields=["machine", "rule"], condition=models.Q(ended_at=None), name="one_open_incident"
            )
        ]

    def __str__(self) -> str:
        return f"{self.rule} on {self.machine}"


class Shortfall(models.Model):
    """A pool that has fewer working GPUs than are promised on it. Staff hear of it once."""

    cluster = models.ForeignKey(Cluster, models.CASCADE, related_name="+")
    gpu_model = models.CharField("GPU model", max_length=60)
    promised = models.PositiveIntegerField()
    working = models.PositiveIntegerField()
    since = models.DateTimeField(default=timezone.now)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["cluster", "gpu_model"], name="one_shortfall_a_pool")]

    def __str__(self) -> str:
        return (
            f"{self.cluster} has {self.working} working {self.gpu_model}, and {self.promised} are reserved."
        )
