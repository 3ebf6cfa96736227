from decimal import Decimal
from typing import ClassVar, Self

from django.core.validators import MaxLengthValidator, MaxValueValidator, MinValueValidator, RegexValidator
from django.db import models
from django_scopes import ScopedManager

from tenants.models import Tenant


def _text(most: int, help_text: str = "") -> "models.TextField[str, str]":
    return models.TextField(
        blank=True, max_length=most, validators=[MaxLengthValidator(most)], help_text=help_text
    )


class Seller(models.Model):
    """The operator, as its invoices name it. There is one row at most."""

    id = models.PositiveSmallIntegerField(primary_key=True, default=1, editable=False)
    name = models.CharField(
        "legal name", max_length=200, blank=True, help_text="Empty uses the operator's name."
    )
    address = _text(500)
    tax_id = models.CharField("tax number", max_length=60, blank=True)
    email = models.EmailField(blank=True, help_text="For questions about an invoice.")
    payment = _text(1000, "How to pay, such as a bank account.")
    color = models.CharField(
        "colour",
        max_length=7,
        blank=True,
        help_text="Such as #0b6e4f. Empty uses each tenant's own.",
        validators=[RegexValidator(r"\A#[0-9a-f]{6}\Z", 'Use six hex digits, such as "#0b6e4f".')],
    )
    logo = models.BinaryField(default=b"", blank=True)

    class Meta:
        verbose_name = verbose_name_plural = "the operator's details"
        constraints = [models.CheckConstraint(condition=models.Q(id=1), name="one_seller")]

    def __str__(self) -> str:
        return self.name or "The operator"


class Buyer(models.Model):
    """A tenant, as its invoices name and tax it. Without a row, it has these defaults."""

    tenant = models.OneToOneField(Tenant, models.PROTECT, related_name="buyer")
    name = models.CharField(
        "legal name", max_length=200, blank=True, help_text="Empty uses the tenant's name."
    )
    address = _text(500)
    tax_id = models.CharField("tax number", max_length=60, blank=True)
    tax_percent = models.DecimalField(
        "tax rate",
        max_digits=7,
        decimal_places=4,
        default=Decimal(0),
        validators=[MinValueValidator(0), MaxValueValidator(100)],
        help_text="In percent.",
    )
    tax_note = models.CharField(max_length=300, blank=True, help_text='Such as "Reverse charge".')
    payment_days = models.PositiveSmallIntegerField(
        "days to pay", default=30, validators=[MaxValueValidator(365)]
    )

    objects: ClassVar[models.Manager[Self]] = ScopedManager(tenant="tenant")

    class Meta:
        ordering = ["tenant_id"]
        verbose_name = verbose_name_plural = "billing details"

    def __str__(self) -> str:
        return f"Billing details of {self.tenant.slug}"
