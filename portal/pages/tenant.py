"""The tenant's settings, for its owners."""

from django import forms
from django.contrib import messages
from django.http import HttpResponse
from django.shortcuts import redirect, render

from portal.pages.brand import look_of
from portal.pages.door import PageRequest, page
from portal.pages.forms import Form
from portal.pages.members import change_member
from tenants.actions.tenants import update_tenant
from tenants.logos import MOST_BYTES
from tenants.models.projects import TENANT_ROLES


class BrandForm(Form):
    name = forms.CharField()
    color = forms.CharField(
        label="Colour", widget=forms.ColorInput, help_text="Text adjusts itself to stay readable on it."
    )
    logo = forms.FileField(
        required=False,
        widget=forms.FileInput({"accept": "image/png,image/jpeg,image/webp,image/gif"}),
        help_text="PNG, JPEG, WebP or GIF, up to 2 MB. It is shown on white.",
    )
    remove_logo = forms.BooleanField(label="Remove the logo, and show the initials", required=False)

    def new_logo(self) -> bytes | None:
        if upload := self.cleaned_data["logo"]:
            return upload.read(MOST_BYTES + 1)
        return b"" if self.cleaned_data["remove_logo"] else None


@page("GET", "POST")
def index(request: PageRequest) -> HttpResponse:
    actor, tenant = request.actor, request.tenant
    actor.require("manage_tenant", tenant)
    form = BrandForm.posted(request, initial={"name": tenant.name, "color": look_of(tenant).color})
    if form.is_valid():
        with form.showing_refusal():
            values = form.cleaned_data
            update_tenant(actor, tenant, name=values["name"], color=values["color"], logo=form.new_logo())
            messages.success(request, "Saved.")
            return redirect("settings")
        tenant.refresh_from_db()  # or the page would wear the name that was refused
    people = tenant.memberships.filter(project=None).select_related("user").order_by("user__email")
    context = {"form": form, "members": [(member, ()) for member in people], "roles": TENANT_ROLES}
    return render(request, "pages/settings.html", context, status=form.status)


@page("POST")
def members(request: PageRequest) -> HttpResponse:
    change_member(request, request.tenant)
    return redirect("settings" if request.actor.can("manage_tenant", request.tenant) else "home")
