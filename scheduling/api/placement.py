from dataclasses import asdict

from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from scheduling.actions.tuning import set_weights
from scheduling.models import PlacementPolicy
from scheduling.reading.terms import WEIGHTS, tuning
from tenants.api.door import Door
from tenants.api.inputs import Input


class WeightsSerializer(Input, serializers.ModelSerializer[PlacementPolicy]):
    class Meta:
        model = PlacementPolicy
        fields = WEIGHTS


class Weights(Door):
    @extend_schema(responses=WeightsSerializer)
    def get(self, request: Request) -> Response:
        """Staff only. The scheduler's weights."""
        self.actor.require_staff()
        return Response(asdict(tuning()))

    @extend_schema(request=WeightsSerializer, responses=WeightsSerializer)
    def patch(self, request: Request) -> Response:
        """Staff only. They count from the next cycle."""
        self.actor.require_staff()
        set_weights(self.actor, **self.body(WeightsSerializer))
        return self.get(request)
