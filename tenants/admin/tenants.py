"""Registered by `scheduling.admin`, which adds offboarding."""

import base64
from collections.abc import Sequence
from typing import Any

from django import forms
from django.contrib import admin
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from django.utils import timezone
from django.utils.html import format_html, format_html_join
from django.utils.safestring import mark_safe
from django.utils.text import capfirst
from unfold.widgets import UnfoldAdminColorInputWidget, UnfoldAdminFileFieldWidget, UnfoldBooleanSwitchWidget

from tenants.access import Actor
from tenants.actions.looking import ask_to_look
from tenants.actions.regions import set_regions_of
from tenants.actions.tenants import create_tenant, resume_tenant, set_domain, suspend_tenant, update_tenant
from tenants.admin.base import ActionAdmin, ActionForm
from tenants.admin.cells import NOTHING, badge, link, list_url, time_column
from tenants.admin.operations import Operation, ReasonForm
from tenants.admin.regions import RegionsField
from tenants.logos import MOST_BYTES
from tenants.models import (
    AuditEntry,
    Brand,
    Contract,
    Institution,
    Membership,
    Project,
    Tenant,
    Token,
    UsageRow,
)
from tenants.standing import standing, standings


class TenantForm(ActionForm):
    regions = RegionsField("Its work runs only on clusters in these. Empty allows all.")
    color = forms.CharField(
        label="Colour", initial=Brand._meta.get_field("color").default, widget=UnfoldAdminColorInputWidget
    )
    logo = forms.FileField(
        label="New logo",
        required=False,
        widget=UnfoldAdminFileFieldWidget,
        help_text="A PNG, JPEG, WebP or GIF image of up to 2 MB.",
    )
    remove_logo = forms.BooleanField(
        label="Remove the logo", required=False, widget=UnfoldBooleanSwitchWidget
    )

    class Meta:
        help_texts = {"slug": "Names the portal's host and the Slurm account. It can't be changed."}

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        if self.instance.pk:
            self.initial["color"] = self.instance.brand.color


def _set_brand(actor: Actor, tenant: Tenant, edits: dict[str, Any]) -> None:
    logo = b"" if edits.get("remove_logo") else None
    if upload := edits.get("logo"):
        logo = upload.read(MOST_BYTES + 1)  # enough for the action to see that it is too big
    update_tenant(actor, tenant, name=edits.get("name"), color=edits.get("color"), logo=logo)
    if "domain" in edits:
        set_domain(actor, tenant, edits["domain"])


class StandingFilter(admin.SimpleListFilter):
    title = parameter_name = "standing"

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, str]]:
        return [(status, status.capitalize()) for status in ("active", "expired", "suspended", "offboarded")]

    def queryset(self, request: HttpRequest, queryset: QuerySet[Tenant]) -> QuerySet[Tenant]:
        if not self.value():
            return queryset
        found = standings(queryset, timezone.now())
        return queryset.filter(pk__in=[pk for pk in found if found[pk].status == self.value()])


class TenantAdmin(ActionAdmin):
    form = TenantForm
    list_display = ["name", "slug", "status", "portal", "created"]
    list_filter = [StandingFilter]
    search_fields = ["slug", "name"]
    add_fieldsets = [
        (None, {"fields": ["slug", "name", "regions"]}),
        ("Brand", {"fields": ["color", "logo", "domain"]}),
    ]
    fieldsets = [
        (None, {"fields": ["slug", "name", "regions", "status", "portal", "created", "records"]}),
        ("Brand", {"fields": ["color", "current_logo", "logo", "remove_logo", "domain"]}),
    ]
    fixed_fields = ["slug"]
    readonly_fields = ["status", "portal", "created", "records", "current_logo"]
    actions_detail = ["look", "suspend", "resume"]

    created = time_column("created_at", "created")

    def get_changelist_instance(self, request: HttpRequest) -> Any:
        page = super().get_changelist_instance(request)
        found = standings(page.result_list, timezone.now())
        for tenant in page.result_list:
            tenant.standing = found[tenant.pk]
        return page

    @admin.display(description="standing")
    def status(self, tenant: Tenant) -> str:
        return badge((getattr(tenant, "standing", None) or standing(tenant, timezone.now())).status)

    def portal(self, tenant: Tenant) -> str:
        closed = tenant.state == Tenant.State.OFFBOARDED
        return NOTHING if closed else link(tenant.portal_url, tenant.portal_url)

    @admin.display(description="see its")
    def records(self, tenant: Tenant) -> str:
        links = (
            (link(list_url(model, tenant__id__exact=tenant.pk), capfirst(model._meta.verbose_name_plural)),)
            for model in (Contract, Project, Institution, Membership, Token, UsageRow, AuditEntry)
        )
        return format_html_join(mark_safe(" · "), "{}", links)

    @admin.display(description="logo")
    def current_logo(self, tenant: Tenant) -> str:
        image = base64.b64encode(tenant.brand.logo).decode()
        tag = '<img alt="Logo" style="max-height: 4rem" src="data:image/png;base64,{}">'
        return format_html(tag, image) if image else NOTHING

    def create(self, actor: Actor, form: ActionForm, formsets: Sequence[Any]) -> Tenant:
        tenant = create_tenant(actor, form.cleaned_data["slug"], form.cleaned_data["name"])
        _set_brand(actor, tenant, form.edits)
        set_regions_of(actor, tenant, form.cleaned_data["regions"])
        return tenant

    def update(self, actor: Actor, form: ActionForm, formsets: Sequence[Any]) -> None:
        _set_brand(actor, form.instance, form.edits)
        set_regions_of(actor, form.instance, form.cleaned_data["regions"])

    @Operation(
        label="View its portal",
        icon="visibility",
        question="View the portal of {}?",
        effect="For an hour you see what its owners see, but for files and notebooks, and can change "
        "nothing. The tenant's audit log shows that you looked, and why.",
        form=ReasonForm,
        offered=lambda tenant: tenant.state != Tenant.State.OFFBOARDED,
    )
    def look(self, actor: Actor, tenant: Tenant, reason: str) -> HttpResponse:
        return HttpResponseRedirect(ask_to_look(actor, tenant, reason))

    @Operation(
        label="Suspend",
        icon="pause",
        question="Suspend {}?",
        effect="No new work starts. What is running finishes, and what is waiting keeps waiting. "
        "People can still sign in, tokens still work, and no data is touched. You can resume it at any time.",
        form=ReasonForm,
        offered=lambda tenant: tenant.state == Tenant.State.ACTIVE,
    )
    def suspend(self, actor: Actor, tenant: Tenant, reason: str) -> str:
        suspend_tenant(actor, tenant, reason)
        return f"{tenant} is suspended."

    @Operation(
        label="Resume",
        icon="play_arrow",
        question="Resume {}?",
        effect="Waiting work and new work can start again, as long as a contract is in force.",
        form=ReasonForm,
        offered=lambda tenant: tenant.state == Tenant.State.SUSPENDED,
    )
    def resume(self, actor: Actor, tenant: Tenant, reason: str) -> str:
        resume_tenant(actor, tenant, reason)
        return f"{tenant} is no longer suspended."
