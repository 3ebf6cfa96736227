from collections.abc import Sequence
from typing import Any

from django.contrib import admin
from django.http import HttpRequest, HttpResponse
from django.template.response import TemplateResponse

from federation.actions.logins import create_login_credential, revoke_login_credential
from federation.models.logins import LoginCredential
from tenants.access import Actor
from tenants.admin.base import ActionAdmin, ActionForm
from tenants.admin.cells import list_url, time_column
from tenants.admin.operations import Operation


@admin.register(LoginCredential)
class LoginCredentialAdmin(ActionAdmin):
    list_display = ["hint", "cluster", "host", "created", "last_used"]
    list_select_related = ["cluster"]
    list_filter = ["cluster"]
    search_fields = ["hint", "cluster__name"]
    add_fieldsets = [(None, {"fields": ["cluster", "host"]})]
    fields = readonly_fields = list_display
    actions_detail = ["revoke"]

    created = time_column("created_at", "created")
    last_used = time_column("last_used_at", "last used")

    def create(self, actor: Actor, form: ActionForm, formsets: Sequence[Any]) -> LoginCredential:
        credential, form.instance.secret = create_login_credential(actor, **form.cleaned_data)
        return credential

    def response_add(self, request: HttpRequest, obj: Any, post_url_continue: Any = None) -> HttpResponse:
        """Shown at once: a message across a redirect would leave the secret in a cookie or the session."""
        context = {"title": "New login credential", "opts": self.opts, "original": obj, "secret": obj.secret}
        return TemplateResponse(
            request,
            "admin/moorage/new_login_credential.html",
            self.admin_site.each_context(request) | context | {"back": list_url(LoginCredential)},
        )

    @Operation(
        label="Revoke",
        icon="block",
        question="Revoke the credential {}?",
        effect="Login nodes that use it get no more keys, so nobody logs in to them with a key from Moorage.",
        danger=True,
    )
    def revoke(self, actor: Actor, credential: LoginCredential) -> str:
        revoke_login_credential(actor, credential)
        return f"The credential {credential} is revoked."
