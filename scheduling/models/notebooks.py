import secrets
from datetime import datetime, timedelta
from typing import ClassVar, Self

from django.core.validators import MaxValueValidator, MinValueValidator
from django.db import models
from django.utils.translation import gettext_lazy as _
from django_scopes import ScopedManager

from scheduling.models.workloads import Workload
from tenants.models import Tenant, User
from tenants.models.names import validate_slug
from tenants.tiers import TIER_CHOICES

MOST_HOURS = 24 * 14


class NotebookProfile(models.Model):
    """A size of notebook that members may choose."""

    name = models.CharField(max_length=40, unique=True, validators=[validate_slug])
    title = models.CharField(max_length=100, help_text="What members see, such as One A100.")
    gpus = models.PositiveSmallIntegerField("GPUs", default=1, validators=[MaxValueValidator(64)])
    gpu_model = models.CharField("GPU model", max_length=60, blank=True, help_text="Empty allows any.")
    tier = models.CharField(
        max_length=12, choices=TIER_CHOICES, blank=True, help_text="Empty takes the project's usual one."
    )
    hours = models.PositiveSmallIntegerField(
        default=4,
        validators=[MinValueValidator(1), MaxValueValidator(MOST_HOURS)],
        help_text="Its time limit, unless the tier's is shorter.",
    )
    idle_minutes = models.PositiveSmallIntegerField(
        default=60,
        validators=[MaxValueValidator(MOST_HOURS * 60)],
        help_text="It stops after this long unused. With 0, it runs to its time limit.",
    )
    image = models.CharField(max_length=300, blank=True, help_text="A container image, which needs Pyxis.")
    command = models.CharField(
        max_length=1000,
        blank=True,
        help_text="Starts JupyterLab, and is given more options. Not a shell line.",
    )

    class Meta:
        ordering = ["gpus", "name"]

    def __str__(self) -> str:
        return self.name


class Notebook(models.Model):
    """One workload that runs a member's JupyterLab. It never restarts."""

    class State(models.TextChoices):
        QUEUED = "queued", _("Queued")
        STARTING = "starting", _("Starting")
        READY = "ready", _("Ready")
        STOPPED = "stopped", _("Stopped")

    workload = models.OneToOneField(Workload, models.CASCADE, primary_key=True, related_name="notebook")
    tenant = models.ForeignKey(Tenant, models.PROTECT, related_name="+")
    user = models.ForeignKey(User, models.PROTECT, related_name="+")
    profile = models.CharField(max_length=60)
    title = models.CharField(max_length=100, help_text="Its profile's, when it started.")
    idle_minutes = models.PositiveSmallIntegerField()
    state = models.CharField(max_length=10, choices=State, default=State.QUEUED)
    detail = models.TextField(blank=True, help_text="What Moorage knows beyond its workload's reason.")
    folder = models.TextField(blank=True, help_text="Where its files are, as its runner said.")
    host = models.CharField(max_length=255, blank=True, help_text="Its node, or the near end of a tunnel.")
    port = models.PositiveIntegerField(null=True, blank=True)
    node_address = models.CharField(max_length=255, blank=True)
    node_port = models.PositiveIntegerField(null=True, blank=True)
    created_at = models.DateTimeField(auto_now_add=True)
    ended_at = models.DateTimeField(null=True, blank=True, db_index=True)

    objects: ClassVar[models.Manager[Self]] = ScopedManager(tenant="tenant")

    class Meta:
        ordering = ["-created_at"]
        constraints = [
            models.UniqueConstraint(
                fields=["tenant", "user"], condition=models.Q(ended_at=None), name="one_live_notebook"
            ),
            models.CheckConstraint(
                condition=models.Q(state="stopped", ended_at__isnull=False)
                | (~models.Q(state="stopped") & models.Q(ended_at=None)),
                name="stopped_notebooks_have_an_end",
            ),
        ]

    def __str__(self) -> str:
        return self.workload_id

    @property
    def reason(self) -> str:
        return self.detail or self.workload.reason

    @property
    def stops_at(self) -> datetime | None:
        started = self.workload.started_at
        return (
            started + timedelta(minutes=self.workload.minutes or 0) if started and not self.ended_at else None
        )


def new_login_id() -> str:
    return secrets.token_urlsafe(24)


class HubLogin(models.Model):
    """One browser's sign-in to the hub. It lasts as long as the portal's session that it came from."""

    id = models.CharField(primary_key=True, max_length=32, default=new_login_id, editable=False)
    tenant = models.ForeignKey(Tenant, models.CASCADE, related_name="+")
    user = models.ForeignKey(User, models.CASCADE, related_name="+")
    session_key = models.CharField(max_length=40)
    stamp = models.CharField(max_length=64, help_text="Changes with the user's password.")
    code = models.CharField(max_length=64, db_index=True, help_text="A hash. Empty once it is redeemed.")
    issued_at = models.DateTimeField(help_text="Of its latest code.")

    objects: ClassVar[models.Manager[Self]] = ScopedManager(tenant="tenant")

    class Meta:
        constraints = [
            models.UniqueConstraint(fields=["session_key", "tenant", "user"], name="one_hub_login_a_session")
        ]

    def __str__(self) -> str:
        return f"{self.user} at the hub"
