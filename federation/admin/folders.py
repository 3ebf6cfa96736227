from collections.abc import Sequence
from typing import Any

from django.contrib import admin

from federation.actions.folders import in_units, set_storage_quota
from federation.models.folders import ProjectFolder
from tenants.access import Actor
from tenants.admin.base import ActionAdmin, ActionForm
from tenants.admin.cells import time_column


@admin.register(ProjectFolder)
class ProjectFolderAdmin(ActionAdmin):
    list_display = ["project", "volume", "used", "quota_gb", "ready", "measured", "problem"]
    list_select_related = ["project__tenant", "volume"]
    list_filter = ["volume", "ready", "project__tenant"]
    search_fields = ["project__slug", "project__tenant__slug", "volume__name"]
    autocomplete_fields = ["project"]
    add_fieldsets = [(None, {"fields": ["project", "volume", "quota_gb"]})]
    fixed_fields = ["project", "volume"]
    readonly_fields = ["path", "used", "ready", "cluster", "measured", "problem"]
    fields = [*fixed_fields, "quota_gb", *readonly_fields]

    measured = time_column("measured_at", "measured")

    @admin.display(ordering="used_bytes")
    def used(self, folder: ProjectFolder) -> str:
        return in_units(folder.used_bytes) + ", over its quota" * folder.over_quota

    def create(self, actor: Actor, form: ActionForm, formsets: Sequence[Any]) -> ProjectFolder:
        given = form.cleaned_data
        return set_storage_quota(actor, given["project"], given["volume"], given["quota_gb"])

    def update(self, actor: Actor, form: ActionForm, formsets: Sequence[Any]) -> None:
        if "quota_gb" in form.edits:
            set_storage_quota(actor, form.instance.project, form.instance.volume, form.edits["quota_gb"])
