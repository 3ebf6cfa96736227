from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from federation.actions.clusters import cordon_cluster, drain_cluster, reopen_cluster, update_cluster
from federation.api.clusters import Clusters, StaffClusterSerializer
from federation.models import Cluster
from scheduling.actions.membership import remove_cluster
from tenants.api.inputs import Input, ReasonInput


class RemovalInput(ReasonInput):
    force = serializers.BooleanField(
        default=False, help_text="For a lost cluster: fail its work, and forget it."
    )


class ClusterInput(Input):
    queue_threshold = serializers.IntegerField(
        required=False,
        help_text="With more jobs than this waiting for it, movable work may leave to make room.",
    )
    most_nodes_out = serializers.IntegerField(
        required=False, help_text="How many nodes health rules may have out of service at once."
    )


class ClustersWithMembership(Clusters):
    """Staff also get each cluster's release, what its slurm.conf lacks, and its last error."""

    def _for_staff(self) -> Cluster:
        self.actor.require_staff()
        return self.get_object()

    @extend_schema(request=ClusterInput, responses=StaffClusterSerializer)
    def partial_update(self, request: Request, name: str) -> Response:
        """Staff only. A site file sets the rest."""
        update_cluster(self.actor, self._for_staff(), **self.body(ClusterInput))
        return self.retrieve(request)

    @extend_schema(request=ReasonInput, responses=StaffClusterSerializer)
    @action(detail=True, methods=["post"])
    def cordon(self, request: Request, name: str) -> Response:
        """Staff only. Moorage sends it nothing new."""
        cordon_cluster(self.actor, self._for_staff(), **self.body(ReasonInput))
        return self.retrieve(request)

    @extend_schema(request=ReasonInput, responses=StaffClusterSerializer)
    @action(detail=True, methods=["post"])
    def drain(self, request: Request, name: str) -> Response:
        """Staff only. Plain sbatch is refused too, and waiting work goes elsewhere where it can."""
        drain_cluster(self.actor, self._for_staff(), **self.body(ReasonInput))
        return self.retrieve(request)

    @extend_schema(request=ReasonInput, responses=StaffClusterSerializer)
    @action(detail=True, methods=["post"])
    def reopen(self, request: Request, name: str) -> Response:
        """Staff only. Ends a cordon, a drain, or a removal that hasn't finished."""
        reopen_cluster(self.actor, self._for_staff(), **self.body(ReasonInput))
        return self.retrieve(request)

    @extend_schema(request=RemovalInput, responses=StaffClusterSerializer)
    @action(detail=True, methods=["post"])
    def remove(self, request: Request, name: str) -> Response:
        """Staff only. A drained cluster leaves the list once Moorage's policy is off it."""
        cluster = self._for_staff()
        remove_cluster(self.actor, cluster, **self.body(RemovalInput))
        return Response(StaffClusterSerializer(cluster).data)
