from datetime import datetime
from typing import ClassVar, Self

from django.core.validators import MaxValueValidator, MinValueValidator, RegexValidator
from django.db import models
from django_scopes import ScopedManager

from tenants.models.names import validate_gpu_model
from tenants.models.tenants import Tenant
from tenants.tiers import TIER_CHOICES

MOST_GPUS = 1_000_000
EFFECTIVE = "It holds from then, in the past too. Empty: from when the terms are set."


class Contract(models.Model):
    """A tenant's terms from `starts` up to, but not including, `ends`. Overlapping contracts add up."""

    tenant = models.ForeignKey(Tenant, models.PROTECT, related_name="contracts")
    reference = models.CharField(max_length=60)
    starts = models.DateTimeField()
    ends = models.DateTimeField()
    currency = models.CharField(
        max_length=3, validators=[RegexValidator(r"\A[A-Z]{3}\Z", "Use an ISO 4217 code, such as EUR.")]
    )
    burst = models.PositiveIntegerField(
        default=0,
        validators=[MaxValueValidator(MOST_GPUS)],
        help_text="GPUs at once on the flexible tier, of any model.",
    )
    priority = models.PositiveSmallIntegerField(
        default=50,
        validators=[MaxValueValidator(100)],
        help_text="From 0 to 100. Within a tier, a higher number starts first.",
    )
    purchase_order = models.CharField(
        max_length=60, blank=True, default="", db_default="", help_text="The tenant's number, for invoices."
    )
    created_at = models.DateTimeField(auto_now_add=True)

    objects: ClassVar[models.Manager[Self]] = ScopedManager(tenant="tenant")

    class Meta:
        ordering = ["tenant_id", "starts", "id"]
        constraints = [
            models.UniqueConstraint(fields=["tenant", "reference"], name="contract_reference_in_tenant"),
            models.CheckConstraint(condition=models.Q(starts__lt=models.F("ends")), name="contract_term"),
        ]

    def __str__(self) -> str:
        return self.reference


class ReservedGpus(models.Model):
    """What a contract promises on the guaranteed tier."""

    contract = models.ForeignKey(Contract, models.CASCADE, related_name="reserved")
    gpu_model = models.CharField("GPU model", max_length=60, validators=[validate_gpu_model])
    gpus = models.PositiveIntegerField(
        "GPUs", validators=[MinValueValidator(1), MaxValueValidator(MOST_GPUS)]
    )
    cluster = models.CharField(max_length=40, blank=True, help_text="Empty lets Moorage choose.")

    objects: ClassVar[models.Manager[Self]] = ScopedManager(tenant="contract__tenant")

    class Meta:
        ordering = ["gpu_model", "cluster"]
        verbose_name = verbose_name_plural = "reserved GPUs"
        constraints = [
            models.UniqueConstraint(fields=["contract", "gpu_model", "cluster"], name="reserved_once")
        ]

    def __str__(self) -> str:
        return f"{self.gpus} {self.gpu_model}"


def effective_by(moment: datetime) -> models.Q:
    """In the order that prices come in, the last of these for each thing is the one in force."""
    return models.Q(effective=None) | models.Q(effective__lte=moment)


class Price(models.Model):
    OTHER_MODELS = "default"

    contract = models.ForeignKey(Contract, models.CASCADE, related_name="prices")
    gpu_model = models.CharField(
        "GPU model",
        max_length=60,
        validators=[validate_gpu_model],
        help_text='"default" covers the other models.',
    )
    tier = models.CharField(max_length=12, choices=TIER_CHOICES)
    per_gpu_hour = models.DecimalField(
        "price of a GPU-hour", max_digits=14, decimal_places=6, validators=[MinValueValidator(0)]
    )
    effective = models.DateTimeField(null=True, blank=True, help_text=EFFECTIVE)

    objects: ClassVar[models.Manager[Self]] = ScopedManager(tenant="contract__tenant")

    class Meta:
        ordering = ["gpu_model", "tier", models.F("effective").asc(nulls_first=True)]
        constraints = [
            models.UniqueConstraint(
                fields=["contract", "gpu_model", "tier", "effective"],
                nulls_distinct=False,
                name="priced_once",
            )
        ]

    def __str__(self) -> str:
        return f"{self.gpu_model} {self.tier}"


class OtherPrice(models.Model):
    """What a contract charges for anything but a tier's GPUs."""

    class Item(models.TextChoices):
        RESERVATION = "reservation", "Reservation, a GPU-hour"
        ENDPOINT = "endpoint", "Dedicated endpoint, a GPU-hour"
        INPUT_TOKENS = "input_tokens", "Input, a million tokens"
        OUTPUT_TOKENS = "output_tokens", "Output, a million tokens"
        CPU = "cpu", "CPU time, a CPU-hour"
        STORAGE = "storage", "Storage, a GB-month"
        FEE = "fee", "Fee, a month"

    contract = models.ForeignKey(Contract, models.CASCADE, related_name="other_prices")
    item = models.CharField(max_length=20, choices=Item)
    name = models.CharField(
        max_length=100,
        default=Price.OTHER_MODELS,
        help_text='The GPU model, model or volume, or the fee\'s name. "default" covers the others.',
    )
    amount = models.DecimalField(max_digits=18, decimal_places=6, validators=[MinValueValidator(0)])
    effective = models.DateTimeField(null=True, blank=True, help_text=EFFECTIVE)

    objects: ClassVar[models.Manager[Self]] = ScopedManager(tenant="contract__tenant")

    class Meta:
        ordering = ["item", "name", models.F("effective").asc(nulls_first=True)]
        constraints = [
            models.UniqueConstraint(
                fields=["contract", "item", "name", "effective"],
                nulls_distinct=False,
                name="item_priced_once",
            )
        ]

    def __str__(self) -> str:
        return f"{self.item} {self.name}"


class TermsVersion(models.Model):
    """What rating needs of a contract's terms, as they were signed or amended at `since`."""

    contract = models.ForeignKey(Contract, models.CASCADE, related_name="versions")
    since = models.DateTimeField()
    starts = models.DateTimeField()
    ends = models.DateTimeField()
    currency = models.CharField(max_length=3)
    reserved = models.JSONField(help_text="GPUs by model.")
    prices = models.JSONField(help_text="For each: its tier or item, name, amount, and date or null.")

    objects: ClassVar[models.Manager[Self]] = ScopedManager(tenant="contract__tenant")

    class Meta:
        ordering = ["since", "id"]

    def __str__(self) -> str:
        return f"{self.contract} since {self.since:%Y-%m-%d %H:%M}"
