from typing import ClassVar, Self

from django.db import models
from django_scopes import ScopedManager

from inference.gateway.records import Outcome
from inference.models.endpoints import Endpoint
from inference.models.keys import Key
from tenants.models import Project


class Call(models.Model):
    """One request that reached a model, or waited for it in vain. Nothing of its content is kept."""

    id = models.CharField(primary_key=True, max_length=40, help_text="The response's x-request-id.")
    # Unchecked, because a check costs as much as the insert, and none of these rows is ever deleted.
    project = models.ForeignKey(
        Project, models.DO_NOTHING, related_name="+", db_index=False, db_constraint=False
    )
    key = models.ForeignKey(Key, models.DO_NOTHING, related_name="+", db_index=False, db_constraint=False)
    endpoint = models.ForeignKey(
        Endpoint, models.DO_NOTHING, related_name="+", db_index=False, db_constraint=False
    )
    started_at = models.DateTimeField()
    ms = models.PositiveIntegerField(help_text="From its arrival to its end.")
    first_byte_ms = models.PositiveIntegerField(null=True, blank=True)
    outcome = models.CharField(max_length=12, choices=[(o.value, o.value) for o in Outcome])
    input_tokens = models.PositiveBigIntegerField()
    output_tokens = models.PositiveBigIntegerField()
    milliunits = models.PositiveBigIntegerField(help_text="What it took from the budget, in thousandths.")
    estimated = models.BooleanField(help_text="The engine never said what it used.")
    streamed = models.BooleanField(default=False, db_default=False)

    objects: ClassVar[models.Manager[Self]] = ScopedManager(tenant="project__tenant")

    class Meta:
        ordering = ["-started_at"]
        indexes = [
            models.Index(fields=["project", "-started_at"], name="calls_by_project"),
            models.Index(fields=["started_at"], name="calls_by_time"),
            models.Index(
                fields=["started_at"], condition=~models.Q(outcome="answered"), name="calls_gone_wrong"
            ),
        ]

    def __str__(self) -> str:
        return self.id


class Spending(models.Model):
    """An hour's calls with one key to one model, summed as they reach the ledger."""

    project = models.ForeignKey(Project, models.PROTECT, related_name="+", db_index=False)
    key = models.ForeignKey(Key, models.PROTECT, related_name="+", db_index=False)
    endpoint = models.ForeignKey(Endpoint, models.PROTECT, related_name="+", db_index=False)
    hour = models.DateTimeField()
    calls = models.BigIntegerField()
    input_tokens = models.BigIntegerField()
    output_tokens = models.BigIntegerField()
    milliunits = models.BigIntegerField()

    objects: ClassVar[models.Manager[Self]] = ScopedManager(tenant="project__tenant")

    class Meta:
        indexes = [models.Index(fields=["project", "hour"], name="spending_by_project")]
        constraints = [models.UniqueConstraint(fields=["hour", "key", "endpoint"], name="spending_once")]

    def __str__(self) -> str:
        return f"{self.endpoint} at {self.hour:%Y-%m-%d %H:00}"
