import secrets
from typing import ClassVar, Self

from django.db import models
from django.utils import timezone
from django_scopes import ScopedManager

from federation.models.folders import ProjectFolder
from scheduling.models.attempts import Attempt
from tenants.models import Project, User


def new_upload_id() -> str:
    return secrets.token_hex(12)


class Upload(models.Model):
    """A file on its way to a cluster, in pieces. It gets its name there only when it is whole."""

    id = models.CharField(primary_key=True, max_length=24, default=new_upload_id, editable=False)
    project = models.ForeignKey(Project, models.CASCADE, related_name="+")
    user = models.ForeignKey(User, models.CASCADE, related_name="+")
    folder = models.ForeignKey(ProjectFolder, models.CASCADE, null=True, related_name="+")
    attempt = models.ForeignKey(Attempt, models.CASCADE, null=True, related_name="+")
    area = models.CharField(max_length=10, blank=True, help_text="Which of the attempt's folders.")
    path = models.TextField()
    size = models.PositiveBigIntegerField()
    received = models.PositiveBigIntegerField(default=0)
    overwrite = models.BooleanField(default=False)
    replaced = models.PositiveBigIntegerField(default=0, help_text="The size of the file that it replaces.")
    inode = models.CharField(max_length=40, blank=True, help_text="The draft's, by which it is known later.")
    counted_in = models.ForeignKey(
        ProjectFolder, models.SET_NULL, null=True, related_name="+", help_text="Whose quota it takes from."
    )
    done = models.BooleanField(default=False)
    touched_at = models.DateTimeField(default=timezone.now)

    objects: ClassVar[models.Manager[Self]] = ScopedManager(tenant="project__tenant")

    class Meta:
        constraints = [
            models.CheckConstraint(
                condition=models.Q(folder=None, attempt__isnull=False)
                | models.Q(folder__isnull=False, attempt=None),
                name="upload_has_one_place",
            )
        ]

    def __str__(self) -> str:
        return self.id
