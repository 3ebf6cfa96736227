from collections.abc import Sequence
from typing import Any

from django import forms
from django.contrib import admin
from django.db.models import Count, QuerySet
from django.http import HttpRequest
from unfold.widgets import (
    UnfoldAdminIntegerFieldWidget,
    UnfoldAdminPasswordWidget,
    UnfoldAdminSelectWidget,
    UnfoldAdminTextInputWidget,
)

from tenants.access import Actor
from tenants.admin.base import ActionAdmin, ActionForm
from tenants.admin.cells import NOTHING, bullets, link, list_url, table, time_column
from tenants.admin.operations import Operation
from tenants.identity.providers import check_provider, create_provider, delete_provider, update_provider
from tenants.identity.reconciling import HELD_BACK, request_reconcile
from tenants.identity.rules import Rule, add_rule, remove_rule, rules_of
from tenants.identity.secrets import SECRETS, secrets_held
from tenants.models import Role
from tenants.models.identities import Identity, Provider

REMOVE = "-"


def _text(help_text: str = "", *, required: bool = False) -> forms.CharField:
    return forms.CharField(required=required, widget=UnfoldAdminTextInputWidget, help_text=help_text)


def _secret(label: str) -> forms.CharField:
    return forms.CharField(
        label=label,
        required=False,
        widget=UnfoldAdminPasswordWidget({"autocomplete": "new-password"}),
        help_text=f"It is never shown. Leave it empty to keep it, or type {REMOVE} to remove it.",
    )


class HostsField(forms.CharField):
    widget = UnfoldAdminTextInputWidget

    def prepare_value(self, value: Any) -> Any:
        return ", ".join(value) if isinstance(value, list) else value

    def to_python(self, value: Any) -> Any:
        return (super().to_python(value) or "").replace(",", " ").split()


class ProviderForm(ActionForm):
    domains = HostsField(required=False, help_text=Provider._meta.get_field("domains").help_text)
    other_hosts = HostsField(required=False, help_text=Provider._meta.get_field("other_hosts").help_text)
    moved_from = _text("To change an issuer that people have used, give the old one here.")
    client_secret = _secret("Client secret")
    webhook_secret = _secret("Webhook secret")
    api_token = _secret("API token")

    def given(self, values: dict[str, Any]) -> dict[str, Any]:
        kept = {
            name: value for name, value in values.items() if value or name not in (*SECRETS, "moved_from")
        }
        return kept | {name: "" for name in SECRETS if values.get(name) == REMOVE}


class RuleForm(forms.Form):
    value = _text("* matches any value.", required=True)
    claim = _text("By default, the provider's groups claim.")
    project = _text("Its slug. Leave it empty for a role in the tenant.")
    role = forms.ChoiceField(
        required=False, choices=[("", "None"), *Role.choices], widget=UnfoldAdminSelectWidget
    )
    institution = _text("Its slug.")


class RuleNumberForm(forms.Form):
    number = forms.IntegerField(widget=UnfoldAdminIntegerFieldWidget)


def _fieldsets(issuer: list[str], first: list[str]) -> list[tuple[str | None, dict[str, Any]]]:
    unix = "Only with all four does it name Unix accounts. Give it a range that nothing else uses."
    return [
        (None, {"fields": ["tenant", "slug", "name", "kind", "enabled", *first]}),
        ("Connection", {"fields": [*issuer, "client_id", "client_secret", "scopes", "other_hosts"]}),
        ("People", {"fields": ["admits", "domains", "email_claim", "groups_claim"]}),
        (
            "Unix accounts",
            {
                "fields": [("unix_name_claim", "unix_uid_claim"), ("first_uid", "last_uid")],
                "description": unix,
            },
        ),
        ("Removals", {"fields": ["webhook_secret", "api_token", "api_url", "subject_field"]}),
    ]


