"""The tenant's settings, for its owners."""

from dataclasses import asdict
from typing import Any

from django import forms
from django.contrib import messages
from django.http import HttpResponse
from django.shortcuts import redirect, render
from django.utils.translation import gettext_lazy as _

from portal.pages.brand import look_of
from portal.pages.door import PageRequest, page
from portal.pages.forms import Form
from portal.pages.members import change_member
from tenants.actions.tenants import update_tenant
from tenants.logos import MOST_BYTES
from tenants.models import Role
from tenants.models.projects import TENANT_ROLES

IMAGES = {"accept": "image/png,image/jpeg,image/webp,image/gif,.ico"}


class BrandForm(Form):
    name = forms.CharField(label=_("Name"))
    color = forms.CharField(
        label=_("Colour"), widget=forms.ColorInput, help_text=_("Text adjusts itself to stay readable on it.")
    )
    logo = forms.FileField(
        label=_("Logo"),
        required=False,
        widget=forms.FileInput(IMAGES),
        help_text=_("PNG, JPEG, WebP or GIF, up to 2 MB. It is shown on white."),
    )
    remove_logo = forms.BooleanField(label=_("Remove the logo, and show the initials"), required=False)
    favicon = forms.FileField(
        label=_("Favicon"), required=False, widget=forms.FileInput(IMAGES), help_text=_("Best if square.")
    )
    remove_favicon = forms.BooleanField(label=_("Remove the favicon"), required=False)
    support_email = forms.CharField(
        label=_("Support address"),
        required=False,
        widget=forms.EmailInput,
        help_text=_("Replies to mail go here."),
    )
    support_url = forms.CharField(label=_("Support page"), required=False, widget=forms.URLInput)
    docs_url = forms.CharField(label=_("Documentation"), required=False, widget=forms.URLInput)

    def brand(self) -> dict[str, Any]:
        values = dict(self.cleaned_data)
        for image in ("logo", "favicon"):
            otherwise = b"" if values.pop(f"remove_{image}") else None
            values[image] = values[image].read(MOST_BYTES + 1) if values[image] else otherwise
        return values


@page("GET", "POST")
def index(request: PageRequest) -> HttpResponse:
    actor, tenant = request.actor, request.tenant
    actor.require("manage_tenant", tenant)
    form = BrandForm.posted(request, initial=asdict(look_of(tenant)))
    if form.is_valid():
        with form.showing_refusal():
            update_tenant(actor, tenant, **form.brand())
            messages.success(request, _("Saved."))
            if not all(check.passes for check in look_of(tenant).checks):
                messages.warning(
                    request, _("Buttons in that colour are faint in one theme. Their text is readable.")
                )
            return redirect("settings")
        tenant.refresh_from_db()  # or the page would wear the name that was refused
    people = tenant.memberships.filter(project=None).exclude(role=Role.GUEST)
    context = {
        "form": form,
        "members": [(member, ()) for member in people.select_related("user").order_by("user__email")],
        "roles": TENANT_ROLES,
    }
    return render(request, "pages/settings.html", context, status=form.status)


@page("POST")
def members(request: PageRequest) -> HttpResponse:
    change_member(request, request.tenant)
    return redirect("settings" if request.actor.can("manage_tenant", request.tenant) else "home")
