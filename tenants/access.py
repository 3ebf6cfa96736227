"""Who is acting, and what they may see and do."""

from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Self

from django.db.models import QuerySet
from django_scopes import scope, scopes_disabled
from guardian.shortcuts import get_group_perms

from tenants.errors import Forbidden, NotFound, Refused
from tenants.models import Membership, Project, ProjectGrant, Tenant, User

WHO_MAY = {
    "manage_tenant": "an owner of the tenant",
    "view_billing": "an owner or a billing contact of the tenant",
    "manage_project": "an admin of the project or an owner of the tenant",
    "submit_work": "a member or an admin of the project",
}


@dataclass(frozen=True)
class Actor:
    """A member in one tenant, staff in all of them, or one of Moorage's own rules."""

    user: User | None = None
    tenant: Tenant | None = None
    rule: str = ""
    onlooker: bool = False  # staff in a tenant's portal: they see what its owner sees, and change nothing

    @classmethod
    def member(cls, user: User, tenant: Tenant) -> Self | None:
        """None when the user has no role in the tenant."""
        with scope(tenant=tenant):
            belongs = user.is_active and Membership.objects.filter(user=user).exists()
        return cls(user, tenant) if belongs else None

    @classmethod
    def staff(cls, user: User) -> Self | None:
        return cls(user) if user.is_active and user.is_staff else None

    def __str__(self) -> str:
        return self.user.email if self.user else f"rule: {self.rule}"

    @property
    def is_staff(self) -> bool:
        if self.tenant is not None:
            return False
        return self.user.is_staff if self.user else bool(self.rule)

    @property
    def member_of(self) -> Tenant:
        if self.tenant is None:
            raise Refused(
                "This needs a member's token, not a staff token. "
                "Make one with: moorage token create --user EMAIL --tenant SLUG"
            )
        return self.tenant

    def scope(self) -> AbstractContextManager[None]:
        """Enter this at the door. Inside it, queries see only what belongs to the actor's tenant."""
        return scopes_disabled() if self.is_staff else scope(tenant=self.member_of)

    def can(self, permission: str, target: Tenant | Project) -> bool:
        if self.is_staff:
            return True
        tenant_id = target.pk if isinstance(target, Tenant) else target.tenant_id
        if self.user is None or tenant_id != self.member_of.pk:
            return False
        if self.onlooker:
            return permission != "submit_work"
        return permission in get_group_perms(self.user, target)

    def require(self, permission: str, target: Tenant | Project) -> None:
        if not self.can(permission, target):
            raise Forbidden(f"Only {WHO_MAY[permission]} can do this.")

    def require_staff(self) -> None:
        if not self.is_staff:
            raise Forbidden("Only staff can do this.")

    def projects(self, permission: str = "view_project") -> QuerySet[Project]:
        projects = Project.objects.select_related("tenant")
        if self.is_staff:
            return projects
        if self.onlooker:
            return projects.none() if permission == "submit_work" else projects.filter(tenant=self.tenant)
        # django-guardian's get_objects_for_user builds a costlier query, and this is on every request's path.
        grants = ProjectGrant.objects.filter(group__user=self.user, permission__codename=permission)
        return projects.filter(tenant=self.tenant, pk__in=grants.values("content_object"))

    def project(self, name: str, tenant: str = "") -> Project:
        """Find a visible project by `slug` or `tenant/slug`."""
        if "/" in name:
            tenant, _, name = name.partition("/")
        projects = self.projects().filter(tenant__slug=tenant) if tenant else self.projects()
        found = list(projects.filter(slug=name)[:2])
        if not found:
            raise NotFound(f"There is no project {name!r} that you can see.")
        if len(found) > 1:
            raise Refused(f"Several tenants have a project {name!r}. Name it as TENANT/{name}.")
        return found[0]

    def tenants(self) -> QuerySet[Tenant]:
        return Tenant.objects.all() if self.is_staff else Tenant.objects.filter(pk=self.member_of.pk)

    def find_tenant(self, slug: str) -> Tenant:
        """Find a visible tenant. A member may leave the slug empty."""
        if not slug and self.is_staff:
            raise Refused("Name a tenant.")
        tenant = self.tenants().filter(slug=slug).first() if slug else self.tenant
        if tenant is None:
            raise NotFound(f"There is no tenant {slug!r} that you can see.")
        return tenant
