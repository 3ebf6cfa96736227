from typing import ClassVar, Self

from django.db import models
from django_scopes import ScopedManager

from tenants.models.names import validate_slug
from tenants.models.tenants import Tenant
from tenants.models.users import User


class Institution(models.Model):
    """One of a tenant's partners or faculties. Its people may work in any of the tenant's projects."""

    tenant = models.ForeignKey(Tenant, models.PROTECT, related_name="institutions")
    slug = models.CharField(max_length=40, validators=[validate_slug])
    name = models.CharField(max_length=150)

    objects: ClassVar[models.Manager[Self]] = ScopedManager(tenant="tenant")

    class Meta:
        ordering = ["tenant_id", "slug"]
        constraints = [models.UniqueConstraint(fields=["tenant", "slug"], name="institution_slug_in_tenant")]

    def __str__(self) -> str:
        return f"{self.tenant.slug}/{self.slug}"


class Affiliation(models.Model):
    tenant = models.ForeignKey(Tenant, models.PROTECT, related_name="+")
    institution = models.ForeignKey(Institution, models.CASCADE, related_name="affiliations")
    user = models.ForeignKey(User, models.PROTECT, related_name="+")
    claimed = models.BooleanField(
        default=False, db_default=False, help_text="It came from a provider's claims, and follows them."
    )

    objects: ClassVar[models.Manager[Self]] = ScopedManager(tenant="tenant")

    class Meta:
        ordering = ["id"]
        constraints = [models.UniqueConstraint(fields=["tenant", "user"], name="one_institution_in_a_tenant")]

    def __str__(self) -> str:
        return f"{self.user} of {self.institution}"
