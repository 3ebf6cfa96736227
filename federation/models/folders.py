from typing import ClassVar, Self

from django.db import models
from django_scopes import ScopedManager

from federation.models.clusters import Cluster
from federation.models.volumes import Volume
from tenants.models import Project

GIGABYTE = 10**9


class ProjectFolder(models.Model):
    """A project's folder on a volume, which a site worker makes and measures."""

    project = models.ForeignKey(Project, models.CASCADE, related_name="folders")
    volume = models.ForeignKey(Volume, models.CASCADE, related_name="folders")
    quota_gb = models.PositiveIntegerField("quota in GB", null=True, blank=True, help_text="Empty is none.")
    used_bytes = models.PositiveBigIntegerField(default=0, editable=False)
    ready = models.BooleanField(default=False, editable=False, help_text="It exists on the volume.")
    cluster = models.ForeignKey(
        Cluster, models.SET_NULL, null=True, editable=False, related_name="+", help_text="The last to see it."
    )
    opening = models.CharField(
        max_length=10, blank=True, editable=False, help_text="What its mode lets the project's group do."
    )
    problem = models.TextField(blank=True, editable=False, help_text="Why it isn't made, or measured.")
    measured_at = models.DateTimeField(null=True, editable=False)
    warned = models.BooleanField(default=False, editable=False, help_text="Of being over its quota.")

    objects: ClassVar[models.Manager[Self]] = ScopedManager(tenant="project__tenant")

    class Meta:
        ordering = ["project_id", "volume_id"]
        constraints = [models.UniqueConstraint(fields=["project", "volume"], name="one_folder_on_a_volume")]

    def __str__(self) -> str:
        return f"{self.project} on {self.volume}"

    @property
    def name(self) -> str:
        """No slug holds an underscore, so no two projects share one."""
        return f"{self.project.tenant.slug}_{self.project.slug}"

    @property
    def path(self) -> str:
        return f"{self.volume.path}/projects/{self.name}"

    @property
    def quota_bytes(self) -> int | None:
        return None if self.quota_gb is None else self.quota_gb * GIGABYTE

    @property
    def over_quota(self) -> bool:
        return self.quota_bytes is not None and self.used_bytes > self.quota_bytes

    @property
    def percent_used(self) -> int:
        if not self.quota_bytes:
            return 100 * self.over_quota
        return min(100, 100 * self.used_bytes // self.quota_bytes)
