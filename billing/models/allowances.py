"""What a tenant may spend: prepaid credit, grants of GPU-hours, and caps."""

from decimal import Decimal
from typing import ClassVar, Self

from django.core.validators import MaxValueValidator, MinValueValidator
from django.db import models
from django_scopes import ScopedManager

from billing.models.fields import money
from tenants.models import Project, Tenant

MOST = MaxValueValidator(10**15)


class Allowance(models.Model):
    tenant = models.ForeignKey(Tenant, models.PROTECT, related_name="+")
    used = money("As it was last counted.", default=Decimal(0), editable=False)
    counted_at = models.DateTimeField(null=True, editable=False)
    warned = models.CharField(max_length=100, blank=True, editable=False, help_text="The last warning given.")

    class Meta:
        abstract = True


class Prepayment(Allowance):
    """Money paid ahead. Invoices draw on it before tax, and on what expires first."""

    reference = models.CharField(max_length=60)
    amount = money(validators=[MinValueValidator(0), MOST])
    currency = models.CharField(max_length=3)
    starts = models.DateTimeField(help_text="It pays for the months that end after this.")
    ends = models.DateTimeField(
        null=True, blank=True, help_text="And that begin before this. Empty is never."
    )
    stops_work = models.BooleanField(
        default=False, help_text="No new work starts once the tenant's credit is spent."
    )

    objects: ClassVar[models.Manager[Self]] = ScopedManager(tenant="tenant")

    class Meta:
        ordering = ["tenant_id", "id"]
        verbose_name = verbose_name_plural = "prepaid credit"
        constraints = [models.UniqueConstraint(fields=["tenant", "reference"], name="prepayment_reference")]

    def __str__(self) -> str:
        return self.reference


class Grant(Allowance):
    """GPU-hours for a project, or else for the whole tenant. A holder's grants add up."""

    project = models.ForeignKey(Project, models.PROTECT, null=True, blank=True, related_name="+")
    reference = models.CharField(max_length=60)
    gpu_hours = models.DecimalField(
        "GPU-hours", max_digits=20, decimal_places=4, validators=[MinValueValidator(0), MOST]
    )
    starts = models.DateTimeField()
    ends = models.DateTimeField()

    objects: ClassVar[models.Manager[Self]] = ScopedManager(tenant="tenant")

    class Meta:
        ordering = ["tenant_id", "id"]
        constraints = [
            models.UniqueConstraint(fields=["tenant", "reference"], name="grant_reference"),
            models.CheckConstraint(condition=models.Q(starts__lt=models.F("ends")), name="grant_term"),
        ]

    def __str__(self) -> str:
        return self.reference


class SpendingCap(Allowance):
    """The most that a project, or else the whole tenant, may spend in a month, before tax."""

    project = models.ForeignKey(Project, models.PROTECT, null=True, blank=True, related_name="+")
    amount = money(validators=[MinValueValidator(0), MOST])
    currency = models.CharField(max_length=3)
    warn_percent = models.PositiveSmallIntegerField(
        "warn at",
        default=80,
        validators=[MinValueValidator(1), MaxValueValidator(100)],
        help_text="In percent.",
    )
    by_staff = models.BooleanField(default=False, help_text="The operator's, which the tenant can't change.")

    objects: ClassVar[models.Manager[Self]] = ScopedManager(tenant="tenant")

    class Meta:
        ordering = ["tenant_id", "id"]
        constraints = [
            models.UniqueConstraint(
                fields=["tenant", "project", "currency", "by_staff"], nulls_distinct=False, name="capped_once"
            )
        ]

    def __str__(self) -> str:
        return f"Spending cap of {self.project or self.tenant.slug}"
