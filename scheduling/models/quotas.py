from datetime import UTC, datetime, timedelta
from decimal import Decimal
from typing import ClassVar, Self

from django.core.validators import MaxValueValidator, MinValueValidator
from django.db import models
from django_scopes import ScopedManager

from federation.models import Cluster
from tenants.models import Institution, Project, Tenant
from tenants.models.names import validate_gpu_model

AMOUNT = [MinValueValidator(0), MaxValueValidator(10**9)]


class Period(models.TextChoices):
    """Of the calendar, in UTC. A week begins on Monday."""

    DAY = "day"
    WEEK = "week"
    MONTH = "month"
    QUARTER = "quarter"
    YEAR = "year"

    def around(self, moment: datetime) -> tuple[datetime, datetime]:
        day = moment.astimezone(UTC).replace(hour=0, minute=0, second=0, microsecond=0)
        if self == Period.DAY:
            return day, day + timedelta(days=1)
        if self == Period.WEEK:
            monday = day - timedelta(days=day.weekday())
            return monday, monday + timedelta(weeks=1)
        months = {Period.MONTH: 1, Period.QUARTER: 3, Period.YEAR: 12}[self]
        first = (day.month - 1) // months * months
        years, next_month = divmod(first + months, 12)
        return day.replace(month=first + 1, day=1), day.replace(day.year + years, next_month + 1, 1)


class Quota(models.Model):
    """A cap on a project's use, an institution's, or else the whole tenant's. It counts every tier."""

    tenant = models.ForeignKey(Tenant, models.PROTECT, related_name="+")
    project = models.ForeignKey(Project, models.PROTECT, null=True, blank=True, related_name="+")
    institution = models.ForeignKey(Institution, models.PROTECT, null=True, blank=True, related_name="+")
    cluster = models.ForeignKey(
        Cluster, models.PROTECT, null=True, blank=True, related_name="+", help_text="Empty counts them all."
    )
    gpu_model = models.CharField(
        "GPU model", max_length=60, blank=True, validators=[validate_gpu_model], help_text="Empty counts all."
    )
    per = models.CharField(
        max_length=10, choices=Period, blank=True, help_text="With a period, it caps GPU-hours."
    )
    amount = models.DecimalField(
        max_digits=16, decimal_places=4, validators=AMOUNT, help_text="GPUs at once, or GPU-hours a period."
    )

    used = models.DecimalField(max_digits=16, decimal_places=4, default=Decimal(0), editable=False)
    counted_at = models.DateTimeField(null=True, editable=False)

    objects: ClassVar[models.Manager[Self]] = ScopedManager(tenant="tenant")

    class Meta:
        ordering = ["tenant_id", "id"]
        constraints = [
            models.UniqueConstraint(
                fields=["tenant", "project", "institution", "cluster", "gpu_model", "per"],
                nulls_distinct=False,
                name="one_quota_of_a_kind",
            ),
            models.CheckConstraint(
                condition=models.Q(project=None) | models.Q(institution=None), name="quota_has_one_holder"
            ),
        ]

    def __str__(self) -> str:
        return f"{self.title} ({self.tenant.slug})"

    @property
    def holder(self) -> Project | Institution | Tenant:
        return self.project or self.institution or self.tenant

    @property
    def title(self) -> str:
        """Such as "project vision's h100 quota on campus"."""
        holder = self.holder
        whose = "the tenant" if isinstance(holder, Tenant) else f"{holder._meta.model_name} {holder.slug}"
        kind = " ".join(filter(None, [self.gpu_model, self.per and f"GPU-hours a {self.per}"]))
        what = f"quota of {kind}" if self.per else f"{kind} quota".strip()
        return f"{whose}'s {what}" + (f" on {self.cluster}" if self.cluster else "")


class QuotaOverride(models.Model):
    """Stands in for a quota's amount until it expires. Of several, the newest counts."""

    quota = models.ForeignKey(Quota, models.CASCADE, related_name="overrides")
    amount = models.DecimalField(max_digits=16, decimal_places=4, validators=AMOUNT)
    reason = models.TextField(max_length=1000)
    granted_by = models.CharField(max_length=300)
    created_at = models.DateTimeField(auto_now_add=True)
    expires_at = models.DateTimeField()
    lapsed = models.BooleanField(default=False, help_text="Its expiry is in the audit log.")

    objects: ClassVar[models.Manager[Self]] = ScopedManager(tenant="quota__tenant")

    class Meta:
        ordering = ["-id"]

    def __str__(self) -> str:
        return f"Override of {self.quota}"


class QuotaWarning(models.Model):
    """Given once for each amount in each period, or on each day for GPUs at once."""

    quota = models.ForeignKey(Quota, models.CASCADE, related_name="warnings")
    percent = models.PositiveSmallIntegerField()
    amount = models.DecimalField(max_digits=16, decimal_places=4)
    period_starts = models.DateTimeField()
    created_at = models.DateTimeField(auto_now_add=True)
    mail_due = models.BooleanField(default=True)

    objects: ClassVar[models.Manager[Self]] = ScopedManager(tenant="quota__tenant")

    class Meta:
        ordering = ["-id"]
        constraints = [
            models.UniqueConstraint(
                fields=["quota", "period_starts", "amount", "percent"], name="warned_once"
            )
        ]

    def __str__(self) -> str:
        return f"{self.percent}% of {self.quota}"


class Share(models.Model):
    """One cluster's part of a quota or a burst ceiling, in billing units. Without a row, the part is 0."""

    tenant = models.ForeignKey(Tenant, models.PROTECT, related_name="+")
    quota = models.ForeignKey(
        Quota, models.CASCADE, null=True, blank=True, related_name="shares", help_text="Empty: the ceiling."
    )
    cluster = models.ForeignKey(Cluster, models.CASCADE, related_name="+")
    # The association that carries the limit. A ceiling's is on the tenant's flexible QOS.
    account = models.CharField(max_length=100, blank=True)
    unix_user = models.CharField("Unix user", max_length=100, blank=True)
    partition = models.CharField(max_length=100, blank=True)

    granted = models.PositiveBigIntegerField(help_text="The limit that the cluster should have.")
    held = models.PositiveBigIntegerField(help_text="The most that it may still allow, or have in use.")
    changed_at = models.DateTimeField()

    objects: ClassVar[models.Manager[Self]] = ScopedManager(tenant="tenant")

    class Meta:
        ordering = ["tenant_id", "quota_id", "cluster_id", "id"]
        constraints = [
            models.UniqueConstraint(
                fields=["tenant", "quota", "cluster", "account", "unix_user", "partition"],
                nulls_distinct=False,
                name="one_share_for_a_limit",
            ),
            models.CheckConstraint(condition=models.Q(granted__lte=models.F("held")), name="share_is_held"),
        ]

    def __str__(self) -> str:
        return f"Share of {self.quota or f'the burst ceiling of {self.tenant.slug}'} on {self.cluster}"
