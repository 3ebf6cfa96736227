"""A tenant's sign-in providers in a site file."""

from typing import Any

from portal.sitefile.applied import Applied
from portal.sitefile.document import Fields, Readers, Value, listed, read_given
from tenants.access import Actor
from tenants.identity.providers import create_provider, update_provider
from tenants.identity.rules import Rule, draft_rule, replace_rules
from tenants.identity.secrets import SECRETS
from tenants.models import Tenant
from tenants.models.identities import ClaimRule, Provider

TEXTS = ("name", "issuer", "client_id", "scopes", "email_claim", "groups_claim", "api_url", *SECRETS)
READERS: Readers = {
    **dict.fromkeys(TEXTS, Value.text),
    "kind": lambda value: value.one_of(Provider.Kind.values),
    "admits": lambda value: value.one_of(Provider.Admits.values),
    "subject_field": lambda value: value.one_of(Provider.SubjectField.values),
    "enabled": Value.flag,
    "domains": Value.texts,
    "other_hosts": Value.texts,
}


def _unix(value: Value) -> dict[str, Any]:
    if value.is_empty:
        return {"unix_name_claim": "", "unix_uid_claim": "", "first_uid": None, "last_uid": None}
    fields = value.fields(("name_claim", "uid_claim", "first_uid", "last_uid"))
    claims = {f"unix_{name}": fields[name].text() for name in ("name_claim", "uid_claim")}
    return {**claims, **{name: fields[name].cap() for name in ("first_uid", "last_uid")}}


def _rule(provider: Provider, item: Value) -> ClaimRule:
    fields = item.fields(("value",), ("claim", "project", "role", "institution"))
    texts = {name: value.text().lower() if name == "role" else value.text() for name, value in fields.items()}
    with item.blamed():
        return draft_rule(provider, Rule(**texts))


def _apply_provider(actor: Actor, item: Value, tenant: Tenant, applied: Applied) -> None:
    provider = Provider.objects.filter(tenant=tenant, slug=_slug(item)).first()
    required = ("slug",) if provider else ("slug", "issuer", "client_id")
    fields = item.fields(
        required, [*(key for key in READERS if key not in required), "unix", "rules", "moved_from"]
    )
    given = read_given(fields, READERS) | (_unix(fields["unix"]) if "unix" in fields else {})
    if provider:
        given |= read_given(fields, {"moved_from": Value.text})
        applied.updated(f"provider {provider}", update_provider(actor, provider, **given))
    else:
        provider = create_provider(actor, tenant, fields["slug"].text(), **given)
        applied.changes.append(f"Create provider {provider}")
    if "rules" in fields and replace_rules(
        actor, provider, [_rule(provider, r) for r in fields["rules"].items()]
    ):
        applied.updated(f"provider {provider}", ["rules"])


def _slug(item: Value) -> str:
    slug = item.entries().get("slug")
    return slug.text() if slug else ""


def apply_providers(actor: Actor, fields: Fields, tenant: Tenant, applied: Applied) -> None:
    for item in listed(fields, "providers", "slug"):
        with item.blamed():
            _apply_provider(actor, item, tenant, applied)
