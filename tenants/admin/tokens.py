from collections.abc import Sequence
from typing import Any

from django import forms
from django.contrib import admin
from django.http import HttpRequest, HttpResponse
from django.template.response import TemplateResponse
from unfold.widgets import UnfoldAdminIntegerFieldWidget

from tenants.access import Actor
from tenants.actions.tokens import DEFAULT_DAYS, MOST_DAYS, create_token, revoke_token
from tenants.admin.base import ActionAdmin, ActionForm
from tenants.admin.cells import badge, list_url, time_column
from tenants.admin.operations import Operation
from tenants.models import Token


class NewTokenForm(ActionForm):
    days = forms.IntegerField(
        initial=DEFAULT_DAYS,
        widget=UnfoldAdminIntegerFieldWidget,
        help_text=f"How long it lasts, up to {MOST_DAYS} days.",
    )

    class Meta:
        help_texts = {"tenant": "Leave it empty for a staff token.", "name": "What it is for."}


@admin.register(Token)
class TokenAdmin(ActionAdmin):
    add_form = NewTokenForm
    list_display = ["hint", "name", "user", "tenant", "status", "expires", "last_used"]
    list_select_related = ["user", "tenant"]
    list_filter = ["tenant"]
    search_fields = ["hint", "name", "user__email"]
    autocomplete_fields = ["user", "tenant"]
    add_fieldsets = [(None, {"fields": ["user", "tenant", "name", "days"]})]
    fields = readonly_fields = [*list_display, "created", "revoked"]
    actions_detail = ["revoke"]

    created = time_column("created_at", "created")
    expires = time_column("expires_at", "expires")
    last_used = time_column("last_used_at", "last used")
    revoked = time_column("revoked_at", "revoked")

    @admin.display(description="state")
    def status(self, token: Token) -> str:
        return badge("active" if token.usable else "revoked" if token.revoked_at else "expired")

    def create(self, actor: Actor, form: ActionForm, formsets: Sequence[Any]) -> Token:
        token, form.instance.secret = create_token(actor, **form.cleaned_data)
        return token

    def response_add(self, request: HttpRequest, obj: Any, post_url_continue: Any = None) -> HttpResponse:
        """Shown at once: a message across a redirect would leave the secret in a cookie or the session."""
        context = {"title": "New token", "opts": self.opts, "original": obj, "back": list_url(Token)}
        return TemplateResponse(
            request,
            "admin/moorage/new_token.html",
            self.admin_site.each_context(request) | context | {"secret": obj.secret},
        )

    @Operation(
        label="Revoke",
        icon="block",
        question="Revoke the token {}?",
        effect="It stops working at once, and for good. Work that was submitted with it carries on.",
        danger=True,
        offered=lambda token: token.usable,
    )
    def revoke(self, actor: Actor, token: Token) -> str:
        revoke_token(actor, token)
        return f"The token {token} is revoked."
