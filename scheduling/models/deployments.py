from datetime import timedelta

from django.db import models
from django.utils import timezone

from tenants.models.names import validate_slug

# Its command reports every few seconds, even when a task is slow.
SILENCE = timedelta(minutes=2)


class Deployment(models.Model):
    """One run of `moorage cluster deploy`. The command does the work, and tells of it here."""

    class State(models.TextChoices):
        INSTALLING = "installing"
        PLANNING = "planning"
        EMPTYING = "emptying"
        APPLYING = "applying"
        ACCEPTING = "accepting"
        PLANNED = "planned"  # and taken no further
        SUCCEEDED = "succeeded"
        FAILED = "failed"

    STAGES = (State.INSTALLING, State.PLANNING, State.EMPTYING, State.APPLYING, State.ACCEPTING)

    cluster = models.CharField(max_length=40, validators=[validate_slug])
    requester = models.CharField(max_length=300)
    state = models.CharField(max_length=10, choices=State, default=State.PLANNING)
    nodes = models.JSONField(default=list, help_text="Those that it is to have, apart from cloud machines.")
    hosts = models.JSONField(default=dict, help_text="Each one's last task, and its counts of outcomes.")
    reports = models.PositiveIntegerField(default=0, help_text="The number of the last one that was taken.")
    checks = models.JSONField(default=list, help_text="The ids of its acceptance jobs' workloads.")
    reason = models.TextField(blank=True, help_text="What it waits for, or why it failed.")
    created_at = models.DateTimeField(auto_now_add=True)
    heard_at = models.DateTimeField(default=timezone.now)
    ended_at = models.DateTimeField(null=True, blank=True)

    class Meta:
        ordering = ["-id"]
        constraints = [
            models.UniqueConstraint(
                fields=["cluster"], condition=models.Q(ended_at=None), name="one_deployment_at_a_time"
            )
        ]

    def __str__(self) -> str:
        return f"Deployment {self.pk} of {self.cluster}"


class DeploymentStep(models.Model):
    """A task that changed a host, would change it, or failed. The others are only counted."""

    class Outcome(models.TextChoices):
        OK = "ok"
        CHANGED = "changed"
        FAILED = "failed"
        UNREACHABLE = "unreachable"

    deployment = models.ForeignKey(Deployment, models.CASCADE, related_name="steps")
    stage = models.CharField(max_length=10, choices=Deployment.State)
    host = models.CharField(max_length=255)
    task = models.CharField(max_length=300)
    outcome = models.CharField(max_length=12, choices=Outcome)
    detail = models.TextField(blank=True)
    at = models.DateTimeField(auto_now_add=True)

    class Meta:
        ordering = ["id"]

    def __str__(self) -> str:
        return f"{self.host}: {self.task}"
