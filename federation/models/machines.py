from django.core.exceptions import ValidationError
from django.core.validators import RegexValidator
from django.db import models
from django.utils import timezone

from federation.hardware.gpus.fetching import target_of
from federation.hardware.gpus.values import NoReading
from federation.hardware.records import GpuReading, Health, Power
from federation.models.clusters import Cluster
from federation.models.racks import Rack


def validate_metrics_url(url: str) -> None:
    try:
        target_of(url)
    except NoReading as error:
        raise ValidationError(str(error)) from None


class Machine(models.Model):
    """The hardware of a node. It is known before Slurm has the node, and after Slurm has lost it."""

    class Lifecycle(models.TextChoices):
        DISCOVERED = "discovered"
        PROVISIONING = "provisioning"
        IN_SERVICE = "in_service", "In service"
        MAINTENANCE = "maintenance"
        REPAIR = "repair"
        RETIRED = "retired"

    cluster = models.ForeignKey(Cluster, models.PROTECT, related_name="machines")
    name = models.CharField(max_length=255, help_text="Its NodeName in Slurm.")
    lifecycle = models.CharField(max_length=12, choices=Lifecycle, default=Lifecycle.DISCOVERED)
    rack = models.ForeignKey(Rack, models.SET_NULL, null=True, blank=True, related_name="machines")
    position = models.PositiveSmallIntegerField(null=True, blank=True, help_text="Its lowest unit.")
    height = models.PositiveSmallIntegerField(default=1, help_text="In units.")
    idle_watts = models.PositiveIntegerField("idle power (W)", null=True, blank=True)
    most_watts = models.PositiveIntegerField("power at full load (W)", null=True, blank=True)

    bmc_url = models.CharField(
        "BMC address",
        max_length=300,
        blank=True,
        help_text="https://HOST for Redfish, with a system's path if it has several, or ipmi://HOST.",
    )
    bmc_secret = models.CharField(
        "BMC secret",
        max_length=80,
        blank=True,
        validators=[RegexValidator(r"\A\w[\w.-]*\Z", "Use a file name, without a folder.")],
        help_text="The name of the file with its login, which only the site worker holds.",
    )
    bmc_fingerprint = models.CharField(
        "BMC certificate", max_length=95, blank=True, help_text="Its SHA-256. Empty verifies it as usual."
    )
    metrics_url = models.CharField(
        "GPU metrics",
        max_length=300,
        blank=True,
        validators=[validate_metrics_url],
        help_text="Such as http://NODE:9400/metrics, or ssh://NODE to run nvidia-smi or rocm-smi.",
    )

    # What the BMC last said. While it doesn't answer, these are unknown.
    power = models.CharField(max_length=10, default=Power.UNKNOWN.value, editable=False)
    health = models.CharField(max_length=10, default=Health.UNKNOWN.value, editable=False)
    faults = models.JSONField(default=list, editable=False, help_text="Each part that isn't well, in words.")
    watts = models.FloatField(null=True, editable=False)
    celsius = models.FloatField(null=True, editable=False, help_text="At the inlet.")
    cap_watts = models.PositiveIntegerField(null=True, editable=False)
    sensors = models.JSONField(default=list, editable=False)
    inventory = models.JSONField(default=dict, editable=False)
    emulated = models.BooleanField(default=False, editable=False)
    bmc_seen_at = models.DateTimeField(null=True, editable=False, help_text="When that reading began.")
    bmc_error = models.TextField(blank=True, editable=False)
    bmc_failures = models.PositiveIntegerField(default=0, editable=False)
    bmc_due_at = models.DateTimeField(null=True, editable=False)

    # What its GPUs last said. While they can't be read, there are none.
    gpus = models.JSONField(default=list, editable=False)
    gpus_seen_at = models.DateTimeField(null=True, editable=False, help_text="When that reading began.")
    gpus_error = models.TextField(blank=True, editable=False)

    class Meta:
        ordering = ["cluster_id", "name"]
        constraints = [models.UniqueConstraint(fields=["cluster", "name"], name="machine_name_in_cluster")]

    def __str__(self) -> str:
        return self.name

    @property
    def gpu_readings(self) -> list[GpuReading]:
        return [GpuReading(**fields) for fields in self.gpus]


class MachineEvent(models.Model):
    """A machine's history."""

    class Kind(models.TextChoices):
        LIFECYCLE = "lifecycle"
        LOG = "log", "BMC log"
        OPERATION = "operation"
        INCIDENT = "incident"

    machine = models.ForeignKey(Machine, models.CASCADE, related_name="events", db_index=False)
    kind = models.CharField(max_length=10, choices=Kind)
    at = models.DateTimeField(default=timezone.now)
    key = models.CharField(max_length=200, blank=True, help_text="So that a BMC's entry is kept once.")
    severity = models.CharField(max_length=10, default=Health.OK.value)
    text = models.TextField()
    actor = models.CharField(max_length=300, blank=True)

    class Meta:
        ordering = ["-at", "-id"]
        indexes = [models.Index(fields=["machine", "-at"], name="events_by_machine")]
        constraints = [
            models.UniqueConstraint(
                fields=["machine", "key"], condition=~models.Q(key=""), name="machine_event_once"
            )
        ]

    def __str__(self) -> str:
        return self.text


class NodeHold(models.Model):
    """A reason to keep a machine's node drained in Slurm. It is resumed when the last one goes."""

    SLEEP = "sleep"  # powered down while idle, so its GPUs aren't lost
    BUDGET = "budget"
    EMERGENCY = "emergency"
    # These only keep new work off: nothing moves away, and the GPUs can still be sold. The gravest is first.
    FOR_POWER = (EMERGENCY, BUDGET, SLEEP)

    machine = models.ForeignKey(Machine, models.CASCADE, related_name="holds", db_index=False)
    holder = models.CharField(max_length=40)
    reason = models.CharField(max_length=200)
    drained_at = models.DateTimeField(null=True, blank=True, help_text="For power: when it was seen drained.")

    class Meta:
        ordering = ["id"]
        constraints = [models.UniqueConstraint(fields=["machine", "holder"], name="one_hold_for_a_holder")]

    def __str__(self) -> str:
        return f"{self.machine}: {self.reason}"
