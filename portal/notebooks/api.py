from typing import Any

import django_filters
from django.db.models import QuerySet
from django.utils import timezone
from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.viewsets import ReadOnlyModelViewSet, ViewSet

from portal.notebooks.actions import start_notebook, stop_notebook
from portal.notebooks.profiles import delete_profile, offered_profiles, save_profile
from portal.notebooks.reading import link_to_hub, visible_notebooks, waiting_before
from scheduling.models.notebooks import Notebook, NotebookProfile
from scheduling.reading.fleet import Fleet
from tenants.api.door import Door
from tenants.api.inputs import Input
from tenants.errors import NotFound


class NotebookSerializer(serializers.ModelSerializer[Notebook]):
    id = serializers.CharField(source="pk", help_text="Also its workload's.")
    tenant = serializers.CharField(source="tenant.slug")
    project = serializers.CharField(source="workload.project.slug")
    user = serializers.CharField(source="user.email")
    state = serializers.CharField(help_text="queued, starting, ready or stopped")
    reason = serializers.CharField(allow_blank=True, help_text="What it waits for, or why it stopped.")
    cluster = serializers.CharField(source="workload.cluster.name", allow_null=True)
    gpus = serializers.IntegerField(source="workload.gpus")
    tier = serializers.CharField(source="workload.tier")
    estimated_start = serializers.DateTimeField(source="workload.estimated_start", allow_null=True)
    stops_at = serializers.DateTimeField(allow_null=True, help_text="Its time limit, while it runs.")
    url = serializers.SerializerMethodField(
        help_text="Opens it in a browser. Only for its owner, once ready."
    )

    class Meta:
        model = Notebook
        fields = [
            *("id", "tenant", "project", "user", "profile", "state", "reason", "cluster", "gpus", "tier"),
            *("estimated_start", "stops_at", "idle_minutes", "folder", "url", "created_at", "ended_at"),
        ]

    def get_url(self, notebook: Notebook) -> str | None:
        own = self.context["view"].actor.user == notebook.user
        return link_to_hub(notebook.tenant) if own and notebook.state == Notebook.State.READY else None


class NotebookDetailSerializer(NotebookSerializer):
    waiting_before = serializers.SerializerMethodField(
        help_text="While it is queued: how many workloads have waited longer for the same GPUs."
    )

    class Meta(NotebookSerializer.Meta):
        fields = [*NotebookSerializer.Meta.fields, "waiting_before"]

    def get_waiting_before(self, notebook: Notebook) -> int | None:
        return waiting_before(notebook) if notebook.state == Notebook.State.QUEUED else None


class NotebookInput(Input):
    project = serializers.CharField()
    profile = serializers.CharField(required=False, help_text="By default, the first that is offered.")


class NotebookFilter(django_filters.FilterSet):
    state = django_filters.ChoiceFilter(choices=Notebook.State.choices)
    tenant = django_filters.CharFilter("tenant__slug")
    project = django_filters.CharFilter("workload__project__slug")
    user = django_filters.CharFilter("user__email", lookup_expr="iexact")


class Notebooks(Door, ReadOnlyModelViewSet[Notebook]):
    """Your own, and those of the projects that you manage."""

    queryset = Notebook.objects.none()
    filterset_class = NotebookFilter
    lookup_url_kwarg = "id"
    ordering = ["-created_at"]

    def get_queryset(self) -> QuerySet[Notebook]:
        return visible_notebooks(self.actor)

    def get_serializer_class(self) -> type[NotebookSerializer]:
        return NotebookSerializer if self.action == "list" else NotebookDetailSerializer

    @extend_schema(request=NotebookInput, responses={201: NotebookDetailSerializer})
    def create(self, request: Request) -> Response:
        """A member has one notebook at a time in a tenant. Asking for a second is a 409."""
        fields = self.body(NotebookInput)
        notebook = start_notebook(
            self.actor, self.actor.project(fields["project"]), fields.get("profile", "")
        )
        return Response(self.get_serializer(notebook).data, status=201)

    @extend_schema(request=None)
    @action(detail=True, methods=["post"])
    def stop(self, request: Request, id: str) -> Response:  # noqa: A002
        """Its files stay."""
        stop_notebook(self.actor, self.get_object())
        return self.retrieve(request)


SETTINGS = ["title", "gpus", "gpu_model", "tier", "hours", "idle_minutes", "image", "command"]


class NotebookProfileSerializer(serializers.ModelSerializer[NotebookProfile]):
    name = serializers.CharField()
    tier = serializers.CharField(allow_blank=True, help_text="Empty takes the project's usual one.")
    derived = serializers.SerializerMethodField(help_text="From the fleet, since staff have made none.")

    class Meta:
        model = NotebookProfile
        fields = ["name", *SETTINGS, "derived"]

    def get_derived(self, profile: NotebookProfile) -> bool:
        return profile.pk is None


class NotebookProfileChangeInput(Input):
    title = serializers.CharField(required=False)
    gpus = serializers.IntegerField(required=False)
    gpu_model = serializers.CharField(required=False, allow_blank=True)
    tier = serializers.CharField(required=False, allow_blank=True)
    hours = serializers.IntegerField(required=False)
    idle_minutes = serializers.IntegerField(required=False, help_text="With 0, it runs to its time limit.")
    image = serializers.CharField(required=False, allow_blank=True)
    command = serializers.CharField(required=False, allow_blank=True)


class NotebookProfileInput(NotebookProfileChangeInput):
    name = serializers.CharField()
    title = serializers.CharField()


class NotebookProfiles(Door, ViewSet):
    """The sizes of notebook on offer."""

    queryset = NotebookProfile.objects.none()
    lookup_field = "name"

    def _own(self, name: str) -> NotebookProfile:
        self.actor.require_staff()
        if (profile := NotebookProfile.objects.filter(name=name).first()) is None:
            raise NotFound(f"Staff have made no notebook profile {name[:60]!r}.")
        return profile

    def _saved(self, profile: NotebookProfile, fields: dict[str, Any]) -> Any:
        return NotebookProfileSerializer(
            save_profile(self.actor, profile, Fleet(timezone.now()), **fields)
        ).data

    @extend_schema(responses=NotebookProfileSerializer(many=True))
    def list(self, request: Request) -> Response:
        """All of them, in one answer. The first is the default."""
        return Response(NotebookProfileSerializer(offered_profiles(Fleet(timezone.now())), many=True).data)

    @extend_schema(request=NotebookProfileInput, responses={201: NotebookProfileSerializer})
    def create(self, request: Request) -> Response:
        """Staff only. The first one takes the place of all that were derived."""
        self.actor.require_staff()
        return Response(self._saved(NotebookProfile(), self.body(NotebookProfileInput)), status=201)

    @extend_schema(request=NotebookProfileChangeInput, responses=NotebookProfileSerializer)
    def partial_update(self, request: Request, name: str) -> Response:
        """Staff only."""
        return Response(self._saved(self._own(name), self.body(NotebookProfileChangeInput)))

    @extend_schema(responses={204: None})
    def destroy(self, request: Request, name: str) -> Response:
        """Staff only. Notebooks that have started go on."""
        delete_profile(self.actor, self._own(name))
        return Response(status=204)
