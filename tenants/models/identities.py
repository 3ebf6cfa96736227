from typing import ClassVar, Self

from django.db import models
from django.utils import timezone
from django.utils.translation import gettext_lazy as _
from django_scopes import ScopedManager

from tenants.models.institutions import Institution
from tenants.models.names import validate_slug
from tenants.models.projects import PROJECT_ROLES, TENANT_ROLES, Project, Role
from tenants.models.tenants import Tenant
from tenants.models.users import User


class Provider(models.Model):
    """An OpenID Connect provider, which signs people in to one tenant."""

    class Kind(models.TextChoices):
        AUTHENTIK = "authentik", "Authentik"
        KEYCLOAK = "keycloak", "Keycloak"
        ENTRA = "entra", "Microsoft Entra ID"
        OTHER = "other", "Other"

    class Admits(models.TextChoices):
        EVERYONE = "everyone", _("Everyone, as a guest")
        MATCHING = "matching", _("Members, and those whom a rule matches")

    class SubjectField(models.TextChoices):
        UID = "uid", "Hashed ID"
        PK = "pk", "ID"
        UUID = "uuid", "UUID"
        USERNAME = "username", "Username"
        EMAIL = "email", "Email"

    tenant = models.ForeignKey(Tenant, models.PROTECT, related_name="providers")
    slug = models.CharField(max_length=40, validators=[validate_slug])
    name = models.CharField(max_length=100, help_text="The button says: Sign in with NAME.")
    kind = models.CharField(max_length=10, choices=Kind, default=Kind.OTHER)
    enabled = models.BooleanField(default=True, help_text="Turning it off ends its logins. Roles stay.")
    issuer = models.CharField(max_length=300, help_text="Exactly as its tokens spell it.")
    other_hosts = models.JSONField(
        default=list, blank=True, help_text="Hosts beside the issuer's that hold its keys or endpoints."
    )
    client_id = models.CharField("client ID", max_length=300)
    scopes = models.CharField(max_length=300, default="openid email profile")
    email_claim = models.CharField(max_length=200, default="email")
    groups_claim = models.CharField(
        max_length=200,
        default="groups",
        help_text="What rules look at, unless they name another. Dots go inside: realm_access.roles.",
    )
    admits = models.CharField(max_length=10, choices=Admits, default=Admits.EVERYONE)
    domains = models.JSONField(
        default=list,
        blank=True,
        help_text="Mail domains that its operator runs. Every other address is confirmed by mail.",
    )
    unix_name_claim = models.CharField("Unix name claim", max_length=200, blank=True)
    unix_uid_claim = models.CharField("Unix uid claim", max_length=200, blank=True)
    first_uid = models.PositiveIntegerField(null=True, blank=True)
    last_uid = models.PositiveIntegerField(null=True, blank=True)
    api_url = models.CharField(
        "API URL", max_length=300, blank=True, help_text="Authentik's. By default, /api/v3 at the issuer."
    )
    subject_field = models.CharField(
        max_length=10, choices=SubjectField, default=SubjectField.UID, help_text="Authentik's subject mode."
    )
    # Encrypted: see tenants.identity.secrets.
    sealed_client_secret = models.TextField(blank=True, editable=False)
    sealed_webhook_secret = models.TextField(blank=True, editable=False)
    sealed_api_token = models.TextField(blank=True, editable=False)
    due_at = models.DateTimeField(default=timezone.now, editable=False)
    reconciled_at = models.DateTimeField(null=True, editable=False)
    missing_believed = models.BooleanField(default=False, editable=False)  # by staff, for the next reconcile
    problem = models.TextField(blank=True, editable=False, help_text="What the last reconcile couldn't do.")
    created_at = models.DateTimeField(auto_now_add=True)

    objects: ClassVar[models.Manager[Self]] = ScopedManager(tenant="tenant")

    class Meta:
        verbose_name = "sign-in provider"
        ordering = ["id"]
        constraints = [models.UniqueConstraint(fields=["tenant", "slug"], name="provider_slug_in_tenant")]

    def __str__(self) -> str:
        return f"{self.tenant.slug}/{self.slug}"

    @property
    def callback_path(self) -> str:
        """One for each provider, so that none can be handed another's code."""
        return f"/accounts/providers/{self.slug}/callback/"

    @property
    def redirect_uris(self) -> list[str]:
        hosts = dict.fromkeys([self.tenant.home_url, self.tenant.portal_url])
        return [f"{host}{self.callback_path}" for host in hosts]

    @property
    def webhook_url(self) -> str:
        return f"{self.tenant.home_url}/accounts/providers/{self.slug}/webhook/"


