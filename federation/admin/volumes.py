from collections.abc import Sequence
from typing import Any

from django import forms
from django.contrib import admin
from django.db.models import QuerySet
from django.http import HttpRequest
from unfold.widgets import UnfoldAdminCheckboxSelectMultipleWidget, UnfoldAdminSelectMultipleWidget

from federation.actions.volumes import create_volume, delete_volume, set_volume_grants, update_volume
from federation.models import Cluster, Volume
from tenants.access import Actor
from tenants.admin.base import ActionAdmin, ActionForm
from tenants.admin.cells import NOTHING
from tenants.admin.operations import Operation
from tenants.models import Project


class VolumeForm(ActionForm):
    clusters = forms.ModelMultipleChoiceField(
        Cluster.objects.all(),
        label="Mounted by",
        required=False,
        widget=UnfoldAdminCheckboxSelectMultipleWidget,
    )
    projects = forms.ModelMultipleChoiceField(
        Project.objects.none(),
        required=False,
        widget=UnfoldAdminSelectMultipleWidget,
        help_text="Those that may use it while it isn't public.",
    )

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        field = self.fields["projects"]
        assert isinstance(field, forms.ModelMultipleChoiceField)
        field.queryset = Project.objects.select_related("tenant")
        if self.instance.pk:
            self.initial["projects"] = list(self.instance.grants.values_list("project", flat=True))


def _settings(form: ActionForm) -> dict[str, Any]:
    given = {name: value for name, value in form.cleaned_data.items() if name != "projects"}
    home = given["home"].name if given["home"] else ""
    return given | {"clusters": [cluster.name for cluster in given["clusters"]], "home": home}


@admin.register(Volume)
class VolumeAdmin(ActionAdmin):
    form = VolumeForm
    list_display = ["name", "kind", "path", "mounted_by", "home", "used_by"]
    list_filter = ["kind", "public"]
    search_fields = ["name", "path", "source"]
    fieldsets = [
        (None, {"fields": ["name", "kind", "source", "path", "state_path"]}),
        ("Clusters", {"fields": ["clusters", "home"]}),
        ("Who may use it", {"fields": ["public", "projects", "folder_quota_gb"]}),
    ]
    fixed_fields = ["name"]
    actions_detail = ["remove"]

    def get_queryset(self, request: HttpRequest) -> QuerySet[Volume]:
        return super().get_queryset(request).select_related("home").prefetch_related("clusters", "grants")

    def mounted_by(self, volume: Volume) -> str:
        return ", ".join(cluster.name for cluster in volume.clusters.all()) or NOTHING

    @admin.display(description="projects")
    def used_by(self, volume: Volume) -> str:
        return "All" if volume.public else f"{len(volume.grants.all()):,}"

    def create(self, actor: Actor, form: ActionForm, formsets: Sequence[Any]) -> Volume:
        volume = create_volume(actor, **_settings(form))
        set_volume_grants(actor, volume, list(form.cleaned_data["projects"]))
        return volume

    def update(self, actor: Actor, form: ActionForm, formsets: Sequence[Any]) -> None:
        update_volume(actor, form.instance, **_settings(form))
        set_volume_grants(actor, form.instance, list(form.cleaned_data["projects"]))

    @Operation(
        label="Delete",
        icon="delete",
        question="Delete {}?",
        effect="Moorage forgets it, and no file is touched. It must have no grants and no workloads.",
        danger=True,
    )
    def remove(self, actor: Actor, volume: Volume) -> str:
        delete_volume(actor, volume)
        return f"{volume} is deleted."
