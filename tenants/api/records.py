"""Change requests and the audit log."""

from django.db.models import QuerySet
from django_filters import CharFilter, ChoiceFilter, FilterSet
from drf_spectacular.utils import extend_schema
from rest_framework import mixins, serializers
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.viewsets import GenericViewSet, ReadOnlyModelViewSet

from tenants.actions.requests import approve_request, reject_request
from tenants.api.door import Door
from tenants.api.inputs import Input, ReasonInput
from tenants.models import AuditEntry, ChangeRequest


class ChangeRequestSerializer(serializers.ModelSerializer[ChangeRequest]):
    tenant = serializers.CharField(source="tenant.slug", allow_null=True)
    approver = serializers.EmailField(source="approver.email", allow_null=True)
    changes = serializers.ListField(child=serializers.CharField())

    class Meta:
        model = ChangeRequest
        fields = [
            *("id", "kind", "cluster", "tenant", "requester", "reason", "changes"),
            *("state", "approver", "rule", "result", "created_at", "finished_at"),
        ]


class ChangeRequestFilter(FilterSet):
    kind = ChoiceFilter(choices=ChangeRequest.Kind.choices)
    state = ChoiceFilter(choices=ChangeRequest.State.choices)
    cluster = CharFilter()


class ApprovalInput(Input):
    changes = serializers.ListField(
        child=serializers.CharField(),
        required=False,
        help_text="Approve only if these are still its changes.",
    )


class ChangeRequests(Door, ReadOnlyModelViewSet[ChangeRequest]):
    """Staff only."""

    queryset = ChangeRequest.objects.none()
    serializer_class = ChangeRequestSerializer
    filterset_class = ChangeRequestFilter
    ordering = ["-id"]

    def get_queryset(self) -> QuerySet[ChangeRequest]:
        if not self.detail:
            self.actor.require_staff()
        requests = ChangeRequest.objects.select_related("tenant", "approver")
        return requests if self.actor.is_staff else requests.none()

    @extend_schema(request=ApprovalInput)
    @action(detail=True, methods=["post"])
    def approve(self, request: Request, pk: str) -> Response:
        approve_request(self.actor, self.get_object(), self.body(ApprovalInput).get("changes"))
        return self.retrieve(request)

    @extend_schema(request=ReasonInput)
    @action(detail=True, methods=["post"])
    def reject(self, request: Request, pk: str) -> Response:
        reject_request(self.actor, self.get_object(), self.body(ReasonInput)["reason"])
        return self.retrieve(request)


class AuditEntrySerializer(serializers.ModelSerializer[AuditEntry]):
    tenant = serializers.CharField(source="tenant.slug", allow_null=True)

    class Meta:
        model = AuditEntry
        fields = ["id", "at", "actor", "tenant", "action", "subject", "details"]


class AuditFilter(FilterSet):
    action = CharFilter()
    actor = CharFilter()
    subject = CharFilter()


class AuditLog(Door, mixins.ListModelMixin, GenericViewSet[AuditEntry]):
    """Staff see all of it, and an owner sees their tenant's."""

    queryset = AuditEntry.objects.none()
    serializer_class = AuditEntrySerializer
    filterset_class = AuditFilter
    ordering = ["-id"]

    def get_queryset(self) -> QuerySet[AuditEntry]:
        if self.actor.tenant:
            self.actor.require("manage_tenant", self.actor.tenant)
        return AuditEntry.objects.select_related("tenant")
