from typing import ClassVar, Self

from django.db import models
from django_scopes import ScopedManager

from tenants.models.tenants import Tenant


class Letter(models.Model):
    """Mail that waits for the mail server. It is deleted once sent, since its link may be a secret."""

    tenant = models.ForeignKey(Tenant, models.CASCADE, null=True, related_name="+")
    recipients = models.JSONField()
    subject = models.TextField()
    body = models.TextField()
    link = models.TextField(blank=True)
    button = models.CharField(max_length=100, blank=True)
    created_at = models.DateTimeField(auto_now_add=True)

    objects: ClassVar[models.Manager[Self]] = ScopedManager(tenant="tenant")

    class Meta:
        ordering = ["id"]

    def __str__(self) -> str:
        return self.subject