@admin.register(Provider)
class ProviderAdmin(ActionAdmin):
    form = ProviderForm
    list_display = ["name", "tenant", "kind", "enabled", "people", "reconciled", "trouble"]
    list_filter = ["kind", "enabled", "tenant"]
    search_fields = ["slug", "name", "issuer", "tenant__slug", "tenant__name"]
    autocomplete_fields = ["tenant"]
    fixed_fields = ["tenant", "slug"]
    readonly_fields = ["redirect_uris", "webhook", "secrets", "people", "reconciled", "trouble", "rule_table"]
    add_fieldsets = _fieldsets(["issuer"], [])
    fieldsets = _fieldsets(["issuer", "moved_from"], readonly_fields)
    actions_detail = ["try_it", "new_rule", "drop_rule", "reconcile", "remove_missing", "remove"]

    reconciled = time_column("reconciled_at", "reconciled")

    def get_queryset(self, request: HttpRequest) -> QuerySet[Provider]:
        return super().get_queryset(request).select_related("tenant").annotate(heads=Count("identities"))

    @admin.display(ordering="heads")
    def people(self, provider: Any) -> str:
        return link(list_url(Identity, provider=provider.pk), f"{provider.heads:,}")

    @admin.display(description="problem")
    def trouble(self, provider: Provider) -> str:
        return provider.problem or NOTHING

    @admin.display(description="redirect URIs")
    def redirect_uris(self, provider: Provider) -> str:
        return bullets(provider.redirect_uris)

    @admin.display(description="webhook URL")
    def webhook(self, provider: Provider) -> str:
        return provider.webhook_url

    @admin.display(description="secrets that are set")
    def secrets(self, provider: Provider) -> str:
        return ", ".join(secrets_held(provider)) or NOTHING

    @admin.display(description="rules")
    def rule_table(self, provider: Provider) -> str:
        return table(["Number", "Rule"], ([str(rule.pk), str(rule)] for rule in rules_of(provider)))

    def create(self, actor: Actor, form: Any, formsets: Sequence[Any]) -> Provider:
        return create_provider(actor, **form.given(form.cleaned_data))

    def update(self, actor: Actor, form: Any, formsets: Sequence[Any]) -> None:
        update_provider(actor, form.instance, **form.given(form.edits))

    @Operation(
        label="Check",
        icon="network_check",
        question="Check {}?",
        effect="It is asked for its endpoints and keys. Nothing changes.",
    )
    def try_it(self, actor: Actor, provider: Provider) -> str:
        return check_provider(actor, provider)

    @Operation(
        label="Add a rule",
        icon="add",
        question="Add a rule to {}?",
        effect="It applies at once to everyone whose last claims match it.",
        form=RuleForm,
    )
    def new_rule(self, actor: Actor, provider: Provider, **fields: str) -> str:
        return f"Added {add_rule(actor, provider, Rule(**fields))}."

    @Operation(
        label="Remove a rule",
        icon="remove",
        question="Remove a rule from {}?",
        effect="What only this rule gave is taken away at once.",
        form=RuleNumberForm,
        offered=lambda provider: provider.rules.exists(),
        lines=lambda provider: [f"Number {rule.pk}: {rule}" for rule in rules_of(provider)],
    )
    def drop_rule(self, actor: Actor, provider: Provider, number: int) -> str:
        remove_rule(actor, provider, number)
        return f"Removed rule {number}."

    @Operation(
        label="Reconcile",
        icon="sync",
        question="Read the people of {} now?",
        effect="Roles follow their groups, and whoever has been deactivated or deleted is removed.",
        offered=lambda provider: bool(provider.sealed_api_token),
    )
    def reconcile(self, actor: Actor, provider: Provider) -> str:
        request_reconcile(actor, provider)
        return f"The people of {provider} are being read."

    @Operation(
        label="Remove the missing",
        icon="person_remove",
        question="Remove everyone whom {} no longer lists?",
        effect="They lose every role in the tenant, with their logins, tokens and keys.",
        danger=True,
        offered=lambda provider: provider.problem.startswith(HELD_BACK),
        lines=lambda provider: [provider.problem] if provider.problem else [],
    )
    def remove_missing(self, actor: Actor, provider: Provider) -> str:
        request_reconcile(actor, provider, remove_missing=True)
        return "They are being removed."

    @Operation(
        label="Delete",
        icon="delete",
        question="Delete {}?",
        effect="Its logins end, its identities are unlinked, and the roles that their claims gave go. "
        "To keep all that, turn it off instead.",
        danger=True,
    )
    def remove(self, actor: Actor, provider: Provider) -> str:
        delete_provider(actor, provider)
        return f"Deleted {provider}."
