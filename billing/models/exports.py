"""Exports that run on a schedule."""

from datetime import date, timedelta
from typing import ClassVar, Self

from django.core.validators import MaxValueValidator, MinValueValidator
from django.db import models
from django_scopes import ScopedManager

from billing.exports.formats import Dialect, Format
from billing.rating.periods import next_month
from tenants.models import Tenant
from tenants.models.names import validate_slug


class ExportSchedule(models.Model):
    """A file for each day or month, in the folder of that name under MOORAGE_EXPORTS_DIR."""

    class Every(models.TextChoices):
        DAY = "day"
        MONTH = "month"

    name = models.CharField(
        max_length=60, unique=True, validators=[validate_slug], help_text="Of its folder and its files."
    )
    every = models.CharField(max_length=5, choices=Every)
    tenant = models.ForeignKey(
        Tenant, models.PROTECT, null=True, blank=True, related_name="+", help_text="Empty exports them all."
    )
    format = models.CharField(max_length=10, choices=Format, default=Format.CSV)
    dialect = models.CharField(
        max_length=20, choices=Dialect, blank=True, help_text="Empty is Excel for CSV, and plain for FOCUS."
    )
    group_by = models.JSONField(default=list, blank=True)
    institution = models.CharField(
        max_length=40, blank=True, validators=[validate_slug], help_text="Only its members' usage."
    )
    paused = models.BooleanField(default=False, help_text="It catches up when it goes on again.")
    next_day = models.DateField(
        "next period",
        blank=True,
        validators=[MinValueValidator(date(2000, 1, 1)), MaxValueValidator(date(8999, 1, 1))],
        help_text="A day in it. Empty is the last that is over. Set it back to write files again.",
    )

    last_file = models.CharField(max_length=200, blank=True)
    written_at = models.DateTimeField(null=True, blank=True)
    error = models.TextField(blank=True)
    failing_since = models.DateTimeField(null=True, blank=True)
    invoiced = models.JSONField(default=dict, help_text="How many invoices each month's FOCUS file has.")

    objects: ClassVar[models.Manager[Self]] = ScopedManager(tenant="tenant")

    class Meta:
        ordering = ["name"]
        verbose_name = "scheduled export"

    def __str__(self) -> str:
        return self.name

    @property
    def state(self) -> str:
        return "paused" if self.paused else "failing" if self.error else "active"

    def first_day(self, day: date) -> date:
        """Of the period that has that day."""
        return day if self.every == self.Every.DAY else day.replace(day=1)

    def after(self, first_day: date) -> date:
        return first_day + timedelta(days=1) if self.every == self.Every.DAY else next_month(first_day)

    def file_name(self, first_day: date) -> str:
        period = f"{first_day}" if self.every == self.Every.DAY else f"{first_day:%Y-%m}"
        return f"{self.name}-{period}.{Format(self.format).extension}"
