from django.contrib import admin

from scheduling.actions.contracts import offboard_tenant
from tenants.access import Actor
from tenants.admin.operations import Operation, ReasonForm
from tenants.admin.tenants import TenantAdmin
from tenants.models import Tenant


@admin.register(Tenant)
class TenantWithOffboardingAdmin(TenantAdmin):
    actions_detail = [*TenantAdmin.actions_detail, "offboard"]

    @Operation(
        label="Offboard",
        icon="logout",
        question="Offboard {}?",
        effect="This can't be undone. All its work is cancelled, running or waiting. Its contracts end now, "
        "and those that haven't begun are deleted. Everyone loses their role, every token is revoked, and "
        "its portal closes. Its usage, its audit log and its files on the clusters stay.",
        form=ReasonForm,
        danger=True,
        offered=lambda tenant: tenant.state != Tenant.State.OFFBOARDED,
    )
    def offboard(self, actor: Actor, tenant: Tenant, reason: str) -> str:
        offboard_tenant(actor, tenant, reason)
        return f"{tenant} is offboarded."
