from typing import ClassVar, Self

from django.core.validators import RegexValidator
from django.db import models
from django_scopes import ScopedManager

from federation.models.clusters import Cluster
from tenants.models import Project
from tenants.models.names import validate_slug

validate_path = RegexValidator(
    r"\A(/(?!\.\.?(/|\Z))[^/\0\n]+)+\Z", "Use an absolute path, with no slash at its end."
)


class Volume(models.Model):
    """A shared file system, which has the same path on every cluster that mounts it."""

    class Kind(models.TextChoices):
        NFS = "nfs", "NFS"
        CEPH = "ceph", "Ceph"

    name = models.CharField(max_length=40, unique=True, validators=[validate_slug])
    kind = models.CharField(max_length=10, choices=Kind)
    source = models.CharField(max_length=300, blank=True, help_text="Such as nas:/export. For staff only.")
    path = models.CharField(max_length=300, validators=[validate_path])
    state_path = models.CharField(
        max_length=300,
        blank=True,
        validators=[validate_path],
        help_text="A folder on it, of mode 1733, for workloads' state folders. Empty keeps them off it.",
    )
    clusters = models.ManyToManyField(Cluster, related_name="volumes", help_text="Those that mount it.")
    home = models.ForeignKey(
        Cluster,
        models.SET_NULL,
        null=True,
        blank=True,
        related_name="+",
        help_text="The cluster that its servers stand beside. Work that uses it prefers to run there.",
    )
    public = models.BooleanField(default=False, help_text="Every project may use it.")
    folder_quota_gb = models.PositiveIntegerField(
        "folder quota in GB",
        default=0,
        db_default=0,
        blank=True,
        help_text="The storage quota that a project's new folder on it gets. 0 gives none.",
    )

    class Meta:
        ordering = ["name"]

    def __str__(self) -> str:
        return self.name


class VolumeGrant(models.Model):
    volume = models.ForeignKey(Volume, models.CASCADE, related_name="grants")
    project = models.ForeignKey(Project, models.CASCADE, related_name="+")

    objects: ClassVar[models.Manager[Self]] = ScopedManager(tenant="project__tenant")

    class Meta:
        constraints = [models.UniqueConstraint(fields=["volume", "project"], name="volume_granted_once")]

    def __str__(self) -> str:
        return f"{self.volume} for {self.project}"
