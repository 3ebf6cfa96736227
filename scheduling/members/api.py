from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from scheduling.api.submissions import KEY_LENGTH
from scheduling.members.offering import offer_of, project_on_offer, work_taken
from scheduling.members.wire import MOST_KEYS, OfferSerializer, TakenSerializer
from tenants.api.door import Door
from tenants.api.inputs import Input, Moment


class OfferQuery(Input):
    project = serializers.CharField(
        required=False, help_text="By default, the only one that you may submit to."
    )
    region = serializers.CharField(required=False, max_length=40, help_text="Only the clusters there.")


class TakenInput(Input):
    project = serializers.CharField(required=False)
    keys = serializers.ListField(
        child=serializers.CharField(max_length=KEY_LENGTH),
        required=False,
        max_length=MOST_KEYS,
        help_text="Idempotency keys.",
    )
    prefix = serializers.CharField(
        required=False, max_length=KEY_LENGTH, help_text="Also the unfinished whose keys begin so."
    )
    since = Moment(required=False, help_text="Also those with the prefix that have ended since then.")


class Offer(Door):
    @extend_schema(parameters=[OfferQuery], responses=OfferSerializer)
    def get(self, request: Request) -> Response:
        """What a project's contract offers to a federation that this Moorage has joined."""
        query = self.query(OfferQuery)
        project = project_on_offer(self.actor, query.pop("project", ""))
        return Response(OfferSerializer(offer_of(self.actor, project, **query)).data)


class OfferedWork(Door):
    @extend_schema(request=TakenInput, responses=TakenSerializer)
    def post(self, request: Request) -> Response:
        """Your workloads and their usage, by their idempotency keys. It changes nothing."""
        asked = self.body(TakenInput)
        project = project_on_offer(self.actor, asked.pop("project", ""))
        return Response(TakenSerializer(work_taken(self.actor, project, **asked)).data)
