from collections.abc import Sequence
from typing import Any

from django import forms
from django.contrib import admin
from unfold.widgets import UnfoldAdminTextInputWidget

from tenants.access import Actor
from tenants.actions import webhooks
from tenants.admin.base import ActionAdmin, ActionForm, LongListAdmin
from tenants.admin.cells import badge, link, list_url, state_column, time_column
from tenants.admin.operations import Operation, ShownOnce
from tenants.models.webhooks import Delivery, Webhook


class WebhookForm(ActionForm):
    events = forms.CharField(
        required=False,
        widget=UnfoldAdminTextInputWidget,
        help_text="Such as workload.* member.set. Empty means all.",
    )

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.initial["events"] = " ".join(self.instance.events)

    def clean_events(self) -> list[str]:
        return self.cleaned_data["events"].replace(",", " ").split()


@admin.register(Webhook)
class WebhookAdmin(ActionAdmin):
    form = WebhookForm
    list_display = ["host", "tenant", "status", "allow_private"]
    list_select_related = ["tenant"]
    list_filter = ["allow_private", "enabled"]
    search_fields = ["url", "tenant__slug"]
    autocomplete_fields = ["tenant"]
    add_fieldsets = [
        (
            None,
            {
                "fields": ["tenant", "url", "events", "allow_private"],
                "description": "Once it is saved, open it and choose Get a new secret.",
            },
        )
    ]
    fields = ["tenant", "url", "events", "enabled", "allow_private", "status", "sent"]
    fixed_fields = ["tenant"]
    readonly_fields = ["status", "sent"]
    actions_detail = ["renew", "remove"]

    @admin.display(description="state")
    def status(self, webhook: Webhook) -> str:
        return badge(webhook.state)

    def sent(self, webhook: Webhook) -> str:
        return link(list_url(Delivery, webhook__id__exact=webhook.pk), "Its deliveries")

    def create(self, actor: Actor, form: ActionForm, formsets: Sequence[Any]) -> Webhook:
        return webhooks.create_webhook(actor, **form.cleaned_data)[0]

    def update(self, actor: Actor, form: ActionForm, formsets: Sequence[Any]) -> None:
        # With the URL that was on the page, so that staff never allow one that an owner has put in since.
        seen = {"url": form.cleaned_data["url"]} if "allow_private" in form.edits else {}
        webhooks.update_webhook(actor, form.instance, **form.edits | seen)

    @Operation(
        label="Get a new secret",
        icon="key",
        question="Give {} a new secret?",
        effect="It is shown once. Deliveries are signed with it from now on.",
    )
    def renew(self, actor: Actor, webhook: Webhook) -> ShownOnce:
        return ShownOnce(webhooks.renew_secret(actor, webhook))

    @Operation(
        label="Delete", icon="delete", question="Delete {}?", effect="What waits is never sent.", danger=True
    )
    def remove(self, actor: Actor, webhook: Webhook) -> str:
        webhooks.delete_webhook(actor, webhook)
        return "The webhook is deleted."


@admin.register(Delivery)
class DeliveryAdmin(LongListAdmin):
    list_display = ["type", "webhook", "status", "tries", "result", "created"]
    list_select_related = ["webhook"]
    list_filter = ["state"]
    link_filters = ["webhook"]
    fields = ["webhook", "event_id", "type", "status", "tries", "result", "created", "body"]

    status = state_column()
    created = time_column("created_at", "created")
