from django.db.models import QuerySet
from django_filters import CharFilter, ChoiceFilter, FilterSet
from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.viewsets import ReadOnlyModelViewSet

from tenants.actions import webhooks
from tenants.api.door import Door
from tenants.api.filters import IdFilter
from tenants.api.inputs import Input
from tenants.models.webhooks import Delivery, Webhook


class WebhookSerializer(serializers.ModelSerializer[Webhook]):
    tenant = serializers.CharField(source="tenant.slug", allow_null=True)
    events = serializers.ListField(child=serializers.CharField())

    class Meta:
        model = Webhook
        fields = ["id", "tenant", "url", "events", "enabled", "allow_private", "failing_since", "created_at"]


class NewWebhookSerializer(WebhookSerializer):
    secret = serializers.SerializerMethodField(help_text="Shown only this once.")

    class Meta(WebhookSerializer.Meta):
        fields = ["secret", *WebhookSerializer.Meta.fields]

    def get_secret(self, _row: Webhook) -> str:
        return self.context["secret"]


class _Settings(Input):
    url = serializers.CharField(required=False)
    events = serializers.ListField(
        child=serializers.CharField(), required=False, help_text="Such as workload.*"
    )
    allow_private = serializers.BooleanField(required=False, help_text="Staff only.")


class WebhookInput(_Settings):
    url = serializers.CharField()
    tenant = serializers.CharField(default="", help_text="Staff only. Without it, it hears of every tenant.")


class WebhookChangeInput(_Settings):
    enabled = serializers.BooleanField(required=False)


class DeliverySerializer(serializers.ModelSerializer[Delivery]):
    class Meta:
        model = Delivery
        fields = [
            "id",
            "webhook",
            "event_id",
            "type",
            "body",
            "state",
            "tries",
            "result",
            "due_at",
            "created_at",
        ]


class WebhookFilter(FilterSet):
    tenant = CharFilter("tenant__slug")


class DeliveryFilter(FilterSet):
    webhook = IdFilter()
    state = ChoiceFilter(choices=Delivery.State.choices)
    type = CharFilter()


class Webhooks(Door, ReadOnlyModelViewSet[Webhook]):
    """For owners and staff."""

    queryset = Webhook.objects.none()
    serializer_class = WebhookSerializer
    filterset_class = WebhookFilter

    def get_queryset(self) -> QuerySet[Webhook]:
        return webhooks.visible_webhooks(self.actor)

    @extend_schema(request=WebhookInput, responses={201: NewWebhookSerializer})
    def create(self, request: Request) -> Response:
        fields = self.body(WebhookInput)
        slug = fields.pop("tenant")
        tenant = self.actor.find_tenant(slug) if slug else self.actor.tenant
        webhook, secret = webhooks.create_webhook(self.actor, tenant, **fields)
        return Response(NewWebhookSerializer(webhook, context={"secret": secret}).data, status=201)

    @extend_schema(request=WebhookChangeInput)
    def partial_update(self, request: Request, pk: str) -> Response:
        webhooks.update_webhook(self.actor, self.get_object(), **self.body(WebhookChangeInput))
        return self.retrieve(request)

    def destroy(self, request: Request, pk: str) -> Response:
        webhooks.delete_webhook(self.actor, self.get_object())
        return Response(status=204)

    @extend_schema(request=None, responses=NewWebhookSerializer)
    @action(detail=True, methods=["post"])
    def renew(self, request: Request, pk: str) -> Response:
        """Replace its secret."""
        webhook = self.get_object()
        secret = webhooks.renew_secret(self.actor, webhook)
        return Response(NewWebhookSerializer(webhook, context={"secret": secret}).data)

    @extend_schema(request=None, responses={202: DeliverySerializer})
    @action(detail=True, methods=["post"])
    def ping(self, request: Request, pk: str) -> Response:
        return Response(
            DeliverySerializer(webhooks.ping_webhook(self.actor, self.get_object())).data, status=202
        )


class Deliveries(Door, ReadOnlyModelViewSet[Delivery]):
    """What webhooks were sent in the last 30 days, and are still to be sent. Newest first."""

    queryset = Delivery.objects.none()
    serializer_class = DeliverySerializer
    filterset_class = DeliveryFilter
    ordering = ["-id"]

    def get_queryset(self) -> QuerySet[Delivery]:
        return Delivery.objects.filter(webhook__in=webhooks.visible_webhooks(self.actor))

    @extend_schema(request=None)
    @action(detail=True, methods=["post"])
    def retry(self, request: Request, pk: str) -> Response:
        delivery = self.get_object()
        webhooks.deliver_again(self.actor, delivery)
        return Response(DeliverySerializer(delivery).data)
