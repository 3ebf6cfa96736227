"""What reports need that no other record keeps."""

from decimal import Decimal

from django.core.validators import MaxValueValidator, MinValueValidator
from django.db import models


class Capacity(models.Model):
    """How many GPUs of a model a cluster had, for as long as that number held."""

    cluster = models.CharField(max_length=40)
    gpu_model = models.CharField("GPU model", max_length=60)
    gpus = models.PositiveIntegerField("GPUs")
    since = models.DateTimeField()
    until = models.DateTimeField(null=True, blank=True)

    class Meta:
        verbose_name_plural = "capacities"
        constraints = [
            models.UniqueConstraint(
                fields=["cluster", "gpu_model"], condition=models.Q(until=None), name="one_present_capacity"
            )
        ]

    def __str__(self) -> str:
        return f"{self.gpus} {self.gpu_model} on {self.cluster}"


class UtilisationTarget(models.Model):
    """There is one row at most."""

    id = models.PositiveSmallIntegerField(primary_key=True, default=1, editable=False)
    percent = models.DecimalField(
        max_digits=4,
        decimal_places=1,
        default=Decimal(70),
        validators=[MinValueValidator(1), MaxValueValidator(100)],
    )

    def __str__(self) -> str:
        return "utilisation target"
