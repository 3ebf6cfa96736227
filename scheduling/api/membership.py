from dataclasses import asdict
from typing import Any

from django.utils import timezone
from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from federation.actions.clusters import cordon_cluster, drain_cluster, reopen_cluster, update_cluster
from federation.actions.members import join_member
from federation.api.clusters import Clusters, StaffClusterSerializer
from federation.models import Cluster
from scheduling.actions.managing import manage_cluster, show_preview
from scheduling.actions.membership import remove_cluster
from tenants.api.inputs import Input, ReasonInput

OPEN_TO = "For another Moorage: the tenants whose work may go there, with commas between, or * for all."


class RemovalInput(ReasonInput):
    force = serializers.BooleanField(
        default=False, help_text="For a lost cluster: fail its work, and forget it."
    )


class ManagingInput(ReasonInput):
    force = serializers.BooleanField(default=False, help_text="Even though its plan has needed gaps.")


class GapSerializer(serializers.Serializer[Any]):
    feature = serializers.CharField()
    needed = serializers.BooleanField(help_text="Whether it must be closed before the cluster is managed.")
    why = serializers.CharField()
    where = serializers.CharField(help_text="The file or the shell that its lines are for.")
    lines = serializers.ListField(child=serializers.CharField())


class ClusterPlanSerializer(serializers.Serializer[Any]):
    at = serializers.DateTimeField(allow_null=True, help_text="When the site worker last began to look.")
    now = serializers.DateTimeField(help_text="A later `at` answers this request.")
    changes = serializers.ListField(child=serializers.CharField())
    gaps = GapSerializer(many=True)
    error = serializers.CharField(help_text="Why the changes could not be worked out.")


class ClusterInput(Input):
    queue_threshold = serializers.IntegerField(
        required=False,
        help_text="With more jobs than this waiting for it, movable work may leave to make room.",
    )
    most_nodes_out = serializers.IntegerField(
        required=False, help_text="How many nodes health rules may have out of service at once."
    )
    open_to = serializers.CharField(required=False, allow_blank=True, help_text=OPEN_TO)


class MemberJoinInput(Input):
    name = serializers.CharField()
    open_to = serializers.CharField(required=False, allow_blank=True, help_text=OPEN_TO)
    description = serializers.CharField(required=False, allow_blank=True)
    secret = serializers.CharField(required=False, help_text="Its access file's name. By default, its own.")
    region = serializers.CharField(required=False, allow_blank=True)
    standby = serializers.BooleanField(required=False)
    reaches = serializers.ListField(
        child=serializers.CharField(),
        required=False,
        help_text="The `identity` and then the `reaches` of its offer. A loop is then refused at once.",
    )


class ClustersWithMembership(Clusters):
    """Staff also get each cluster's release, what its slurm.conf lacks, and its last error."""

    def _for_staff(self) -> Cluster:
        self.actor.require_staff()
        return self.get_object()

    @extend_schema(request=MemberJoinInput, responses={201: StaffClusterSerializer})
    def create(self, request: Request) -> Response:
        """Staff only. Another Moorage joins. Its address and token are in its site worker's access file."""
        self.actor.require_staff()
        member = join_member(self.actor, **self.body(MemberJoinInput))
        return Response(StaffClusterSerializer(member).data, status=201)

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

    @extend_schema(request=None, responses=ClusterPlanSerializer)
    @action(detail=True, methods=["get", "post"])
    def plan(self, request: Request, name: str) -> Response:
        """Staff only. What Moorage would change on an observed cluster. POST also has it look again."""
        asked = timezone.now()
        preview = show_preview(self.actor, self._for_staff(), look_again=request.method == "POST")
        return Response(ClusterPlanSerializer(asdict(preview) | {"now": asked}).data)

    @extend_schema(request=ManagingInput, responses=StaffClusterSerializer)
    @action(detail=True, methods=["post"])
    def manage(self, request: Request, name: str) -> Response:
        """Staff only. Ends observation: Moorage writes its policy there, and sends it work."""
        manage_cluster(self.actor, self._for_staff(), **self.body(ManagingInput))
        return self.retrieve(request)

    @extend_schema(request=RemovalInput, responses=StaffClusterSerializer)
    @action(detail=True, methods=["post"])
    def remove(self, request: Request, name: str) -> Response:
        """Staff only. A drained cluster leaves once Moorage's policy is off it, an observed one at once."""
        cluster = self._for_staff()
        remove_cluster(self.actor, cluster, **self.body(RemovalInput))
        return Response(StaffClusterSerializer(cluster).data)
