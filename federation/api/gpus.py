from django.db.models import QuerySet
from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.viewsets import ReadOnlyModelViewSet

from federation.actions.gpus import describe_gpu_model, map_gpu_model
from federation.catalogue import CARDS, Card, Precision, Vendor
from federation.models import GpuModel
from tenants.api.door import Door
from tenants.api.filters import filtered_by
from tenants.api.inputs import Input
from tenants.errors import Refused


class CardSerializer(serializers.Serializer[Card]):
    name = serializers.CharField()
    family = serializers.CharField()
    title = serializers.CharField()
    vendor = serializers.CharField()
    memory_gb = serializers.IntegerField()
    compute_capability = serializers.CharField()
    precisions = serializers.SerializerMethodField(help_text="Those that it runs at a useful speed.")
    island = serializers.IntegerField(help_text="The most GPUs that NVLink or Infinity Fabric joins.")
    mig_profiles = serializers.ListField(child=serializers.CharField())

    def get_precisions(self, card: Card) -> list[str]:
        return [precision.value for precision in Precision if precision in card.precisions]


class CardPageSerializer(serializers.Serializer[object]):
    next = serializers.URLField(allow_null=True)
    previous = serializers.URLField(allow_null=True)
    results = CardSerializer(many=True)


class Catalogue(Door):
    @extend_schema(responses=CardPageSerializer)
    def get(self, request: Request) -> Response:
        """Every card that Moorage knows, on one page, whether or not the fleet has it."""
        return Response(CardPageSerializer({"next": None, "previous": None, "results": CARDS.values()}).data)


class GpuModelSerializer(serializers.ModelSerializer[GpuModel]):
    cluster = serializers.CharField(source="cluster.name")
    standing = serializers.CharField(help_text="recognised, unknown, or mapped or described by staff")
    card = CardSerializer()

    class Meta:
        model = GpuModel
        fields = ["id", "cluster", "name", "standing", "card"]


class GpuModelInput(Input):
    card = serializers.CharField(required=False, allow_blank=True, help_text="A name in the catalogue.")
    vendor = serializers.ChoiceField([vendor.value for vendor in Vendor], required=False)
    memory_gb = serializers.IntegerField(required=False)
    compute_capability = serializers.CharField(required=False)
    precisions = serializers.ListField(child=serializers.CharField(), required=False)
    island = serializers.IntegerField(required=False)


class GpuModels(Door, ReadOnlyModelViewSet[GpuModel]):
    """Each cluster's names for its GPUs, and the cards that they stand for."""

    queryset = GpuModel.objects.none()
    filterset_class = filtered_by(cluster="cluster__name", name="name")
    serializer_class = GpuModelSerializer

    def get_queryset(self) -> QuerySet[GpuModel]:
        return GpuModel.objects.select_related("cluster")

    @extend_schema(request=GpuModelInput)
    def update(self, request: Request, pk: str) -> Response:
        """Staff only. Give a `card`, or a description. With neither, the name speaks for itself again."""
        self.actor.require_staff()
        model, fields = self.get_object(), self.body(GpuModelInput)
        card = fields.pop("card", "")
        if card and fields:
            raise Refused("Give a card or a description, but not both.", "card")
        if fields:
            describe_gpu_model(self.actor, model.cluster, model.name, **fields)
        else:
            map_gpu_model(self.actor, model.cluster, model.name, card)
        return self.retrieve(request)
