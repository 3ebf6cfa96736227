from typing import ClassVar, Self

from django.core.validators import MaxValueValidator, MinValueValidator
from django.db import models
from django.utils.translation import gettext_lazy as _
from django_scopes import ScopedManager

from tenants.models.projects import Project
from tenants.models.tenants import Tenant
from tenants.models.users import User

SIZE = [MinValueValidator(1), MaxValueValidator(10**15)]


class Kind(models.TextChoices):
    PROJECT = "project", _("Project")
    QUOTA = "quota", _("Quota")
    BUDGET = "budget", _("Token budget")
    RESERVATION = "reservation", _("Reservation")
    MODEL = "model", _("Model access")
    STORAGE = "storage", _("Storage")
    RENEWAL = "renewal", _("Renewal")


# A tenant's owners have a say in these, so a rule for one names its tenant.
OWNERS_KINDS = (Kind.PROJECT, Kind.RESERVATION, Kind.RENEWAL)


class Approval(models.Model):
    """What a member has asked for, and what came of it."""

    class State(models.TextChoices):
        PENDING = "pending", _("Waiting")
        APPROVED = "approved", _("Approved")
        REJECTED = "rejected", _("Rejected")
        WITHDRAWN = "withdrawn", _("Withdrawn")

    class Desk(models.TextChoices):
        OWNERS = "owners", _("An owner or staff")
        STAFF = "staff", _("Staff")

    tenant = models.ForeignKey(Tenant, models.PROTECT, related_name="+")
    project = models.ForeignKey(Project, models.PROTECT, null=True, blank=True, related_name="approvals")
    kind = models.CharField(max_length=12, choices=Kind)
    asked = models.JSONField()
    subject = models.CharField(max_length=400, help_text="What it would change. One request waits for each.")
    title = models.CharField(max_length=400)
    reason = models.TextField(max_length=2000)
    requester = models.ForeignKey(User, models.PROTECT, related_name="+")
    desk = models.CharField("who decides", max_length=6, choices=Desk)
    created_at = models.DateTimeField(auto_now_add=True)

    state = models.CharField(max_length=10, choices=State, default=State.PENDING)
    decider = models.ForeignKey(User, models.PROTECT, null=True, blank=True, related_name="+")
    decided_by = models.CharField(max_length=300, blank=True)
    decided_at = models.DateTimeField(null=True, blank=True)
    note = models.TextField(max_length=1000, blank=True)
    changes = models.JSONField(default=list, blank=True, help_text="What its approval changed.")
    # Set only if a rule approved it. They outlast the rule, so that making it anew resets nothing.
    ruled_size = models.PositiveBigIntegerField(null=True, blank=True)
    ruled_per = models.CharField(max_length=10, blank=True)
    ruled_of = models.CharField(max_length=100, blank=True)

    objects: ClassVar[models.Manager[Self]] = ScopedManager(tenant="tenant")

    class Meta:
        ordering = ["-id"]
        verbose_name = "request"
        indexes = [models.Index(fields=["state", "tenant"], name="approvals_by_state")]
        constraints = [
            models.UniqueConstraint(
                fields=["tenant", "kind", "subject"],
                condition=models.Q(state="pending"),
                name="one_approval_waits_for_a_subject",
            ),
            models.CheckConstraint(
                condition=~models.Q(state="approved", decider=models.F("requester")),
                name="nobody_approves_their_own",
            ),
        ]

    def __str__(self) -> str:
        return f"#{self.pk} {self.title}"

    @property
    def pending(self) -> bool:
        return self.state == self.State.PENDING


class ApprovalRule(models.Model):
    """Approves requests of one kind as they are made, until its allowance is spent."""

    name = models.CharField(max_length=100, help_text="Whoever it approves sees this.")
    kind = models.CharField(max_length=12, choices=Kind)
    tenant = models.ForeignKey(
        Tenant,
        models.CASCADE,
        null=True,
        blank=True,
        related_name="+",
        help_text="Empty is every tenant. A rule for projects, reservations or renewals needs one.",
    )
    per = models.CharField(
        max_length=10,
        blank=True,
        help_text="The period of the quotas or budgets that it raises. For quotas, empty is GPUs at once.",
    )
    only = models.CharField(
        max_length=100, blank=True, help_text="The one GPU model, volume or model that it is for."
    )
    most = models.PositiveBigIntegerField(
        null=True, blank=True, validators=SIZE, help_text="The most that one request may add."
    )
    total = models.PositiveBigIntegerField(
        validators=SIZE, help_text="The most that rules may add for one tenant, all requests together."
    )
    days = models.PositiveIntegerField(
        null=True,
        blank=True,
        validators=[MinValueValidator(1), MaxValueValidator(3660)],
        help_text="What was approved counts towards the total for this long. Empty is for ever.",
    )
    created_at = models.DateTimeField(auto_now_add=True)

    objects: ClassVar[models.Manager[Self]] = ScopedManager(tenant="tenant")

    class Meta:
        ordering = ["id"]
        constraints = [
            models.CheckConstraint(
                condition=models.Q(tenant__isnull=False) | ~models.Q(kind__in=OWNERS_KINDS),
                name="rule_for_owners_names_its_tenant",
            )
        ]

    def __str__(self) -> str:
        return self.name


class TermNotice(models.Model):
    """A project's people have been told that this term ends within `days` or, at 0, that it has ended."""

    project = models.ForeignKey(Project, models.CASCADE, related_name="+")
    expires_at = models.DateTimeField()
    days = models.PositiveSmallIntegerField()

    objects: ClassVar[models.Manager[Self]] = ScopedManager(tenant="project__tenant")

    class Meta:
        constraints = [models.UniqueConstraint(fields=["project", "expires_at", "days"], name="told_once")]

    def __str__(self) -> str:
        return f"{self.days} days' notice to {self.project}"
