from typing import Any

from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from portal.safekeeping.erasure import erase_people
from portal.safekeeping.people import export_person, find_person, known_people
from tenants.api.door import Door
from tenants.api.inputs import Input
from tenants.errors import Refused


class KnownPeopleSerializer(serializers.Serializer[Any]):
    people = serializers.ListField(child=serializers.CharField())


class PersonalExportInput(Input):
    email = serializers.CharField(max_length=254)


class PersonalDataSerializer(serializers.Serializer[Any]):
    tenant = serializers.CharField()
    account = serializers.DictField()
    records = serializers.DictField(help_text="The rows that are theirs, by kind.")
    usage = serializers.ListField(child=serializers.DictField())
    audit = serializers.ListField(child=serializers.DictField())


class ErasureInput(Input):
    email = serializers.CharField(max_length=254, required=False)
    everyone = serializers.BooleanField(default=False, help_text="Of a tenant that is offboarded.")
    reason = serializers.CharField(max_length=1000)


class ErasedSerializer(serializers.Serializer[Any]):
    erased = serializers.IntegerField(help_text="How many people.")


class KnownPeople(Door):
    @extend_schema(responses=KnownPeopleSerializer)
    def get(self, request: Request, slug: str) -> Response:
        """Staff only. Everyone whom the tenant holds data about, former members included."""
        people = known_people(self.actor, self.actor.find_tenant(slug))
        return Response({"people": list(people.values_list("email", flat=True))})


class PersonalExport(Door):
    @extend_schema(request=PersonalExportInput, responses=PersonalDataSerializer)
    def post(self, request: Request, slug: str) -> Response:
        """Staff only, and audited. What the tenant holds about one person."""
        tenant = self.actor.find_tenant(slug)
        person = find_person(self.actor, tenant, self.body(PersonalExportInput)["email"])
        return Response(export_person(self.actor, tenant, person))


class Erasure(Door):
    @extend_schema(request=ErasureInput, responses=ErasedSerializer)
    def post(self, request: Request, slug: str) -> Response:
        """Staff only, and for good. Invoices and every quantity in the ledger stay."""
        tenant = self.actor.find_tenant(slug)
        self.actor.require_staff()
        fields = self.body(ErasureInput)
        if fields["everyone"] == ("email" in fields):
            raise Refused("Give either an email or everyone.", "email")
        return Response({"erased": erase_people(self.actor, tenant, fields.get("email"), fields["reason"])})
