from django import forms
from django.contrib import admin
from django.http import HttpResponse, JsonResponse
from unfold.widgets import UnfoldAdminEmailInputWidget

from portal.safekeeping.erasure import erase_people
from portal.safekeeping.people import export_person, find_person, known_people
from scheduling.admin.tenants import TenantWithOffboardingAdmin
from tenants.access import Actor
from tenants.admin.operations import Operation, ReasonForm
from tenants.models import Tenant


class WhoseForm(forms.Form):
    email = forms.EmailField(
        required=False, widget=UnfoldAdminEmailInputWidget, help_text="Empty is everyone."
    )


class ErasureForm(ReasonForm, WhoseForm):
    pass


admin.site.unregister(Tenant)


@admin.register(Tenant)
class TenantWithPersonalDataAdmin(TenantWithOffboardingAdmin):
    actions_detail = [*TenantWithOffboardingAdmin.actions_detail, "export_people", "erase"]

    @Operation(
        label="Export people",
        icon="download",
        question="Export the personal data of {}?",
        effect="You get one JSON file, with people's scripts in it. The tenant's audit log shows it.",
        form=WhoseForm,
    )
    def export_people(self, actor: Actor, tenant: Tenant, email: str) -> HttpResponse:
        people = [find_person(actor, tenant, email)] if email else list(known_people(actor, tenant))
        return JsonResponse(
            [export_person(actor, tenant, person) for person in people],
            safe=False,
            headers={"Content-Disposition": f'attachment; filename="{tenant.slug}-people.json"'},
        )

    @Operation(
        label="Erase people",
        icon="person_remove",
        question="Erase personal data from {}?",
        effect="This can't be undone. Their roles, credentials and scripts go, and a pseudonym takes their "
        "place in the ledger and the audit log. Invoices and totals stay. "
        "To erase everyone, offboard it first.",
        form=ErasureForm,
        danger=True,
    )
    def erase(self, actor: Actor, tenant: Tenant, email: str, reason: str) -> str:
        erased = erase_people(actor, tenant, email or None, reason)
        return f"Erased {erased} {'person' if erased == 1 else 'people'} from {tenant}."
