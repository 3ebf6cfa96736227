from typing import ClassVar, Self
from urllib.parse import urlsplit

from django.conf import settings
from django.core.validators import DomainNameValidator, RegexValidator, URLValidator
from django.db import models
from django_scopes import ScopedManager
from guardian.models import GroupObjectPermissionBase

from tenants.models.names import validate_slug

validate_link = URLValidator(["http", "https"], message="Write an address that starts with https://.")


class Tenant(models.Model):
    """A customer. It is the scope of every other row, so it is looked up outside any scope."""

    class State(models.TextChoices):
        ACTIVE = "active"
        SUSPENDED = "suspended"
        OFFBOARDED = "offboarded"

    slug = models.CharField(max_length=40, unique=True, validators=[validate_slug])
    name = models.CharField(max_length=150)
    state = models.CharField(max_length=12, choices=State, default=State.ACTIVE)
    regions = models.JSONField(
        default=list, blank=True, help_text="Its work runs only on clusters in these. Empty allows all."
    )
    domain = models.CharField(
        "custom domain",
        max_length=253,
        blank=True,
        default="",
        db_default="",
        validators=[DomainNameValidator(accept_idna=False)],
        help_text="Such as gpu.example.edu. Point it at the web process, and give the proxy its certificate.",
    )
    house = models.BooleanField(
        default=False,
        db_default=False,
        editable=False,
        help_text="The operator's own, whose work is the shared models' replicas.",
    )
    created_at = models.DateTimeField(auto_now_add=True)

    class Meta:
        ordering = ["slug"]
        constraints = [
            models.UniqueConstraint(
                fields=["domain"], condition=~models.Q(domain=""), name="domain_has_one_tenant"
            )
        ]
        permissions = [
            ("manage_tenant", "Can manage the tenant's projects, members and brand"),
            ("view_billing", "Can see the tenant's contracts and all of its usage"),
        ]

    def __str__(self) -> str:
        return self.name

    @property
    def home_url(self) -> str:
        """Its portal under the operator's domain. Links that are secrets go here, past nobody else's DNS."""
        base = urlsplit(settings.URL_BASE)
        return f"{base.scheme}://{self.slug}.{base.netloc}"

    @property
    def portal_url(self) -> str:
        base = urlsplit(settings.URL_BASE)
        port = f":{base.port}" if base.port else ""
        return f"{base.scheme}://{self.domain}{port}" if self.domain else self.home_url


class TenantGrant(GroupObjectPermissionBase):
    content_object = models.ForeignKey(Tenant, models.CASCADE)


class Brand(models.Model):
    tenant = models.OneToOneField(Tenant, models.CASCADE, related_name="brand")
    color = models.CharField(
        "colour",
        max_length=7,
        default="#1f5eff",
        validators=[RegexValidator(r"\A#[0-9a-f]{6}\Z", 'Use six hex digits, such as "#0b6e4f".')],
    )
    # In the database, because web processes share no disk. Always a PNG that we encoded.
    logo = models.BinaryField(default=b"", blank=True)
    favicon = models.BinaryField(default=b"", db_default=b"", blank=True)
    support_email = models.EmailField("support address", blank=True, default="", db_default="")
    support_url = models.CharField(
        "support page", max_length=500, blank=True, default="", db_default="", validators=[validate_link]
    )
    docs_url = models.CharField(
        "documentation", max_length=500, blank=True, default="", db_default="", validators=[validate_link]
    )

    objects: ClassVar[models.Manager[Self]] = ScopedManager(tenant="tenant")

    def __str__(self) -> str:
        return f"Brand of {self.tenant}"
