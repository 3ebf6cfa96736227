from django.contrib import admin
from django.db.models import QuerySet
from django.http import HttpRequest

from tenants.access import Actor
from tenants.admin.base import ReadOnlyAdmin
from tenants.admin.cells import bullets, state_column, time_column
from tenants.admin.operations import Operation
from tenants.identity.departures import block_identity, unblock_identity, unlink_identity
from tenants.models.identities import Identity


@admin.register(Identity)
class IdentityAdmin(ReadOnlyAdmin):
    list_display = ["user", "provider", "standing", "confirmed", "signed_in"]
    list_filter = ["state", "confirmed"]
    link_filters = ["provider"]
    search_fields = ["user__email", "user__name", "subject", "provider__tenant__slug"]
    fields = readonly_fields = [
        *("user", "provider", "subject", "standing", "confirmed"),
        *("last_claims", "unix_name", "problem", "signed_in"),
    ]
    actions_detail = ["block", "unblock", "unlink"]

    standing = state_column()
    signed_in = time_column("signed_in_at", "signed in")

    def get_queryset(self, request: HttpRequest) -> QuerySet[Identity]:
        return super().get_queryset(request).select_related("user", "provider__tenant")

    def last_claims(self, identity: Identity) -> str:
        return bullets(f"{claim}: {', '.join(values)}" for claim, values in identity.claims.items())

    @Operation(
        label="Block",
        icon="block",
        question="Block {}?",
        effect="They lose every role in the tenant, and none of its providers signs them in.",
        danger=True,
        offered=lambda identity: identity.state != Identity.State.BLOCKED,
    )
    def block(self, actor: Actor, identity: Identity) -> str:
        block_identity(actor, identity)
        return f"Blocked {identity}."

    @Operation(
        label="Unblock",
        icon="lock_open",
        question="Unblock {}?",
        effect="Their claims give them roles again when they next sign in.",
        offered=lambda identity: identity.state == Identity.State.BLOCKED,
    )
    def unblock(self, actor: Actor, identity: Identity) -> str:
        unblock_identity(actor, identity)
        return f"Unblocked {identity}."

    @Operation(
        label="Unlink",
        icon="link_off",
        question="Unlink {}?",
        effect="Its logins end, and the roles that its claims gave go. Roles given by hand stay.",
        danger=True,
    )
    def unlink(self, actor: Actor, identity: Identity) -> str:
        unlink_identity(actor, identity)
        return f"Unlinked {identity}."
