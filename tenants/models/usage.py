from typing import ClassVar, Self

from django.db import models
from django_scopes import ScopedManager

from tenants.models.tenants import Tenant


class Meter(models.TextChoices):
    GPU_SECONDS = "gpu_seconds", "GPU-seconds"
    CPU_SECONDS = "cpu_seconds", "CPU-seconds"
    WAIVED_GPU_SECONDS = "waived_gpu_seconds", "Waived GPU-seconds"
    WAIVED_CPU_SECONDS = "waived_cpu_seconds", "Waived CPU-seconds"
    # Given back, out of what the first two meters still count in full, as Slurm does.
    REFUNDED_GPU_SECONDS = "refunded_gpu_seconds", "Refunded GPU-seconds"
    REFUNDED_CPU_SECONDS = "refunded_cpu_seconds", "Refunded CPU-seconds"
    BOOKED_GPU_SECONDS = "booked_gpu_seconds", "Booked GPU-seconds"
    STORAGE_GB_HOURS = "storage_gb_hours", "GB-hours of storage"
    INPUT_TOKENS = "input_tokens", "Input tokens"
    OUTPUT_TOKENS = "output_tokens", "Output tokens"
    # For information: it has no price, and only an export that asks for it has it.
    GPU_WATT_HOURS = "gpu_watt_hours", "Watt-hours of GPU energy"


# Tokens have two rows for each request. A query that says this has an index without them.
OF_JOBS = ~models.Q(meter__in=["input_tokens", "output_tokens"])


class UsageRow(models.Model):
    """A quantity used evenly from `start` up to `end`. A trigger keeps the ledger append-only.

    Dimensions are plain values, so that a row means the same whatever is renamed later.
    """

    key = models.CharField(max_length=200, unique=True, help_text="Makes recording it twice harmless.")
    source = models.CharField(max_length=150, help_text="Shared by the rows of one run of a job.")
    tenant = models.ForeignKey(Tenant, models.PROTECT, related_name="+", db_index=False)
    project = models.CharField(max_length=40)
    user = models.CharField(max_length=254, blank=True)
    institution = models.CharField(max_length=40, blank=True)
    workload = models.CharField(max_length=40, blank=True, db_index=True)
    cluster = models.CharField(max_length=40, blank=True)
    slurm_job_id = models.BigIntegerField("Slurm job", null=True, blank=True)
    tier = models.CharField(max_length=12, blank=True)
    gpu_model = models.CharField("GPU model", max_length=60, blank=True)
    reservation = models.CharField(max_length=40, blank=True, help_text="The project's own, that it ran in.")
    model = models.CharField(
        max_length=100, blank=True, db_default="", help_text="That read or wrote tokens. Or storage's volume."
    )
    estimated = models.BooleanField(db_default=False, help_text="The engine never said what it used.")
    dedicated = models.BooleanField(db_default=False, help_text="Of an endpoint that is the tenant's alone.")
    meter = models.CharField(max_length=30, choices=Meter)
    quantity = models.DecimalField(max_digits=24, decimal_places=6)
    start = models.DateTimeField()
    end = models.DateTimeField()
    retraction = models.BooleanField(
        default=False, help_text="Takes back time that was recorded after the run had already ended."
    )
    recorded_at = models.DateTimeField(auto_now_add=True)

    objects: ClassVar[models.Manager[Self]] = ScopedManager(tenant="tenant")

    class Meta:
        ordering = ["-id"]
        verbose_name_plural = "usage ledger"
        indexes = [
            models.Index(fields=["tenant", "end"], name="usage_by_tenant"),
            models.Index(fields=["end"], name="usage_by_time"),
            models.Index(fields=["tenant", "end"], condition=OF_JOBS, name="usage_of_jobs"),
            models.Index(fields=["workload"], condition=OF_JOBS, name="usage_of_a_job"),
            models.Index(fields=["tenant", "end"], condition=models.Q(estimated=True), name="estimates"),
        ]
        constraints = [
            models.CheckConstraint(condition=models.Q(start__lte=models.F("end")), name="usage_period")
        ]

    def __str__(self) -> str:
        return self.key
