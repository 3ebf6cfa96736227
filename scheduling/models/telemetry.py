"""What workloads do with their GPUs."""

from datetime import datetime, timedelta
from typing import ClassVar, Self

from django.core.validators import MaxValueValidator, MinValueValidator
from django.db import models
from django_scopes import ScopedManager

from federation.models.samples import Sample
from scheduling.models.attempts import Attempt
from tenants.tiers import Tier

WEEK_MINUTES = 7 * 24 * 60
OF_TENANT = "attempt__workload__project__tenant"


class AttemptSample(Sample):
    attempt = models.ForeignKey(Attempt, models.CASCADE, related_name="samples", db_index=False)

    SUBJECT = "attempt_id"

    objects: ClassVar[models.Manager[Self]] = ScopedManager(tenant=OF_TENANT)

    class Meta:
        ordering = ["at"]
        constraints = [models.UniqueConstraint(fields=["attempt", "at"], name="one_attempt_sample")]

    def __str__(self) -> str:
        return f"{self.attempt_id} at {self.at}"


class GpuUse(models.Model):
    """An attempt's latest reading, and its energy so far."""

    attempt = models.OneToOneField(Attempt, models.CASCADE, primary_key=True, related_name="gpu_use")
    seen_at = models.DateTimeField()
    gpus = models.JSONField(default=list, help_text="Each card that it holds, or holds slices of.")
    emulated = models.BooleanField(default=False)
    threshold = models.FloatField(default=0, help_text="By which its GPUs were called idle.")
    idle_since = models.DateTimeField(null=True, help_text="Of the GPU that has been idle longest.")
    all_idle_since = models.DateTimeField(null=True)
    # The site worker raises the first, and the worker the others, so neither can undo the other's work.
    watt_hours = models.FloatField(default=0)
    booked_watt_hours = models.FloatField(default=0)
    booked_until = models.DateTimeField()

    objects: ClassVar[models.Manager[Self]] = ScopedManager(tenant=OF_TENANT)

    def __str__(self) -> str:
        return f"GPUs of attempt {self.attempt_id}"


def weaker_tiers() -> list[str]:
    return [Tier.FLEXIBLE.value, Tier.RECLAIMABLE.value]


class IdlePolicy(models.Model):
    """There is one row at most, and none until staff edit it."""

    id = models.PositiveSmallIntegerField(primary_key=True, default=1, editable=False)
    enabled = models.BooleanField(default=True, help_text="Find idle GPUs, and warn their holders.")
    threshold = models.FloatField(
        "threshold (%)",
        default=5,
        validators=[MinValueValidator(0), MaxValueValidator(50)],
        help_text="A GPU is idle while no reading of its utilisation is above this.",
    )
    warn_minutes = models.PositiveIntegerField(
        "warn after (minutes)",
        default=60,
        validators=[MinValueValidator(1), MaxValueValidator(WEEK_MINUTES)],
        help_text="How long a GPU must have been idle.",
    )
    reclaim = models.BooleanField(
        default=False, help_text="Cancel a workload whose GPUs all stay idle after its warning."
    )
    reclaim_minutes = models.PositiveIntegerField(
        "reclaim after (minutes)",
        default=60,
        validators=[MinValueValidator(1), MaxValueValidator(WEEK_MINUTES)],
        help_text="From when the warning was mailed.",
    )
    reclaim_tiers = models.JSONField(default=weaker_tiers, blank=True, help_text="The rest are only warned.")

    class Meta:
        verbose_name = verbose_name_plural = "idle policy"
        constraints = [models.CheckConstraint(condition=models.Q(id=1), name="one_idle_policy")]

    def __str__(self) -> str:
        return "Idle policy"

    @classmethod
    def in_force(cls) -> "IdlePolicy":
        return cls.objects.first() or cls()


class IdleSpell(models.Model):
    """A time for which an attempt held GPUs and didn't use them, from its warning on."""

    class State(models.TextChoices):
        IDLE = "idle"
        WOKE = "woke"
        UNKNOWN = "unknown"  # its readings stopped
        RECLAIMED = "reclaimed"
        ENDED = "ended"  # the attempt did, or the policy no longer covers it
        SUPERSEDED = "superseded"  # by a warning that says something else

    attempt = models.ForeignKey(Attempt, models.CASCADE, related_name="idle_spells")
    state = models.CharField(max_length=10, choices=State, default=State.IDLE)
    idle_gpus = models.PositiveIntegerField("idle GPUs")
    held_gpus = models.PositiveIntegerField("GPUs held")
    since = models.DateTimeField()
    warned_at = models.DateTimeField()
    reclaim_minutes = models.PositiveIntegerField(null=True, help_text="The notice that its warning gave.")
    mail_due = models.BooleanField(default=False)
    mailed_at = models.DateTimeField(null=True)
    ended_at = models.DateTimeField(null=True)

    objects: ClassVar[models.Manager[Self]] = ScopedManager(tenant=OF_TENANT)

    class Meta:
        ordering = ["-id"]
        verbose_name, verbose_name_plural = "idle workload", "idle workloads"
        constraints = [
            models.UniqueConstraint(
                fields=["attempt"], condition=models.Q(ended_at=None), name="one_open_idle_spell"
            )
        ]

    def __str__(self) -> str:
        return f"Idle GPUs of {self.attempt.workload_id}"

    @property
    def reclaim_at(self) -> datetime | None:
        if self.reclaim_minutes is None or self.mailed_at is None:
            return None
        return self.mailed_at + timedelta(minutes=self.reclaim_minutes)
