from typing import ClassVar, Self

from django.db import models
from django_scopes import ScopedManager

from tenants.models import Project


class UnixId(models.Model):
    """A uid, or a project's gid, that Moorage gave out. Files outlive their owners, so the row stays."""

    number = models.PositiveIntegerField(unique=True)
    name = models.CharField(max_length=32, unique=True)
    project = models.OneToOneField(Project, models.SET_NULL, null=True, related_name="+")

    objects: ClassVar[models.Manager[Self]] = ScopedManager(tenant="project__tenant")

    def __str__(self) -> str:
        return f"{self.name} ({self.number})"
