from collections.abc import Sequence
from typing import Any

from django.contrib import admin
from django.db.models import QuerySet
from django.http import HttpRequest
from unfold.widgets import UnfoldAdminTextareaWidget

from tenants.access import Actor
from tenants.actions.projects import create_project, set_expiry, update_project
from tenants.actions.regions import set_regions_of
from tenants.admin.base import ActionAdmin, ActionForm
from tenants.admin.cells import link, page_url, table, time_column
from tenants.admin.regions import RegionsField
from tenants.models import Project

GIVEN = ["tenant", "slug", "name", "description", "regions", "expires_at"]


class ProjectForm(ActionForm):
    regions = RegionsField("They narrow its tenant's. Empty allows all of those.")

    class Meta:
        help_texts = {"slug": "Part of the Slurm account's name. It can't be changed."}
        widgets = {"description": UnfoldAdminTextareaWidget({"rows": 3})}


@admin.register(Project)
class ProjectAdmin(ActionAdmin):
    form = ProjectForm
    list_display = ["name", "slug", "tenant", "account", "created", "expires"]
    list_filter = ["tenant"]
    search_fields = ["slug", "name", "tenant__slug", "tenant__name"]
    autocomplete_fields = ["tenant"]
    add_fieldsets = [(None, {"fields": GIVEN})]
    fields = [*GIVEN, "account", "created", "members"]
    fixed_fields = ["tenant", "slug"]
    readonly_fields = ["account", "created", "members"]

    created = time_column("created_at", "created")
    expires = time_column("expires_at", "expires")

    def get_queryset(self, request: HttpRequest) -> QuerySet[Project]:
        return super().get_queryset(request).select_related("tenant")

    @admin.display(description="Slurm account")
    def account(self, project: Project) -> str:
        return project.slurm_account

    def members(self, project: Project) -> str:
        held = project.memberships.select_related("user")
        return table(["User", "Role"], ((link(page_url(m), m.user), m.get_role_display()) for m in held))

    def create(self, actor: Actor, form: ActionForm, formsets: Sequence[Any]) -> Project:
        fields = dict(form.cleaned_data)
        regions, expires_at = fields.pop("regions"), fields.pop("expires_at")
        project = create_project(actor, **fields)
        set_regions_of(actor, project, regions)
        set_expiry(actor, project, expires_at)
        return project

    def update(self, actor: Actor, form: ActionForm, formsets: Sequence[Any]) -> None:
        edits = form.edits
        if "regions" in edits:
            set_regions_of(actor, form.instance, edits.pop("regions"))
        if "expires_at" in edits:
            set_expiry(actor, form.instance, edits.pop("expires_at"))
        update_project(actor, form.instance, **edits)
