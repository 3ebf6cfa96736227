from typing import Any

from allauth.account.fields import PasswordField, SetPasswordField
from allauth.account.utils import perform_login
from django import forms
from django.contrib.auth import logout
from django.http import Http404, HttpResponse
from django.shortcuts import render
from django.utils.translation import gettext_lazy as _
from django.views.decorators.cache import never_cache
from django.views.decorators.http import require_http_methods
from django_scopes import scope

from portal.hosts import HostRequest
from portal.pages.forms import Form
from tenants.actions.invitations import accept_invitation, invited_user


class AcceptForm(Form):
    name = forms.CharField(
        label=_("Your name"), required=False, widget=forms.TextInput({"autocomplete": "name"})
    )
    password1 = SetPasswordField(label=_("New password"))
    password2 = PasswordField(label=_("The same again"), autocomplete="new-password")

    def clean(self) -> dict[str, Any]:
        values = self.cleaned_data
        if "password1" in values and values.get("password2") != values["password1"]:
            self.add_error("password2", _("The two passwords differ."))
        return values


@never_cache
@require_http_methods(["GET", "POST"])
def accept(request: HostRequest, secret: str) -> HttpResponse:
    """Opening the link uses nothing up, since mail scanners open links too."""
    if request.tenant is None:
        raise Http404
    with scope(tenant=request.tenant):
        user = invited_user(request.tenant, secret)
        if user is None:
            return render(request, "account/invitation.html", status=404)
        form = AcceptForm.posted(request, initial={"name": user.name})
        if form.is_valid():
            with form.showing_refusal():
                values = form.cleaned_data
                user = accept_invitation(request.tenant, secret, values["name"], values["password1"])
                logout(request)
                return perform_login(request, user)
        return render(request, "account/invitation.html", {"form": form, "invited": user}, status=form.status)
