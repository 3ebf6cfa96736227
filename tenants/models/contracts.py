from typing import ClassVar, Self

from django.core.validators import MaxValueValidator, MinValueValidator, RegexValidator
from django.db import models
from django_scopes import ScopedManager

from tenants.models.names import validate_gpu_model
from tenants.models.tenants import Tenant
from tenants.tiers import TIER_CHOICES

MOST_GPUS = 1_000_000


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

    objects: ClassVar[models.Manager[Self]] = ScopedManager(tenant="contract__tenant")

    class Meta:
        ordering = ["gpu_model", "tier"]
        constraints = [models.UniqueConstraint(fields=["contract", "gpu_model", "tier"], name="priced_once")]

    def __str__(self) -> str:
        return f"{self.gpu_model} {self.tier}"