class ClaimRule(models.Model):
    """Whoever has this value in this claim gets a role, or belongs to an institution."""

    provider = models.ForeignKey(Provider, models.CASCADE, related_name="rules")
    claim = models.CharField(max_length=200, blank=True, help_text="By default, the provider's groups claim.")
    value = models.CharField(max_length=300, help_text="* matches any value.")
    project = models.ForeignKey(Project, models.CASCADE, null=True, blank=True, related_name="+")
    role = models.CharField(max_length=10, choices=Role, blank=True)
    institution = models.ForeignKey(Institution, models.CASCADE, null=True, blank=True, related_name="+")

    objects: ClassVar[models.Manager[Self]] = ScopedManager(tenant="provider__tenant")

    class Meta:
        ordering = ["id"]
        constraints = [
            models.CheckConstraint(
                condition=models.Q(project=None, role__in=TENANT_ROLES)
                | models.Q(project__isnull=False, role__in=PROJECT_ROLES)
                | models.Q(project=None, role="", institution__isnull=False),
                name="rule_gives_something",
            )
        ]

    def __str__(self) -> str:
        role = self.role and f"{self.role} of {self.project.slug if self.project else 'the tenant'}"
        home = f"institution {self.institution.slug}" if self.institution else ""
        gives = ", ".join(filter(None, [role, home]))
        return f"{self.claim or self.provider.groups_claim} = {self.value}: {gives}"


class Identity(models.Model):
    """Whom a provider's subject stands for. The issuer is the provider's."""

    class State(models.TextChoices):
        ACTIVE = "active", _("Active")
        REMOVED = "removed", _("Removed")  # by the provider, which may sign them in again
        BLOCKED = "blocked", _("Blocked")  # by hand

    provider = models.ForeignKey(Provider, models.CASCADE, related_name="identities")
    subject = models.CharField(max_length=255)
    user = models.ForeignKey(User, models.CASCADE, related_name="identities")
    state = models.CharField(max_length=10, choices=State, default=State.ACTIVE)
    confirmed = models.BooleanField(
        default=False, help_text="By mail or by a local sign-in, and not only on the provider's word."
    )
    questioned = models.BooleanField(default=False, help_text="Another tenant has given the account a role.")
    claims = models.JSONField(default=dict, help_text="The last values of the claims that rules look at.")
    unix_name = models.CharField("Unix name", max_length=32, blank=True, help_text="If its claim set one.")
    problem = models.TextField(blank=True, help_text="Why its claim of a Unix account was not taken.")
    epoch = models.PositiveIntegerField(default=0, help_text="A login ends when this changes.")
    heard_at = models.DateTimeField(default=timezone.now, help_text="Anything older says nothing new.")
    noticed_at = models.DateTimeField(null=True, help_text="The last webhook's time, by the sender's clock.")
    signed_in_at = models.DateTimeField(null=True)
    created_at = models.DateTimeField(auto_now_add=True)

    objects: ClassVar[models.Manager[Self]] = ScopedManager(tenant="provider__tenant")

    class Meta:
        verbose_name_plural = "identities"
        ordering = ["id"]
        constraints = [
            models.UniqueConstraint(fields=["provider", "subject"], name="subject_is_one_person"),
            models.UniqueConstraint(fields=["provider", "user"], name="one_identity_at_a_provider"),
        ]

    def __str__(self) -> str:
        return f"{self.user} at {self.provider}"


class ClaimedRole(models.Model):
    """What claims last gave someone in one place, and what they go back to without it."""

    tenant = models.ForeignKey(Tenant, models.CASCADE, related_name="+")
    project = models.ForeignKey(Project, models.CASCADE, null=True, related_name="+")
    user = models.ForeignKey(User, models.CASCADE, related_name="+")
    role = models.CharField(max_length=10, choices=Role)
    by_hand = models.CharField(max_length=10, choices=Role, blank=True)

    objects: ClassVar[models.Manager[Self]] = ScopedManager(tenant="tenant")

    class Meta:
        constraints = [
            models.UniqueConstraint(fields=["user", "project"], name="one_claim_on_a_project"),
            models.UniqueConstraint(
                fields=["user", "tenant"], condition=models.Q(project=None), name="one_claim_on_a_tenant"
            ),
        ]

    def __str__(self) -> str:
        return f"{self.user} claims {self.role}"


class HeardNotice(models.Model):
    """A provider's webhook that has been acted on, kept until its signature is too old to be sent again."""

    provider = models.ForeignKey(Provider, models.CASCADE, related_name="+")
    digest = models.CharField(max_length=64)
    at = models.DateTimeField(auto_now_add=True)

    objects: ClassVar[models.Manager[Self]] = ScopedManager(tenant="provider__tenant")

    class Meta:
        constraints = [models.UniqueConstraint(fields=["provider", "digest"], name="notice_is_heard_once")]

    def __str__(self) -> str:
        return self.digest
