from typing import ClassVar, Self

from django.db import models
from django_scopes import ScopedManager

from tenants.models.projects import Project
from tenants.models.tenants import Tenant


class Halt(models.Model):
    """A project, or else the whole tenant, has spent what it may. No work starts, and none is stopped."""

    tenant = models.ForeignKey(Tenant, models.PROTECT, related_name="+")
    project = models.ForeignKey(Project, models.PROTECT, null=True, blank=True, related_name="+")
    reason = models.CharField(max_length=300, help_text="Every member sees it, so it names no amount.")
    until = models.DateTimeField(help_text="So that a new month opens even while no worker runs.")

    objects: ClassVar[models.Manager[Self]] = ScopedManager(tenant="tenant")

    class Meta:
        constraints = [
            models.UniqueConstraint(fields=["tenant", "project"], nulls_distinct=False, name="halted_once")
        ]

    def __str__(self) -> str:
        return self.reason
