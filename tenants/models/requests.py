from typing import ClassVar, Self

from django.db import models
from django.utils import timezone
from django_scopes import ScopedManager

from tenants.models.tenants import Tenant
from tenants.models.users import User


class ChangeRequest(models.Model):
    """The intent to change something on a cluster. Only that cluster's site worker applies it."""

    class Kind(models.TextChoices):
        POLICY = "policy", "Write policy"
        SUBMIT = "submit", "Submit a job"
        STOP = "stop", "Stop a job"
        REQUEUE = "requeue", "Requeue a job"
        EVICT = "evict", "Warn a job, and stop it after its grace time"
        RECALL = "recall", "Recall a waiting job"
        ORDER = "order", "Give a movable job an order"
        NODES = "nodes", "Drain or resume nodes"
        BMC = "bmc", "Command a BMC"

    class State(models.TextChoices):
        PENDING = "pending", "Waiting for approval"
        APPROVED = "approved"
        APPLYING = "applying"
        APPLIED = "applied"
        FAILED = "failed"
        REJECTED = "rejected"

    OPEN = (State.PENDING, State.APPROVED, State.APPLYING)

    kind = models.CharField(max_length=20, choices=Kind)
    cluster = models.CharField(max_length=40)
    subject = models.CharField(max_length=60, blank=True, help_text="The id of the row that it concerns.")
    tenant = models.ForeignKey(Tenant, models.PROTECT, null=True, blank=True, related_name="+")
    requester = models.CharField(max_length=300, help_text="An email address, or the rule that asked.")
    reason = models.TextField()
    changes = models.JSONField(default=list, blank=True, help_text="What would change, or what did.")
    state = models.CharField(max_length=10, choices=State, default=State.PENDING)
    approver = models.ForeignKey(User, models.PROTECT, null=True, blank=True, related_name="+")
    rule = models.CharField(max_length=100, blank=True, help_text="The rule that approved it.")
    result = models.TextField(blank=True)
    tries = models.PositiveIntegerField(default=0)
    not_before = models.DateTimeField(default=timezone.now)
    created_at = models.DateTimeField(auto_now_add=True)
    finished_at = models.DateTimeField(null=True, blank=True)

    objects: ClassVar[models.Manager[Self]] = ScopedManager(tenant="tenant")

    class Meta:
        ordering = ["-id"]
        indexes = [
            models.Index(
                fields=["cluster", "kind", "id"],
                condition=models.Q(state__in=["pending", "approved", "applying"]),
                name="open_requests",
            ),
            models.Index(fields=["finished_at"], condition=models.Q(state="failed"), name="failed_requests"),
            models.Index(fields=["subject"], name="requests_by_subject"),
        ]
        constraints = [
            models.CheckConstraint(
                condition=models.Q(state__in=["pending", "rejected"])
                | models.Q(approver__isnull=False)
                | ~models.Q(rule=""),
                name="nothing_applies_unapproved",
            )
        ]

    def __str__(self) -> str:
        return f"Request {self.pk}: {self.get_kind_display().lower()} on {self.cluster}"
