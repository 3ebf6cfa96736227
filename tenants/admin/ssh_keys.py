from django.contrib import admin

from tenants.access import Actor
from tenants.actions.ssh_keys import remove_ssh_key
from tenants.admin.base import ReadOnlyAdmin
from tenants.admin.cells import time_column
from tenants.admin.operations import Operation
from tenants.models.ssh_keys import SshKey


@admin.register(SshKey)
class SshKeyAdmin(ReadOnlyAdmin):
    list_display = ["fingerprint", "name", "type", "user", "tenant", "added"]
    list_select_related = ["user", "tenant"]
    list_filter = ["tenant"]
    search_fields = ["fingerprint", "name", "user__email", "user__unix_name"]
    fields = readonly_fields = [*list_display, "key"]
    actions_detail = ["remove"]

    added = time_column("created_at", "added")

    @Operation(
        label="Remove",
        icon="delete",
        question="Remove the key {}?",
        effect="Login nodes no longer take it. Sessions that are open stay open.",
        danger=True,
    )
    def remove(self, actor: Actor, key: SshKey) -> str:
        remove_ssh_key(actor, key)
        return f"The key {key} is removed."
