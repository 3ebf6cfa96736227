from django.contrib import admin

from inference.actions.keys import revoke_key
from inference.models import Call, Key
from tenants.access import Actor
from tenants.admin.base import LongListAdmin
from tenants.admin.cells import badge, link, list_url, time_column
from tenants.admin.operations import Operation


@admin.register(Key)
class KeyAdmin(LongListAdmin):
    list_display = ["hint", "name", "project", "user", "purpose", "status", "expires", "last_used"]
    list_select_related = ["project__tenant", "user"]
    list_filter = ["purpose", "project__tenant"]
    search_fields = ["hint", "name", "user__email", "project__slug"]
    id_fields = ["hint"]
    search_help_text = "First characters, name, user or project"
    fieldsets = [
        (None, {"fields": ["hint", "name", "project", "user", "purpose", "workload", "status"]}),
        ("Limits", {"fields": ["may_use", "requests_per_minute", "tokens_per_minute"]}),
        ("History", {"fields": ["created", "expires", "last_used", "revoked", "calls"]}),
    ]
    actions_detail = ["revoke"]

    created = time_column("created_at", "created")
    expires = time_column("expires_at", "expires")
    last_used = time_column("last_used_at", "last used")
    revoked = time_column("revoked_at", "revoked")

    @admin.display(description="state")
    def status(self, key: Key) -> str:
        return badge(key.state)

    @admin.display(description="models")
    def may_use(self, key: Key) -> str:
        return ", ".join(key.only_models) or "All that its tenant may use"

    def calls(self, key: Key) -> str:
        # The project's index finds them.
        return link(list_url(Call, project__id__exact=key.project_id, key__id__exact=key.pk), "Its calls")

    @Operation(
        label="Revoke",
        icon="block",
        question="Revoke the key {}?",
        effect="Every gateway refuses it within a second, and for good.",
        danger=True,
        offered=lambda key: key.usable and key.purpose != Key.Purpose.PLAYGROUND,
    )
    def revoke(self, actor: Actor, key: Key) -> str:
        revoke_key(actor, key)
        return f"The key {key} is revoked."
