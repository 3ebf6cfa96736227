from decimal import Decimal
from typing import ClassVar, Self

from django.db import models
from django_scopes import ScopedManager

from billing.models.fields import money
from billing.rating.charges import Kind, Use
from tenants.models import Tenant


class Invoice(models.Model):
    """What a tenant owes for a month, in one currency. Once it is issued, a trigger keeps it as it is."""

    class State(models.TextChoices):
        DRAFT = "draft"
        REVIEWED = "reviewed"
        ISSUED = "issued"

    tenant = models.ForeignKey(Tenant, models.PROTECT, related_name="invoices")
    month = models.DateField(help_text="Its first day.")
    starts = models.DateTimeField()
    ends = models.DateTimeField()
    currency = models.CharField(max_length=3)
    state = models.CharField(max_length=10, choices=State, default=State.DRAFT)
    number = models.CharField(max_length=60, blank=True, help_text="Given when it is issued.")
    corrects = models.ForeignKey(
        "self",
        models.PROTECT,
        null=True,
        blank=True,
        related_name="credit_notes",
        help_text="Of a credit note.",
    )
    reason = models.TextField(blank=True, help_text="Of a credit note.")

    subtotal = money()
    tax_percent = models.DecimalField(max_digits=7, decimal_places=4)
    tax = money()
    total = money()

    # Copied, so that an issued invoice reads the same whatever is renamed later.
    seller = models.JSONField(default=dict, help_text="Name, address, tax_id, email and payment.")
    buyer = models.JSONField(default=dict, help_text="Name, address, tax_id and tax_note.")
    purchase_order = models.TextField(blank=True)

    through = models.BigIntegerField(default=0, help_text="The ledger's last row when the month was closed.")
    basis = models.CharField(
        max_length=64, blank=True, help_text="A digest of the terms that it was rated by."
    )
    warnings = models.JSONField(
        default=list, blank=True, help_text="What staff should know. Tenants don't see it."
    )
    created_at = models.DateTimeField(auto_now_add=True)
    reviewed_by = models.CharField(max_length=300, blank=True)
    issued_by = models.CharField(max_length=300, blank=True)
    issued_on = models.DateField(null=True, blank=True)
    due_on = models.DateField(null=True, blank=True)

    objects: ClassVar[models.Manager[Self]] = ScopedManager(tenant="tenant")

    class Meta:
        ordering = ["-month", "-id"]
        constraints = [
            models.UniqueConstraint(
                fields=["tenant", "currency", "month"],
                condition=models.Q(corrects=None),
                name="one_invoice_a_month",
            ),
            models.UniqueConstraint(
                fields=["number"], condition=~models.Q(number=""), name="number_used_once"
            ),
            models.CheckConstraint(
                condition=(models.Q(state="issued", issued_on__isnull=False) & ~models.Q(number=""))
                | (~models.Q(state="issued") & models.Q(number="", issued_on=None)),
                name="only_issued_invoices_are_numbered",
            ),
            models.CheckConstraint(
                condition=models.Q(total=models.F("subtotal") + models.F("tax")), name="invoice_adds_up"
            ),
        ]

    def __str__(self) -> str:
        return self.number or f"Draft for {self.tenant.slug}, {self.month:%Y-%m}"

    @property
    def issued(self) -> bool:
        return self.state == self.State.ISSUED

    @property
    def is_credit_note(self) -> bool:
        """Also a month whose corrections come to more than its charges."""
        return self.total < 0

    @property
    def title(self) -> str:
        return "Credit note" if self.is_credit_note else "Invoice"


class Line(models.Model):
    invoice = models.ForeignKey(Invoice, models.CASCADE, related_name="lines")
    position = models.PositiveIntegerField()
    kind = models.CharField(max_length=20, choices=[(kind.value, kind.value) for kind in Kind])
    description = models.TextField()
    project = models.CharField(max_length=40, blank=True)
    subject = models.CharField(
        max_length=100, blank=True, help_text="A GPU model, a model, a volume or a fee."
    )
    contract = models.CharField(max_length=60, blank=True, help_text="Its reference.")
    month = models.DateField(help_text="Before the invoice's own, for late usage or a correction.")
    starts = models.DateTimeField()
    ends = models.DateTimeField()
    quantity = models.DecimalField(max_digits=28, decimal_places=6, default=Decimal(0))
    unit = models.CharField(max_length=20, blank=True, help_text="Empty for a line that is only an amount.")
    unit_price = models.DecimalField(max_digits=18, decimal_places=6, default=Decimal(0))
    amount = money()
    unpriced = models.BooleanField(default=False, help_text="The contract names no price for it.")

    key = models.CharField(max_length=40, blank=True, help_text="Shared by the lines that bill one charge.")
    # The ledger's rows behind it: those of its tenant, time and use, with ids above `after`, up to `through`.
    use = models.JSONField(null=True, blank=True)
    metered = models.DecimalField(max_digits=28, decimal_places=6, default=Decimal(0))
    after = models.BigIntegerField(default=0)
    through = models.BigIntegerField(default=0)
    reversal = models.BooleanField(default=False, help_text="It takes back all that was billed for those.")
    prepayment = models.ForeignKey(
        "billing.Prepayment", models.PROTECT, null=True, blank=True, related_name="lines"
    )
    adjustment = models.OneToOneField(
        "billing.Adjustment", models.PROTECT, null=True, blank=True, related_name="line"
    )

    objects: ClassVar[models.Manager[Self]] = ScopedManager(tenant="invoice__tenant")

    class Meta:
        ordering = ["invoice_id", "position"]

    def __str__(self) -> str:
        return self.description

    @property
    def used(self) -> Use | None:
        return Use(*self.use) if self.use else None


class InvoicePdf(models.Model):
    """An issued invoice as it was first drawn, so that a new logo or a new release never changes it."""

    invoice = models.OneToOneField(Invoice, models.PROTECT, primary_key=True, related_name="pdf")
    content = models.BinaryField()

    objects: ClassVar[models.Manager[Self]] = ScopedManager(tenant="invoice__tenant")

    def __str__(self) -> str:
        return f"PDF of {self.invoice}"


class Series(models.Model):
    """Counted in the transaction that issues, because a database's own sequences leave gaps."""

    prefix = models.CharField(primary_key=True, max_length=50)
    last = models.PositiveIntegerField(default=0)

    def __str__(self) -> str:
        return self.prefix


class Adjustment(models.Model):
    """A charge or a discount that staff put on a tenant's next invoice."""

    tenant = models.ForeignKey(Tenant, models.PROTECT, related_name="+")
    description = models.CharField(max_length=300)
    amount = money("Before tax. Below zero, it is a discount.")
    currency = models.CharField(max_length=3)
    created_at = models.DateTimeField(auto_now_add=True)

    objects: ClassVar[models.Manager[Self]] = ScopedManager(tenant="tenant")

    class Meta:
        ordering = ["-id"]

    def __str__(self) -> str:
        return self.description
