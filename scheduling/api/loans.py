from typing import Any

from django.db.models import F, QuerySet
from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.viewsets import ReadOnlyModelViewSet

from scheduling.lending import kubeconfigs, loans
from scheduling.models import Loan
from tenants.api.door import Door
from tenants.api.filters import filtered_by
from tenants.api.inputs import Input


class LoanSerializer(serializers.ModelSerializer[Loan]):
    id = serializers.CharField(source="pk", help_text="Also its workload's, which has its usage.")
    name = serializers.CharField(source="workload.name")
    tenant = serializers.CharField(source="workload.project.tenant.slug")
    project = serializers.CharField(source="workload.project.slug")
    namespace = serializers.CharField()
    cluster = serializers.CharField(source="cluster.name")
    gpus = serializers.IntegerField(source="workload.gpus")
    gpu_model = serializers.CharField(source="workload.gpu_model")
    tier = serializers.CharField(source="workload.tier")
    minutes = serializers.IntegerField(source="workload.minutes")
    state = serializers.CharField(help_text=", ".join(Loan.State.values))
    reason = serializers.CharField()
    created_at = serializers.DateTimeField(source="workload.created_at")
    ended_at = serializers.DateTimeField(source="workload.ended_at", allow_null=True)

    class Meta:
        model = Loan
        fields = [
            *("id", "name", "tenant", "project", "namespace", "cluster", "node", "gpus", "gpu_model", "tier"),
            *("minutes", "state", "reason", "created_at", "lent_at", "due_at", "ended_at"),
        ]


class NewLoansSerializer(serializers.Serializer[Any]):
    results = LoanSerializer(many=True)


class LoanInput(Input):
    project = serializers.CharField()
    count = serializers.IntegerField(default=1, help_text="Of nodes. Each is a loan of its own.")
    gpu_model = serializers.CharField(required=False, help_text="`none` asks for a node without GPUs.")
    cluster = serializers.CharField(required=False, help_text="By default, Moorage chooses.")
    node = serializers.CharField(required=False)
    tier = serializers.CharField(required=False)
    time = serializers.CharField(required=False, help_text="As sbatch's --time. By default, the tier's.")
    reservation = serializers.CharField(required=False)
    name = serializers.CharField(required=False, max_length=200)


class OverlaySerializer(serializers.Serializer[Any]):
    cluster = serializers.CharField(source="cluster.name")
    server = serializers.CharField()
    version = serializers.CharField()
    working = serializers.BooleanField()
    nodes = serializers.ListField(child=serializers.CharField(), help_text="Those that can be lent.")
    seen_at = serializers.DateTimeField(allow_null=True)
    problem = serializers.CharField(help_text="Empty except for staff.")
    remarks = serializers.ListField(child=serializers.CharField(), help_text="Empty except for staff.")


class KubeconfigInput(Input):
    cluster = serializers.CharField(required=False, help_text="Needed if several have an overlay.")
    hours = serializers.IntegerField(default=kubeconfigs.USUAL_HOURS)


class KubeconfigSerializer(serializers.Serializer[Any]):
    cluster = serializers.CharField()
    kubeconfig = serializers.CharField(help_text="The file's text. It holds a token, and is shown once.")
    expires_at = serializers.DateTimeField()


class Loans(Door, ReadOnlyModelViewSet[Loan]):
    queryset = Loan.objects.none()
    filterset_class = filtered_by(
        tenant="workload__project__tenant__slug", project="workload__project__slug", cluster="cluster__name"
    )
    serializer_class = LoanSerializer
    lookup_url_kwarg = "id"
    lookup_value_regex = "[a-z0-9]+"
    ordering = ["-created_at", "pk"]

    def get_queryset(self) -> QuerySet[Loan]:
        return loans.visible_loans(self.actor).annotate(created_at=F("workload__created_at"))

    @extend_schema(request=LoanInput, responses={201: NewLoansSerializer})
    def create(self, request: Request) -> Response:
        """Borrow whole nodes for a project's pods. They are placed, limited and metered as workloads."""
        fields = self.body(LoanInput)
        made = loans.borrow_nodes(self.actor, self.actor.project(fields.pop("project")), **fields)
        return Response(NewLoansSerializer({"results": made}).data, status=201)

    @extend_schema(request=None)
    @action(detail=True, methods=["post"], url_path="return", url_name="return")
    def give_back(self, request: Request, **_: str) -> Response:
        """The node is cordoned, its pods are evicted, and then Slurm has it again."""
        loans.take_back(self.actor, self.get_object())
        return self.retrieve(request)


class Overlays(Door):
    @extend_schema(responses=OverlaySerializer(many=True))
    def get(self, request: Request) -> Response:
        """The clusters that lend nodes to Kubernetes."""
        hidden = {} if self.actor.is_staff else {"problem": "", "remarks": []}
        return Response([row | hidden for row in OverlaySerializer(loans.overlays(), many=True).data])


class Kubeconfigs(Door):
    @extend_schema(request=KubeconfigInput, responses={201: KubeconfigSerializer})
    def post(self, request: Request) -> Response:
        """A kubeconfig for your projects' namespaces. What it may do follows your roles as they change."""
        issued = kubeconfigs.request_kubeconfig(self.actor, **self.body(KubeconfigInput))
        return Response(KubeconfigSerializer(issued).data, status=201, headers={"Cache-Control": "no-store"})
