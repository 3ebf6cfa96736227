from typing import ClassVar, Self

from django.core.validators import MaxValueValidator, MinValueValidator
from django.db import models
from django.utils import timezone
from django_scopes import ScopedManager

from scheduling.models import Workload
from tenants.models import Project, User

A_MINUTE = [MinValueValidator(1), MaxValueValidator(1_000_000_000)]


class Key(models.Model):
    """Lets its holder use the gateway on a project's budget. Only a hash is kept."""

    class Purpose(models.TextChoices):
        GENERAL = "general"
        PLAYGROUND = "playground"
        SERVICE = "service"
        EVALUATION = "evaluation"

    project = models.ForeignKey(Project, models.PROTECT, related_name="keys")
    user = models.ForeignKey(User, models.PROTECT, related_name="+", help_text="Who made it.")
    name = models.CharField(max_length=100, blank=True)
    purpose = models.CharField(max_length=10, choices=Purpose, default=Purpose.GENERAL)
    workload = models.ForeignKey(
        Workload, models.PROTECT, null=True, blank=True, related_name="+", help_text="The key ends with it."
    )
    digest = models.CharField(max_length=64, unique=True, editable=False)
    hint = models.CharField(max_length=8, editable=False, help_text="The key's first characters.")
    only_models = models.JSONField(default=list, blank=True, help_text="Empty allows all of the tenant's.")
    requests_per_minute = models.PositiveIntegerField(null=True, blank=True, validators=A_MINUTE)
    tokens_per_minute = models.PositiveIntegerField(null=True, blank=True, validators=A_MINUTE)
    created_at = models.DateTimeField(auto_now_add=True)
    expires_at = models.DateTimeField()
    last_used_at = models.DateTimeField(null=True, blank=True)
    revoked_at = models.DateTimeField(null=True, blank=True)

    objects: ClassVar[models.Manager[Self]] = ScopedManager(tenant="project__tenant")

    class Meta:
        ordering = ["-id"]
        indexes = [models.Index(fields=["expires_at"], condition=models.Q(revoked_at=None), name="live_keys")]

    def __str__(self) -> str:
        return f"{self.hint}… of {self.project}"

    @property
    def usable(self) -> bool:
        return self.revoked_at is None and self.expires_at > timezone.now()

    @property
    def state(self) -> str:
        return "active" if self.usable else "revoked" if self.revoked_at else "expired"
