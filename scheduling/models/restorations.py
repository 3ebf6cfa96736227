from typing import ClassVar, Self

from django.db import models
from django_scopes import ScopedManager

from scheduling.models.workloads import Workload


class Restoration(models.Model):
    """The database was put back to an earlier moment. The clusters and the tenants' invoices were not."""

    taken_at = models.DateTimeField(help_text="The last moment that the restored data knows of.")
    restored_at = models.DateTimeField()
    numbers_confirmed_at = models.DateTimeField(null=True, help_text="Until then, no invoice is issued.")

    class Meta:
        ordering = ["id"]

    def __str__(self) -> str:
        return f"the backup of {self.taken_at:%Y-%m-%d %H:%M} UTC"


class FoundJob(models.Model):
    """A job that was sent after the backup, for a workload that the backup has. It is now a workload too."""

    found = models.OneToOneField(Workload, models.CASCADE, primary_key=True, related_name="+")
    original = models.ForeignKey(Workload, models.CASCADE, related_name="+")

    objects: ClassVar[models.Manager[Self]] = ScopedManager(tenant="found__project__tenant")

    def __str__(self) -> str:
        return f"{self.found_id}, sent as {self.original_id}"
