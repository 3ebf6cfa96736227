from collections.abc import Sequence
from typing import Any

from django import forms
from django.contrib import admin
from django.db.models import QuerySet
from django.http import HttpRequest
from unfold.widgets import UnfoldAdminEmailInputWidget

from tenants.access import Actor
from tenants.actions.invitations import invite
from tenants.actions.members import remove_member, set_role
from tenants.admin.base import ActionAdmin, ActionForm
from tenants.admin.cells import time_column
from tenants.admin.operations import Operation
from tenants.models import Membership


class NewMemberForm(ActionForm):
    email = forms.EmailField(
        widget=UnfoldAdminEmailInputWidget,
        help_text="A new address becomes a user. A role that they already have here is replaced.",
    )

    class Meta:
        help_texts = {"project": "For an admin, a member or a viewer. Leave it empty for owner and billing."}

    def clean(self) -> None:
        tenant, project = self.cleaned_data.get("tenant"), self.cleaned_data.get("project")
        if tenant and project and project.tenant != tenant:
            self.add_error("project", f"{project} is not a project of {tenant}.")


@admin.register(Membership)
class MembershipAdmin(ActionAdmin):
    add_form = NewMemberForm
    list_display = ["user", "tenant", "project", "role", "created"]
    list_filter = ["role", "tenant"]
    search_fields = ["user__email", "user__name", "tenant__slug", "project__slug"]
    autocomplete_fields = ["tenant", "project"]
    add_fieldsets = [(None, {"fields": ["email", "tenant", "project", "role"]})]
    fields = ["user", "tenant", "project", "role", "created"]
    fixed_fields = ["user", "tenant", "project"]
    readonly_fields = ["created"]
    actions_detail = ["remove"]

    created = time_column("created_at", "since")

    def get_queryset(self, request: HttpRequest) -> QuerySet[Membership]:
        return super().get_queryset(request).select_related("user", "tenant", "project__tenant")

    def create(self, actor: Actor, form: ActionForm, formsets: Sequence[Any]) -> Membership:
        email, tenant, project, role = (form.cleaned_data[n] for n in ("email", "tenant", "project", "role"))
        invite(actor, project or tenant, email, role)
        return Membership.objects.get(tenant=tenant, project=project, user__email=email.lower())

    def update(self, actor: Actor, form: ActionForm, formsets: Sequence[Any]) -> None:
        held = form.instance
        set_role(actor, held.project or held.tenant, held.user.email, form.cleaned_data["role"])
        held.refresh_from_db(fields=["role"])

    @Operation(
        label="Remove",
        icon="person_remove",
        question="Remove {}?",
        effect="Their waiting work in the project is cancelled, and their running work finishes. "
        "If this is their last role in the tenant, their tokens for it are revoked.",
        danger=True,
    )
    def remove(self, actor: Actor, held: Membership) -> str:
        remove_member(actor, held.project or held.tenant, held.user.email)
        return f"Removed {held}."
