from typing import ClassVar, Self

from django.db import models
from django_scopes import ScopedManager

from federation.models import Cluster
from tenants.models import Contract


class Commitment(models.Model):
    """Reserved GPUs, pinned to a cluster. An amendment ends these rows and begins new ones."""

    contract = models.ForeignKey(Contract, models.CASCADE, related_name="commitments")
    cluster = models.ForeignKey(Cluster, models.PROTECT, related_name="+")
    gpu_model = models.CharField("GPU model", max_length=60)
    gpus = models.PositiveIntegerField("GPUs")
    starts = models.DateTimeField()
    ends = models.DateTimeField()
    stands_in_for = models.ForeignKey(
        "self",
        models.CASCADE,
        null=True,
        blank=True,
        related_name="+",
        help_text="A commitment on a lost cluster, which has that many fewer GPUs meanwhile.",
    )

    objects: ClassVar[models.Manager[Self]] = ScopedManager(tenant="contract__tenant")

    class Meta:
        ordering = ["id"]
        constraints = [
            models.CheckConstraint(condition=models.Q(starts__lt=models.F("ends")), name="commitment_term")
        ]

    def __str__(self) -> str:
        return f"{self.gpus} {self.gpu_model} on {self.cluster}"
