from typing import ClassVar, Self

from django.db import models
from django_scopes import ScopedManager

from tenants.models.tenants import Tenant


class AuditEntry(models.Model):
    """Who did what. A trigger refuses every update, delete and truncate."""

    at = models.DateTimeField(auto_now_add=True)
    actor = models.CharField(max_length=300, help_text="An email address, or the rule that acted.")
    tenant = models.ForeignKey(Tenant, models.PROTECT, null=True, blank=True, related_name="+")
    action = models.CharField(max_length=40, db_index=True)
    subject = models.TextField()
    details = models.JSONField(default=dict, blank=True)

    objects: ClassVar[models.Manager[Self]] = ScopedManager(tenant="tenant")

    class Meta:
        ordering = ["-id"]
        verbose_name_plural = "audit log"

    def __str__(self) -> str:
        return f"{self.action} {self.subject}"
