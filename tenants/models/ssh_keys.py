from typing import ClassVar, Self

from django.db import models
from django_scopes import ScopedManager

from tenants.models.tenants import Tenant
from tenants.models.users import User


class SshKey(models.Model):
    """Like a token, it is one user's in one tenant, so no tenant's sign-in sees or changes another's."""

    user = models.ForeignKey(User, models.CASCADE, related_name="ssh_keys")
    tenant = models.ForeignKey(Tenant, models.CASCADE, related_name="+")
    name = models.CharField(max_length=100, blank=True)
    key = models.TextField(editable=False, help_text="Its type and its data, with no options or comment.")
    fingerprint = models.CharField(max_length=60, editable=False)
    created_at = models.DateTimeField(auto_now_add=True)

    objects: ClassVar[models.Manager[Self]] = ScopedManager(tenant="tenant")

    class Meta:
        verbose_name = "SSH key"
        ordering = ["-id"]
        constraints = [
            models.UniqueConstraint(fields=["user", "tenant", "fingerprint"], name="ssh_key_added_once")
        ]

    def __str__(self) -> str:
        return f"{self.fingerprint} of {self.user}"

    @property
    def type(self) -> str:
        return self.key.partition(" ")[0]
