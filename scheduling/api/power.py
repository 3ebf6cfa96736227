from typing import Any

from django.db.models import Count, QuerySet
from drf_spectacular.extensions import OpenApiAuthenticationExtension
from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.authentication import BaseAuthentication, get_authorization_header
from rest_framework.decorators import action
from rest_framework.exceptions import AuthenticationFailed
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView
from rest_framework.viewsets import ReadOnlyModelViewSet

from federation.models import Cluster, Site
from scheduling.actions import emergencies
from scheduling.actions.parking import set_sleep
from scheduling.models.power import MOST_WATTS, Emergency, Sleep, SleepPolicy
from scheduling.power.sleep import Stage
from tenants.api.door import Door, validated
from tenants.api.filters import filtered_by
from tenants.api.inputs import Input
from tenants.errors import NotFound


class EmergencySerializer(serializers.ModelSerializer[Emergency]):
    site = serializers.CharField(source="site.name")

    class Meta:
        model = Emergency
        fields = [
            *("id", "site", "target_watts", "reason", "watts", "note"),
            *("declared_by", "declared_at", "cleared_by", "cleared_at"),
        ]


class SignalInput(Input):
    target_watts = serializers.IntegerField(
        required=False,
        allow_null=True,
        min_value=1,
        max_value=MOST_WATTS,
        help_text="What the site's machines may draw. Without it, all that may be shed is.",
    )
    reason = serializers.CharField(required=False, allow_blank=True, max_length=200)


class SiteNameInput(Input):
    site = serializers.CharField(max_length=60)


class EmergencyInput(SiteNameInput, SignalInput):
    pass


class SiteAlarmSerializer(serializers.Serializer[Any]):
    site = serializers.CharField()
    emergency = serializers.BooleanField()
    target_watts = serializers.IntegerField(allow_null=True)


class SignalSecretSerializer(serializers.Serializer[Any]):
    site = serializers.CharField()
    secret = serializers.CharField(help_text="It can't be shown again.")


def _standing(site: Site) -> Response:
    now = emergencies.emergency_at(site)
    return Response({"site": site.name, "emergency": bool(now), "target_watts": now and now.target_watts})


def _site(name: str) -> Site:
    if (site := Site.objects.filter(name=name).first()) is None:
        raise NotFound(f"There is no site {name!r}.")
    return site


class Emergencies(Door, ReadOnlyModelViewSet[Emergency]):
    """Staff only."""

    queryset = Emergency.objects.none()
    filterset_class = filtered_by(site="site__name")
    serializer_class = EmergencySerializer
    ordering = ("-id",)

    def get_queryset(self) -> QuerySet[Emergency]:
        self.actor.require_staff()
        return Emergency.objects.select_related("site")

    def _named_site(self) -> Site:
        self.actor.require_staff()
        return _site(self.body(SiteNameInput)["site"])

    @extend_schema(request=EmergencyInput, responses={200: EmergencySerializer})
    def create(self, request: Request) -> Response:
        """Staff only. Declare one, or change the target of the one that the site has."""
        self.actor.require_staff()
        values = self.body(EmergencyInput)
        emergency = emergencies.declare_emergency(self.actor, _site(values.pop("site")), **values)
        return Response(EmergencySerializer(emergency).data)

    @extend_schema(request=SiteNameInput, responses=SiteAlarmSerializer)
    @action(detail=False, methods=["post"])
    def clear(self, request: Request) -> Response:
        """Staff only. End the site's emergency, if it has one."""
        emergencies.clear_emergency(self.actor, site := self._named_site())
        return _standing(site)

    @extend_schema(request=SiteNameInput, responses={201: SignalSecretSerializer})
    @action(detail=False, methods=["post"])
    def secret(self, request: Request) -> Response:
        """Staff only. Make the secret for the site's signal. An earlier one stops working."""
        _, secret = emergencies.issue_signal(self.actor, site := self._named_site())
        return Response({"site": site.name, "secret": secret}, status=201)

    @extend_schema(request=SiteNameInput, responses={204: None})
    @action(detail=False, methods=["post"], url_path="revoke-secret")
    def revoke_secret(self, request: Request) -> Response:
        """Staff only."""
        emergencies.revoke_signal(self.actor, self._named_site())
        return Response(status=204)


