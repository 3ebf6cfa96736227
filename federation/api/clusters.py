from collections import Counter
from typing import Any

from django.db.models import QuerySet
from rest_framework import serializers
from rest_framework.serializers import BaseSerializer
from rest_framework.viewsets import ReadOnlyModelViewSet

from federation.models import Cluster
from tenants.api.door import Door
from tenants.api.filters import filtered_by


class ClusterSerializer(serializers.ModelSerializer[Cluster]):
    kind = serializers.CharField(help_text="slurm, or moorage for another federation.")
    gpus = serializers.SerializerMethodField()
    gpus_busy = serializers.SerializerMethodField()
    gpu_models = serializers.SerializerMethodField(help_text="How many GPUs there are of each model.")

    class Meta:
        model = Cluster
        fields = [
            *("name", "description", "state", "membership", "region", "standby"),
            *("gpus", "gpus_busy", "gpu_models", "pyxis", "kind"),
        ]

    def get_gpus(self, cluster: Cluster) -> int:
        return cluster.offered_gpus or sum(node.gpus for node in cluster.nodes.all())

    def get_gpus_busy(self, cluster: Cluster) -> int:
        if cluster.offer:
            return max(0, cluster.offer["gpus"] - cluster.offer["free"])
        return sum(len(node.busy) for node in cluster.nodes.all())

    def get_gpu_models(self, cluster: Cluster) -> dict[str, int]:
        if cluster.offer:
            return {pool["gpu_model"]: pool["gpus"] for pool in cluster.offer["pools"]}
        counts: Counter[str] = Counter()
        for node in cluster.nodes.all():
            counts[node.gpu_model or "mixed"] += node.gpus
        return dict(+counts)


class StaffClusterSerializer(ClusterSerializer):
    class Meta(ClusterSerializer.Meta):
        fields = [
            *ClusterSerializer.Meta.fields,
            *("slurm_version", "missing_settings", "policy_approval", "last_seen_at", "last_error"),
            *("address", "queue_threshold", "most_nodes_out", "open_to", "loop"),
        ]


class Clusters(Door, ReadOnlyModelViewSet[Cluster]):
    """`scheduling.api.membership` adds the routes that change a cluster's membership."""

    queryset = Cluster.objects.none()
    filterset_class = filtered_by(state="state", region="region")
    lookup_field = "name"

    def get_queryset(self) -> QuerySet[Cluster]:
        return Cluster.objects.prefetch_related("nodes")

    def get_serializer_class(self) -> type[BaseSerializer[Any]]:
        # There is no actor while the schema is being written.
        actor = getattr(self, "actor", None)
        return StaffClusterSerializer if actor and actor.is_staff else ClusterSerializer
