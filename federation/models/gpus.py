from django.db import models

from federation.catalogue import Card
from federation.models.clusters import Cluster


class GpuModel(models.Model):
    """What one cluster's name for a GPU stands for."""

    cluster = models.ForeignKey(Cluster, models.CASCADE, related_name="gpu_models")
    name = models.CharField(max_length=60, help_text="As in the cluster's GRES.")

    class Meta:
        ordering = ["cluster_id", "name"]
        verbose_name = "GPU model"
        constraints = [models.UniqueConstraint(fields=["cluster", "name"], name="gpu_model_in_cluster")]

    def __str__(self) -> str:
        return f"{self.name} on {self.cluster}"

    @property
    def card(self) -> Card:
        return Card(name=self.name)
