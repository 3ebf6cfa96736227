from typing import ClassVar, Self

from django.db import models
from django_scopes import ScopedManager

from tenants.models.tenants import Tenant
from tenants.models.users import User


class Invitation(models.Model):
    """A mailed link with which someone new chooses a password. Only a hash is kept."""

    tenant = models.ForeignKey(Tenant, models.CASCADE, related_name="+")
    user = models.ForeignKey(User, models.CASCADE, related_name="+")
    digest = models.CharField(max_length=64, unique=True, editable=False)
    created_at = models.DateTimeField(auto_now_add=True)

    objects: ClassVar[models.Manager[Self]] = ScopedManager(tenant="tenant")

    class Meta:
        ordering = ["id"]

    def __str__(self) -> str:
        return f"Invitation of {self.user}"
