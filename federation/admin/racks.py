from collections.abc import Sequence
from typing import Any

from django.contrib import admin
from django.db.models import Count, QuerySet
from django.http import HttpRequest

from federation.actions.racks import remove_rack, remove_site, save_rack, save_site
from federation.models import Machine, Rack, Site
from tenants.access import Actor
from tenants.admin.base import ActionAdmin, ActionForm
from tenants.admin.cells import link, list_url
from tenants.admin.operations import Operation


@admin.register(Site)
class SiteAdmin(ActionAdmin):
    list_display = ["name", "budget_watts", "its_racks"]
    search_fields = ["name"]
    ordering = ["name"]
    fields = ["name", "budget_watts"]
    actions_detail = ["remove"]

    def get_queryset(self, request: HttpRequest) -> QuerySet[Site]:
        return super().get_queryset(request).annotate(rack_count=Count("racks"))

    @admin.display(description="racks")
    def its_racks(self, site: Any) -> str:
        return link(list_url(Rack, site__id__exact=site.pk), site.rack_count)

    def create(self, actor: Actor, form: ActionForm, formsets: Sequence[Any]) -> Site:
        save_site(actor, site := Site(), **form.cleaned_data)
        return site

    def update(self, actor: Actor, form: ActionForm, formsets: Sequence[Any]) -> None:
        save_site(actor, form.instance, **form.edits)

    @Operation(
        label="Remove",
        icon="delete",
        question="Remove the site {}?",
        effect="Its power signal and its past emergencies go with it. It must have no racks.",
        danger=True,
    )
    def remove(self, actor: Actor, site: Site) -> str:
        remove_site(actor, Site(pk=site.pk))
        return f"{site} is removed."


@admin.register(Rack)
class RackAdmin(ActionAdmin):
    list_display = ["name", "site", "units", "budget_watts", "its_machines"]
    list_filter = ["site"]
    list_select_related = ["site"]
    search_fields = ["name", "site__name"]
    ordering = ["site__name", "name"]
    fields = ["site", "name", "units", "budget_watts"]
    fixed_fields = ["site"]
    actions_detail = ["remove"]

    def get_queryset(self, request: HttpRequest) -> QuerySet[Rack]:
        return super().get_queryset(request).annotate(machine_count=Count("machines"))

    @admin.display(description="machines")
    def its_machines(self, rack: Any) -> str:
        return link(list_url(Machine, rack__id__exact=rack.pk), rack.machine_count)

    def create(self, actor: Actor, form: ActionForm, formsets: Sequence[Any]) -> Rack:
        save_rack(actor, rack := Rack(site=form.cleaned_data["site"]), **form.cleaned_data)
        return rack

    def update(self, actor: Actor, form: ActionForm, formsets: Sequence[Any]) -> None:
        save_rack(actor, form.instance, **form.edits)

    @Operation(
        label="Remove",
        icon="delete",
        question="Remove the rack {}?",
        effect="It must hold no machines.",
        danger=True,
    )
    def remove(self, actor: Actor, rack: Rack) -> str:
        remove_rack(actor, Rack(pk=rack.pk))
        return f"{rack} is removed."
