from django.core.validators import MaxValueValidator, MinValueValidator
from django.db import models

from federation.models import Cluster
from tenants.tiers import TIER_CHOICES

MINUTES = [MinValueValidator(1), MaxValueValidator(365 * 24 * 60)]


class TierPolicy(models.Model):
    """A tier's times, where staff have changed them from the defaults."""

    tier = models.CharField(max_length=12, choices=TIER_CHOICES, unique=True)
    default_minutes = models.PositiveIntegerField(validators=MINUTES, help_text="For a job that names none.")
    max_minutes = models.PositiveIntegerField(validators=MINUTES)
    grace_seconds = models.PositiveIntegerField(
        validators=[MaxValueValidator(24 * 3600)], help_text="From being chosen for preemption to the end."
    )
    min_run_seconds = models.PositiveIntegerField(
        validators=[MaxValueValidator(7 * 24 * 3600)], help_text="How long a job is safe from preemption."
    )

    class Meta:
        verbose_name = "tier"
        constraints = [
            models.CheckConstraint(
                condition=models.Q(default_minutes__lte=models.F("max_minutes")), name="default_within_max"
            )
        ]

    def __str__(self) -> str:
        return self.tier


class ClusterPolicy(models.Model):
    """How far a cluster agrees with the policy that it should have."""

    cluster = models.OneToOneField(Cluster, models.CASCADE, related_name="policy")
    digest = models.CharField(max_length=64, blank=True, help_text="Of the policy that it last agreed with.")
    agreed_at = models.DateTimeField(null=True, blank=True)
    waiting = models.JSONField(default=dict, help_text="Members who have no association yet, and why.")
    site_windows = models.JSONField(default=list, help_text="The site's own reservations: nodes, start, end.")
    preview = models.JSONField(null=True, blank=True, help_text="While it is observed: what would change.")

    class Meta:
        verbose_name_plural = "cluster policies"

    def __str__(self) -> str:
        return f"Policy of {self.cluster}"


class MeterMark(models.Model):
    """How far a cluster's accounting has been read."""

    cluster = models.OneToOneField(Cluster, models.CASCADE, related_name="+")
    read_until = models.DateTimeField()
    reread_until = models.DateTimeField(help_text="A slower second reading finds records that came late.")

    def __str__(self) -> str:
        return f"Accounting of {self.cluster}"
