from datetime import datetime
from typing import ClassVar, Self

from django.db import models
from django.utils import timezone
from django_scopes import ScopedManager
from guardian.models import GroupObjectPermissionBase

from tenants.models.names import validate_slug
from tenants.models.tenants import Tenant
from tenants.models.users import User
from tenants.slurm_names import project_account


class Project(models.Model):
    tenant = models.ForeignKey(Tenant, models.PROTECT, related_name="projects")
    slug = models.CharField(max_length=40, validators=[validate_slug])
    name = models.CharField(max_length=150)
    description = models.TextField(blank=True, max_length=2000)
    regions = models.JSONField(
        default=list, blank=True, help_text="Narrows its tenant's regions. Empty allows all of those."
    )
    expires_at = models.DateTimeField(
        "expires", null=True, blank=True, help_text="Then its access closes, and its data stays."
    )
    created_at = models.DateTimeField(auto_now_add=True)

    objects: ClassVar[models.Manager[Self]] = ScopedManager(tenant="tenant")

    class Meta:
        ordering = ["tenant_id", "slug"]
        constraints = [models.UniqueConstraint(fields=["tenant", "slug"], name="project_slug_in_tenant")]
        permissions = [
            ("submit_work", "Can submit workloads"),
            ("manage_project", "Can manage the project's members and everyone's workloads"),
        ]

    def __str__(self) -> str:
        return f"{self.tenant.slug}/{self.slug}"

    @property
    def expired(self) -> bool:
        return self.expired_by(timezone.now())

    def expired_by(self, moment: datetime) -> bool:
        return self.expires_at is not None and self.expires_at <= moment

    @property
    def slurm_account(self) -> str:
        return project_account(self.tenant.slug, self.slug)

    @property
    def allowed_regions(self) -> frozenset[str] | None:
        """None when its work may run anywhere."""
        stated = [frozenset(regions) for regions in (self.tenant.regions, self.regions) if regions]
        return frozenset.intersection(*stated) if stated else None


class ProjectGrant(GroupObjectPermissionBase):
    content_object = models.ForeignKey(Project, models.CASCADE)


class Role(models.TextChoices):
    OWNER = "owner"
    BILLING = "billing"
    GUEST = "guest"  # may sign in and ask for a project
    ADMIN = "admin"
    MEMBER = "member"
    VIEWER = "viewer"


TENANT_ROLES = (Role.OWNER, Role.BILLING, Role.GUEST)
PROJECT_ROLES = (Role.ADMIN, Role.MEMBER, Role.VIEWER)
SUBMITTING_ROLES = (Role.ADMIN, Role.MEMBER)


class Membership(models.Model):
    """A user's role in a tenant, or in one of its projects."""

    tenant = models.ForeignKey(Tenant, models.PROTECT, related_name="memberships")
    project = models.ForeignKey(Project, models.PROTECT, null=True, blank=True, related_name="memberships")
    user = models.ForeignKey(User, models.PROTECT, related_name="memberships")
    role = models.CharField(max_length=10, choices=Role)
    created_at = models.DateTimeField(auto_now_add=True)

    objects: ClassVar[models.Manager[Self]] = ScopedManager(tenant="tenant")

    class Meta:
        ordering = ["id"]
        constraints = [
            models.UniqueConstraint(fields=["project", "user"], name="one_role_in_a_project"),
            models.UniqueConstraint(
                fields=["tenant", "user"], condition=models.Q(project=None), name="one_role_in_a_tenant"
            ),
            models.CheckConstraint(
                condition=models.Q(project=None, role__in=TENANT_ROLES)
                | models.Q(project__isnull=False, role__in=PROJECT_ROLES),
                name="role_fits_its_place",
            ),
        ]

    def __str__(self) -> str:
        return f"{self.user} as {self.role} of {self.project or self.tenant.slug}"
