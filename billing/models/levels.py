"""Service levels, and the events that they are measured from."""

from datetime import date
from decimal import Decimal
from typing import ClassVar, Self

from django.core.validators import MaxValueValidator, MinValueValidator
from django.db import models
from django_scopes import ScopedManager

from scheduling.models import Workload
from tenants.models import Contract, Tenant

STILL_OPEN = models.Q(until=None)


class Promised(models.Model):
    objective = models.DecimalField(
        max_digits=7,
        decimal_places=4,
        validators=[MinValueValidator(1), MaxValueValidator(Decimal("99.9999"))],
        help_text="The percent of a month's starts, GPU time or requests that has to be good, such as 99.5.",
    )
    threshold_seconds = models.DecimalField(
        "threshold in seconds",
        max_digits=10,
        decimal_places=3,
        null=True,
        blank=True,
        validators=[MinValueValidator(Decimal("0.001")), MaxValueValidator(7 * 86400)],
        help_text="The longest good wait for a start, or for a first token. Availability has none.",
    )
    credit_percent = models.DecimalField(
        max_digits=5,
        decimal_places=2,
        default=Decimal(0),
        validators=[MinValueValidator(0), MaxValueValidator(100)],
        help_text="Of the month's charges for what it covers, given back if the month misses the objective.",
    )

    class Meta:
        abstract = True


class ServiceLevel(Promised):
    """What a contract promises of each month. Its own columns have the terms of this month and later ones."""

    class Indicator(models.TextChoices):
        START_TIME = "start_time", "Start time of guaranteed work"
        GPU_AVAILABILITY = "gpu_availability", "Availability of reserved GPUs"
        ENDPOINT_AVAILABILITY = "endpoint_availability", "Endpoint availability"
        ENDPOINT_LATENCY = "endpoint_latency", "Time to first token"

    OF_GPUS = (Indicator.START_TIME, Indicator.GPU_AVAILABILITY)
    TIMED = (Indicator.START_TIME, Indicator.ENDPOINT_LATENCY)

    contract = models.ForeignKey(Contract, models.CASCADE, related_name="service_levels")
    indicator = models.CharField(max_length=30, choices=Indicator)
    subject = models.CharField(
        max_length=100,
        blank=True,
        help_text="A GPU model that the contract reserves, or a model's name. Empty covers them all.",
    )
    dedicated = models.BooleanField(default=False, help_text="Its subject is the tenant's own endpoint.")
    since = models.DateField(help_text="The first month that it covers.")
    until = models.DateField(null=True, blank=True, help_text="The month in which it was removed.")

    objects: ClassVar[models.Manager[Self]] = ScopedManager(tenant="contract__tenant")

    class Meta:
        ordering = ["id"]
        constraints = [
            models.UniqueConstraint(
                fields=["contract", "indicator", "subject"], condition=STILL_OPEN, name="promised_once"
            )
        ]

    def __str__(self) -> str:
        return f"{self.get_indicator_display()}{self.subject and ': '}{self.subject}"

    def terms_in(self, month: date) -> Promised:
        return next((former for former in self.former.all() if month < former.until), self)


class FormerLevel(Promised):
    """A level's terms in the months that were over when it was changed."""

    level = models.ForeignKey(ServiceLevel, models.CASCADE, related_name="former", db_index=False)
    until = models.DateField()

    objects: ClassVar[models.Manager[Self]] = ScopedManager(tenant="level__contract__tenant")

    class Meta:
        ordering = ["until"]
        constraints = [models.UniqueConstraint(fields=["level", "until"], name="one_former_level_a_month")]

    def __str__(self) -> str:
        return f"{self.level} before {self.until:%Y-%m}"


class LevelAlert(models.Model):
    """It has been sent, and isn't sent again."""

    level = models.ForeignKey(ServiceLevel, models.CASCADE, related_name="+", db_index=False)
    month = models.DateField()
    health = models.CharField(max_length=10)

    objects: ClassVar[models.Manager[Self]] = ScopedManager(tenant="level__contract__tenant")

    class Meta:
        constraints = [models.UniqueConstraint(fields=["level", "month", "health"], name="alerted_once")]

    def __str__(self) -> str:
        return f"{self.level} {self.health} in {self.month:%Y-%m}"


class Wait(models.Model):
    """A stretch for which guaranteed work waited with nothing of its tenant's in the way."""

    tenant = models.ForeignKey(Tenant, models.PROTECT, related_name="+", db_index=False)
    workload = models.ForeignKey(Workload, models.CASCADE, related_name="+")
    gpu_model = models.CharField("GPU model", max_length=60, blank=True)
    since = models.DateTimeField(null=True, blank=True, help_text="Empty while its own tenant holds it up.")
    until = models.DateTimeField(null=True, blank=True)
    started = models.BooleanField(default=False, help_text="It ended because the work ran.")

    objects: ClassVar[models.Manager[Self]] = ScopedManager(tenant="tenant")

    class Meta:
        ordering = ["-id"]
        indexes = [models.Index(fields=["tenant", "until"], name="waits_by_tenant")]
        constraints = [
            models.UniqueConstraint(fields=["workload"], condition=STILL_OPEN, name="one_open_wait")
        ]

    def __str__(self) -> str:
        return f"Wait of {self.workload_id}"


class Outage(models.Model):
    """A stretch for which a cluster had too few working GPUs, and one contract's part of the shortfall."""

    contract = models.ForeignKey(Contract, models.CASCADE, related_name="+")
    cluster = models.CharField(max_length=40)
    gpu_model = models.CharField("GPU model", max_length=60)
    gpus = models.DecimalField("GPUs", max_digits=16, decimal_places=6)
    since = models.DateTimeField()
    until = models.DateTimeField(null=True, blank=True)

    objects: ClassVar[models.Manager[Self]] = ScopedManager(tenant="contract__tenant")

    class Meta:
        ordering = ["-id"]
        constraints = [
            models.UniqueConstraint(
                fields=["contract", "cluster", "gpu_model"], condition=STILL_OPEN, name="one_open_outage"
            )
        ]

    def __str__(self) -> str:
        return f"Outage of {self.gpu_model} on {self.cluster}"


class LastLook(models.Model):
    """When waits were last recorded. There is one row at most."""

    id = models.PositiveSmallIntegerField(primary_key=True, default=1)
    at = models.DateTimeField()

    def __str__(self) -> str:
        return self.at.isoformat()
