from typing import ClassVar, Self
from urllib.parse import urlsplit

from django.db import models
from django.utils import timezone
from django_scopes import ScopedManager

from tenants.models.tenants import Tenant


class Webhook(models.Model):
    """An address that is told of one tenant's events or, if it has no tenant, of everyone's."""

    tenant = models.ForeignKey(
        Tenant, models.CASCADE, null=True, blank=True, related_name="+", help_text="Empty hears of all."
    )
    url = models.CharField("URL", max_length=1000)
    events = models.JSONField(default=list, blank=True, help_text="Such as workload.*. Empty means all.")
    enabled = models.BooleanField(default=True)
    allow_private = models.BooleanField(
        "may reach private addresses",
        default=False,
        help_text="And plain HTTP. It ends if an owner changes the URL.",
    )
    sealed_secret = models.TextField(editable=False)
    failing_since = models.DateTimeField(null=True, editable=False)
    created_at = models.DateTimeField(auto_now_add=True)

    objects: ClassVar[models.Manager[Self]] = ScopedManager(tenant="tenant")

    class Meta:
        ordering = ["id"]

    def __str__(self) -> str:
        """Without its path, which is often a secret."""
        return f"Webhook {self.pk} to {self.host}"

    @property
    def host(self) -> str:
        return urlsplit(self.url).hostname or ""

    @property
    def state(self) -> str:
        return "off" if not self.enabled else "failing" if self.failing_since else "active"


class Delivery(models.Model):
    class State(models.TextChoices):
        PENDING = "pending"
        DELIVERED = "delivered"
        FAILED = "failed"

    webhook = models.ForeignKey(Webhook, models.CASCADE, related_name="deliveries", db_index=False)
    event_id = models.CharField(max_length=40)
    type = models.CharField(max_length=60)
    body = models.TextField()
    state = models.CharField(max_length=10, choices=State, default=State.PENDING)
    tries = models.PositiveIntegerField(default=0)
    result = models.CharField(max_length=300, blank=True, help_text="Of the last try.")
    due_at = models.DateTimeField(default=timezone.now)
    created_at = models.DateTimeField(auto_now_add=True, db_index=True)

    objects: ClassVar[models.Manager[Self]] = ScopedManager(tenant="webhook__tenant")

    class Meta:
        verbose_name_plural = "deliveries"
        ordering = ["-id"]
        indexes = [
            models.Index(fields=["webhook", "-id"], name="deliveries_of_a_webhook"),
            models.Index(
                fields=["webhook", "due_at"], condition=models.Q(state="pending"), name="due_deliveries"
            ),
        ]

    def __str__(self) -> str:
        return f"{self.type} {self.event_id}"
