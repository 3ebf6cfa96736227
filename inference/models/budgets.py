from typing import ClassVar, Self

from django.core.validators import MaxValueValidator
from django.db import models
from django_scopes import ScopedManager

from inference.windows import MOST_UNITS, Per
from tenants.models import Project

PER_CHOICES = [(per.value, per.value.capitalize()) for per in Per]


class TokenBudget(models.Model):
    """The cap of every window that opens from `starts` on, until a later row's.

    So a window's cap is frozen without anything having to run when it opens.
    """

    project = models.ForeignKey(Project, models.CASCADE, related_name="token_budgets")
    per = models.CharField(max_length=4, choices=PER_CHOICES)
    starts = models.DateTimeField()
    units = models.PositiveBigIntegerField(
        null=True, blank=True, validators=[MaxValueValidator(MOST_UNITS)], help_text="Empty lifts the cap."
    )

    objects: ClassVar[models.Manager[Self]] = ScopedManager(tenant="project__tenant")

    class Meta:
        ordering = ["project_id", "per", "starts"]
        constraints = [models.UniqueConstraint(fields=["project", "per", "starts"], name="budget_once")]

    def __str__(self) -> str:
        return f"Token budget of {self.project} for a {self.per}"


class BudgetOverride(models.Model):
    """Another cap for one window. The latest counts."""

    project = models.ForeignKey(Project, models.CASCADE, related_name="budget_overrides")
    per = models.CharField(max_length=4, choices=PER_CHOICES)
    starts = models.DateTimeField(help_text="When its window opened.")
    units = models.PositiveBigIntegerField(validators=[MaxValueValidator(MOST_UNITS)])
    granted_by = models.CharField(max_length=300)
    reason = models.CharField(max_length=500)
    created_at = models.DateTimeField(auto_now_add=True)

    objects: ClassVar[models.Manager[Self]] = ScopedManager(tenant="project__tenant")

    class Meta:
        ordering = ["id"]
        indexes = [models.Index(fields=["starts"], name="overrides_by_window")]

    def __str__(self) -> str:
        return f"Override of {self.project} for a {self.per}"
