from django.core.validators import MinValueValidator, RegexValidator
from django.db import models

from federation.catalogue import Card, Vendor, recognise
from federation.models.clusters import Cluster


class GpuModel(models.Model):
    """What one cluster's name for a GPU stands for.

    Only what staff say is stored, so a name that a later catalogue knows is recognised without any change.
    """

    cluster = models.ForeignKey(Cluster, models.CASCADE, related_name="gpu_models")
    name = models.CharField(max_length=60, help_text="As in the cluster's GRES.")
    mapped_to = models.CharField(max_length=60, blank=True, help_text="The catalogue's card that it is.")

    vendor = models.CharField(max_length=10, blank=True, choices=[(v.value, v.upper()) for v in Vendor])
    memory_gb = models.PositiveSmallIntegerField("memory (GB)", default=0)
    compute_capability = models.CharField(
        max_length=10,
        blank=True,
        validators=[RegexValidator(r"\A([0-9]+\.[0-9]|gfx[0-9a-f]+)\Z", "Write it like 9.0 or gfx942.")],
        help_text="Such as 9.0, or gfx942.",
    )
    precisions = models.JSONField(default=list, blank=True)
    island = models.PositiveSmallIntegerField(
        default=1,
        validators=[MinValueValidator(1)],
        help_text="The most GPUs that NVLink or Infinity Fabric joins.",
    )

    class Meta:
        ordering = ["cluster_id", "name"]
        verbose_name = "GPU model"
        constraints = [
            models.UniqueConstraint(fields=["cluster", "name"], name="gpu_model_in_cluster"),
            models.CheckConstraint(
                condition=models.Q(mapped_to="") | models.Q(memory_gb=0), name="gpu_mapped_or_described"
            ),
        ]

    def __str__(self) -> str:
        return f"{self.name} on {self.cluster}"

    @property
    def card(self) -> Card:
        if not self.memory_gb:
            return recognise(self.mapped_to or self.name) or Card(name=self.name)
        return Card(
            name=self.name,
            family=self.name,
            title=self.name,
            vendor=self.vendor,
            memory_gb=self.memory_gb,
            compute_capability=self.compute_capability,
            precisions=frozenset(self.precisions),
            island=self.island,
        )

    @property
    def standing(self) -> str:
        if not self.card.memory_gb:
            return "unknown"
        return "described" if self.memory_gb else "mapped" if self.mapped_to else "recognised"
