"""Emergencies of power, and nodes that sleep."""

from typing import ClassVar, Self

from django.core.validators import MaxValueValidator, MinValueValidator
from django.db import models
from django.utils import timezone
from django_scopes import ScopedManager

from federation.models import BmcOperation, Cluster, Machine, Site
from scheduling.power.sleep import Stage

MOST_WATTS = 2 * 10**9


class PowerSignal(models.Model):
    """The secret with which a UPS or a building system declares and clears one site's emergencies."""

    site = models.OneToOneField(Site, models.CASCADE, related_name="signal")
    digest = models.CharField(max_length=64, unique=True, editable=False)
    hint = models.CharField("begins with", max_length=8, editable=False)
    created_at = models.DateTimeField(default=timezone.now, editable=False)

    class Meta:
        ordering = ["id"]

    def __str__(self) -> str:
        return f"Power signal of {self.site}"


class Emergency(models.Model):
    site = models.ForeignKey(Site, models.CASCADE, related_name="emergencies")
    target_watts = models.PositiveIntegerField(
        "target (W)",
        null=True,
        blank=True,
        validators=[MinValueValidator(1), MaxValueValidator(MOST_WATTS)],
        help_text="What the site's machines may draw. Empty sheds all that may be shed.",
    )
    reason = models.CharField(max_length=200, blank=True)
    declared_by = models.CharField(max_length=300)
    by_staff = models.BooleanField(default=False, help_text="Then the site's signal can't clear it.")
    declared_at = models.DateTimeField(default=timezone.now)
    cleared_by = models.CharField(max_length=300, blank=True)
    cleared_at = models.DateTimeField(null=True, blank=True)

    watts = models.PositiveIntegerField("expected draw (W)", null=True, blank=True)
    note = models.CharField("progress", max_length=200, blank=True)
    acted_at = models.DateTimeField(null=True, blank=True, help_text="When it last shed anything.")
    unsettled_at = models.DateTimeField(null=True, blank=True, help_text="Older readings are out of date.")

    class Meta:
        ordering = ["-id"]
        verbose_name, verbose_name_plural = "power emergency", "power emergencies"
        constraints = [
            models.UniqueConstraint(
                fields=["site"], condition=models.Q(cleared_at=None), name="one_emergency_at_a_site"
            )
        ]

    def __str__(self) -> str:
        return f"Power emergency at {self.site}"


class PowerCap(models.Model):
    """A cap that an emergency set. The row stays until the earlier one is back."""

    machine = models.OneToOneField(Machine, models.CASCADE, related_name="emergency_cap")
    emergency = models.ForeignKey(Emergency, models.SET_NULL, null=True, related_name="caps")
    watts = models.PositiveIntegerField()
    earlier_watts = models.PositiveIntegerField(null=True, blank=True)
    operation = models.ForeignKey(BmcOperation, models.SET_NULL, null=True, related_name="+")

    objects: ClassVar[models.Manager[Self]] = ScopedManager(tenant="operation__request__tenant")

    def __str__(self) -> str:
        return f"Cap on {self.machine}"


class SleepPolicy(models.Model):
    cluster = models.OneToOneField(Cluster, models.CASCADE, related_name="sleep")
    idle_minutes = models.PositiveIntegerField(
        null=True,
        blank=True,
        validators=[MaxValueValidator(365 * 24 * 60)],
        help_text="A node that is idle for this long is powered down. Empty keeps every node on.",
    )
    keep_awake = models.PositiveIntegerField(
        default=1,
        validators=[MaxValueValidator(100_000)],
        help_text="How many idle nodes of each GPU model stay on.",
    )
    boot_seconds = models.PositiveIntegerField(
        default=300,
        validators=[MaxValueValidator(3600)],
        help_text="The longest that a node takes from power on until slurmd answers.",
    )

    class Meta:
        ordering = ["cluster_id"]
        verbose_name = verbose_name_plural = "sleep settings"

    def __str__(self) -> str:
        return f"Sleep on {self.cluster}"


class Sleep(models.Model):
    """How far a machine is on its way to sleep, or back. One that is at work has no row."""

    machine = models.OneToOneField(Machine, models.CASCADE, related_name="sleep")
    stage = models.CharField(max_length=10, choices=[(s.value, s.value.capitalize()) for s in Stage])
    since = models.DateTimeField()
    was_missed = models.BooleanField(default=False, help_text="Slurm noticed that it was off.")
    note = models.CharField(max_length=200, blank=True)
    operation = models.ForeignKey(BmcOperation, models.SET_NULL, null=True, related_name="+")

    objects: ClassVar[models.Manager[Self]] = ScopedManager(tenant="operation__request__tenant")

    def __str__(self) -> str:
        return f"{self.machine} is {self.stage}"
