from collections.abc import Sequence
from typing import Any

from django import forms
from django.contrib import admin
from django.db.models import Count, QuerySet
from django.http import HttpRequest
from unfold.widgets import UnfoldAdminEmailInputWidget

from tenants.access import Actor
from tenants.actions.institutions import affiliate, create_institution, disaffiliate, update_institution
from tenants.admin.base import ActionAdmin, ActionForm
from tenants.admin.cells import bullets, link, page_url
from tenants.admin.operations import Operation
from tenants.models import Institution


class PersonForm(forms.Form):
    email = forms.EmailField(widget=UnfoldAdminEmailInputWidget)


@admin.register(Institution)
class InstitutionAdmin(ActionAdmin):
    list_display = ["name", "slug", "tenant", "size"]
    list_filter = ["tenant"]
    search_fields = ["slug", "name", "tenant__slug", "tenant__name"]
    ordering = ["tenant_id", "slug"]
    autocomplete_fields = ["tenant"]
    add_fieldsets = [(None, {"fields": ["tenant", "slug", "name"]})]
    fields = ["tenant", "slug", "name", "people"]
    fixed_fields = ["tenant", "slug"]
    readonly_fields = ["people"]
    actions_detail = ["add_person", "remove_person"]

    def get_queryset(self, request: HttpRequest) -> QuerySet[Institution]:
        return super().get_queryset(request).select_related("tenant").annotate(heads=Count("affiliations"))

    @admin.display(description="people", ordering="heads")
    def size(self, institution: Any) -> str:
        return f"{institution.heads:,}"

    def people(self, institution: Institution) -> str:
        return bullets(
            link(page_url(a.user), a.user) for a in institution.affiliations.select_related("user")
        )

    def create(self, actor: Actor, form: ActionForm, formsets: Sequence[Any]) -> Institution:
        return create_institution(actor, **form.cleaned_data)

    def update(self, actor: Actor, form: ActionForm, formsets: Sequence[Any]) -> None:
        update_institution(actor, form.instance, **form.edits)

    @Operation(
        label="Add a person",
        icon="person_add",
        question="Add a person to {}?",
        effect="They leave any other institution of this tenant's. It gives them no role.",
        form=PersonForm,
    )
    def add_person(self, actor: Actor, institution: Institution, email: str) -> str:
        affiliate(actor, institution, email)
        return f"{email} belongs to {institution}."

    @Operation(
        label="Remove a person",
        icon="person_remove",
        question="Remove a person from {}?",
        effect="They keep their roles, and their past usage stays with the institution.",
        form=PersonForm,
    )
    def remove_person(self, actor: Actor, institution: Institution, email: str) -> str:
        disaffiliate(actor, institution, email)
        return f"{email} no longer belongs to {institution}."