class SignalAuthentication(BaseAuthentication):
    def authenticate(self, request: Request) -> tuple[None, Site]:
        scheme, _, secret = get_authorization_header(request).decode("latin-1").partition(" ")
        if scheme.lower() != "bearer" or not (site := emergencies.site_signalled_by(secret.strip())):
            raise AuthenticationFailed("Send the secret of a site's power signal, as a bearer token.")
        return None, site

    def authenticate_header(self, request: Request) -> str:
        return "Bearer"


class SignalScheme(OpenApiAuthenticationExtension):
    target_class = SignalAuthentication
    name = "power-signal"

    def get_security_definition(self, auto_schema: object) -> dict[str, str]:
        said = "Only for `power-signal/`: a site's own secret. An API token goes under **token**."
        return {"type": "http", "scheme": "bearer", "description": said}


class Signalled(APIView):
    authentication_classes = [SignalAuthentication]
    permission_classes = []
    throttle_classes = []  # other callers from its address must not be able to drown it out

    @property
    def site(self) -> Site:
        assert isinstance(self.request.auth, Site)
        return self.request.auth


class EmergencySignal(Signalled):
    @extend_schema(responses=SiteAlarmSerializer)
    def get(self, request: Request) -> Response:
        """Whether the secret's site is in an emergency. It changes nothing, so it can test the wiring."""
        return _standing(self.site)

    @extend_schema(request=SignalInput, responses=SiteAlarmSerializer)
    def post(self, request: Request) -> Response:
        """Declare an emergency at the secret's site. It is safe to repeat."""
        values = validated(SignalInput(data=request.data))
        emergencies.declare_emergency(emergencies.signal_of_site(self.site), self.site, **values)
        return _standing(self.site)


class ClearingSignal(Signalled):
    @extend_schema(request=None, responses=SiteAlarmSerializer)
    def post(self, request: Request) -> Response:
        """End the emergency at the secret's site, unless staff declared it. It is safe to repeat."""
        emergencies.clear_emergency(emergencies.signal_of_site(self.site), self.site)
        return _standing(self.site)


class SleepInput(Input):
    idle_minutes = serializers.IntegerField(required=False, allow_null=True, help_text="Null turns it off.")
    keep_awake = serializers.IntegerField(required=False)
    boot_seconds = serializers.IntegerField(required=False)


class SleepSerializer(SleepInput):
    cluster = serializers.CharField()
    machines = serializers.DictField(
        child=serializers.IntegerField(), help_text="How many are at each stage."
    )

    def to_representation(self, instance: Cluster) -> dict[str, Any]:
        policy = getattr(instance, "sleep", None) or SleepPolicy()
        rows = Sleep.objects.filter(machine__cluster=instance).values_list("stage").annotate(Count("pk"))
        counts = dict(rows)
        return {
            "cluster": instance.name,
            **{name: getattr(policy, name) for name in ("idle_minutes", "keep_awake", "boot_seconds")},
            "machines": {stage.value: counts[stage] for stage in Stage if stage in counts},
        }


class SleepSettings(Door, ReadOnlyModelViewSet[Cluster]):
    """Staff only. When each cluster's idle nodes are powered down."""

    queryset = Cluster.objects.none()
    filterset_class = filtered_by(cluster="name")
    serializer_class = SleepSerializer
    lookup_field = "name"
    lookup_value_regex = "[a-z0-9-]+"

    def get_queryset(self) -> QuerySet[Cluster]:
        self.actor.require_staff()
        return Cluster.objects.select_related("sleep")

    @extend_schema(request=SleepInput)
    def partial_update(self, request: Request, name: str) -> Response:
        """Staff only."""
        set_sleep(self.actor, self.get_object(), **self.body(SleepInput))
        return self.retrieve(request)
