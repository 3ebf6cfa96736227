from collections.abc import Sequence
from typing import Any

from allauth.mfa.utils import is_mfa_enabled
from django.contrib import admin

from tenants.access import Actor
from tenants.actions.second_factors import reset_second_factor
from tenants.actions.users import create_user, update_user
from tenants.admin.base import ActionAdmin, ActionForm
from tenants.admin.cells import NOTHING, link, page_url, table, time_column
from tenants.admin.operations import Operation, ReasonForm
from tenants.models import User

EDITABLE = ["name", "unix_name", "unix_uid", "is_active", "is_superuser"]


class UserForm(ActionForm):
    class Meta:
        help_texts = {
            "email": 'They set their own password, through "Forgot your password" on the sign-in page.',
            "unix_uid": "If set, nothing runs as an account with another. A new name alone clears it.",
            "is_active": "If not, they can't sign in or use a token, and their waiting work is cancelled.",
        }


def _set_details(actor: Actor, user: User, values: dict[str, Any]) -> None:
    update_user(
        actor,
        user,
        name=values.get("name"),
        unix_name=values.get("unix_name"),
        unix_uid=(values["unix_uid"] or 0) if "unix_uid" in values else None,
        active=values.get("is_active"),
        staff=values.get("is_superuser"),
    )


@admin.register(User)
class UserAdmin(ActionAdmin):
    form = UserForm
    list_display = ["email", *EDITABLE, "signed_in"]
    list_filter = ["is_active", "is_superuser"]
    search_fields = ["email", "name", "unix_name"]
    add_fieldsets = [(None, {"fields": ["email", *EDITABLE]})]
    fields = ["email", *EDITABLE, "unix_managed", "signed_in", "created", "roles"]
    fixed_fields = ["email"]
    actions_detail = ["reset_mfa"]
    readonly_fields = ["unix_managed", "signed_in", "created", "roles"]

    signed_in = time_column("last_login", "last signed in")
    created = time_column("created_at", "created")

    def roles(self, user: User) -> str:
        held = user.memberships.select_related("tenant", "project")
        return table(
            ["Tenant", "Project", "Role"],
            (
                (m.tenant, m.project.slug if m.project else NOTHING, link(page_url(m), m.get_role_display()))
                for m in held
            ),
        )

    @Operation(
        label="Reset two-step sign-in",
        icon="lock_reset",
        question="Remove the authenticator app of {}?",
        effect="Their password alone will sign them in, so be sure who is asking. They are told by mail.",
        form=ReasonForm,
        danger=True,
        offered=is_mfa_enabled,
    )
    def reset_mfa(self, actor: Actor, user: User, reason: str) -> str:
        reset_second_factor(actor, user, reason)
        return f"{user} now signs in with a password alone."

    def create(self, actor: Actor, form: ActionForm, formsets: Sequence[Any]) -> User:
        user = create_user(actor, form.cleaned_data["email"])
        _set_details(actor, user, form.cleaned_data)
        return user

    def update(self, actor: Actor, form: ActionForm, formsets: Sequence[Any]) -> None:
        _set_details(actor, form.instance, form.edits)
