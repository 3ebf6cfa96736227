from django.db import models

from federation.models.clusters import Cluster
from federation.slurm.records import NodeState


class Node(models.Model):
    """A node as its cluster last described it."""

    cluster = models.ForeignKey(Cluster, models.CASCADE, related_name="nodes")
    name = models.CharField(max_length=255)
    state = models.CharField(max_length=10, choices=[(s.value, s.value.capitalize()) for s in NodeState])
    reason = models.TextField(blank=True)
    cpus = models.PositiveIntegerField("CPUs")
    memory_mb = models.PositiveBigIntegerField("memory (MiB)")
    gpus = models.PositiveIntegerField("GPUs")
    gpu_model = models.CharField(
        "GPU model", max_length=60, blank=True, help_text="Empty with no GPUs, or with several models."
    )
    features = models.JSONField(default=list)
    switch = models.CharField(max_length=255, blank=True, help_text="Its leaf switch in topology.conf.")
    shared = models.BooleanField(
        default=False,
        help_text="Also in one of the site's own partitions, whose jobs can't be preempted. Never sold.",
    )
    busy = models.JSONField(default=list, help_text="The indexes of the GPUs that are in use.")

    class Meta:
        ordering = ["cluster_id", "id"]
        constraints = [models.UniqueConstraint(fields=["cluster", "name"], name="node_name_in_cluster")]

    def __str__(self) -> str:
        return self.name
