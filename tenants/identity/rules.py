"""The rules that turn a provider's claims into roles. Owners keep them."""

from collections.abc import Sequence
from dataclasses import dataclass

from django.db import transaction
from django.db.models import QuerySet

from tenants.access import Actor
from tenants.actions import audit
from tenants.actions.members import keep_an_owner
from tenants.actions.tenants import lock_tenant
from tenants.errors import Conflict, NotFound, Refused, validate_fields
from tenants.identity.claims import NOT_TEXT
from tenants.identity.roles import ANY, settle
from tenants.models import Institution, Project
from tenants.models.identities import ClaimRule, Identity, Provider
from tenants.models.projects import PROJECT_ROLES, TENANT_ROLES

MOST_RULES = 2000


@dataclass(frozen=True, slots=True)
class Rule:
    """As it is written, with slugs."""

    value: str
    claim: str = ""
    project: str = ""
    role: str = ""
    institution: str = ""


def rules_of(provider: Provider) -> QuerySet[ClaimRule]:
    return provider.rules.select_related("project", "institution")


def _key(row: ClaimRule) -> tuple[object, ...]:
    return row.claim, row.value, row.project_id, row.role, row.institution_id


def draft_rule(provider: Provider, rule: Rule) -> ClaimRule:
    if NOT_TEXT.search(f"{rule.value}{rule.claim}{rule.project}{rule.role}{rule.institution}"):
        raise Refused("A rule can't hold line breaks or other control characters.")
    row = ClaimRule(provider=provider, claim=rule.claim.strip(), value=rule.value.strip(), role=rule.role)
    validate_fields(row, ["claim", "value"])
    if rule.project:
        row.project = Project.objects.filter(tenant=provider.tenant, slug=rule.project).first()
        if row.project is None:
            raise Refused(f"The tenant has no project {rule.project[:60]!r}.", "project")
        row.role = rule.role or "member"
    if rule.institution:
        row.institution = Institution.objects.filter(tenant=provider.tenant, slug=rule.institution).first()
        if row.institution is None:
            raise Refused(f"The tenant has no institution {rule.institution[:60]!r}.", "institution")
    if not row.role and not row.institution:
        raise Refused("A rule gives a role, an institution, or both.", "role")
    place, roles = ("a project", PROJECT_ROLES) if row.project else ("the tenant", TENANT_ROLES)
    if row.role and row.role not in roles:
        raise Refused(f"{row.role[:20]!r} is not a role in {place}. Use one of: {', '.join(roles)}.", "role")
    return row


def _follow(actor: Actor, provider: Provider, changed: Sequence[ClaimRule]) -> None:
    """Only those whom the changed rules match can gain or lose anything."""
    named = {(rule.claim or provider.groups_claim, rule.value) for rule in changed}
    with keep_an_owner(actor, provider.tenant):
        for identity in provider.identities.filter(state=Identity.State.ACTIVE).select_related("user"):
            held = {(claim, value) for claim, values in identity.claims.items() for value in (*values, ANY)}
            if held & named:
                settle(actor, provider.tenant, identity.user)


@transaction.atomic
def add_rule(actor: Actor, provider: Provider, rule: Rule) -> ClaimRule:
    """It applies at once to everyone whose last claims match it."""
    actor.require("manage_tenant", provider.tenant)
    row = draft_rule(provider, rule)
    lock_tenant(provider.tenant)
    existing = [_key(other) for other in ClaimRule.objects.filter(provider=provider)]
    if _key(row) in existing:
        raise Conflict("The provider already has that rule.", "value")
    if len(existing) >= MOST_RULES:
        raise Refused(f"A provider has at most {MOST_RULES:,} rules.")
    row.save()
    audit.record(actor, "provider.rule_add", provider, provider.tenant, rule=str(row))
    _follow(actor, provider, [row])
    return row


@transaction.atomic
def remove_rule(actor: Actor, provider: Provider, rule_id: int) -> None:
    actor.require("manage_tenant", provider.tenant)
    lock_tenant(provider.tenant)
    row = rules_of(provider).filter(pk=rule_id).first()
    if row is None:
        raise NotFound("There is no such rule.")
    audit.record(actor, "provider.rule_remove", provider, provider.tenant, rule=str(row))
    row.delete()
    _follow(actor, provider, [row])


@transaction.atomic
def replace_rules(actor: Actor, provider: Provider, drafts: Sequence[ClaimRule]) -> bool:
    """In one step, so that nobody is without a role in between. Returns whether anything changed."""
    actor.require("manage_tenant", provider.tenant)
    wanted = {_key(row): row for row in drafts}
    if len(wanted) > MOST_RULES:
        raise Refused(f"A provider has at most {MOST_RULES:,} rules.")
    old = list(rules_of(provider))
    if list(map(_key, old)) == list(wanted):
        return False
    lock_tenant(provider.tenant)
    ClaimRule.objects.filter(provider=provider).delete()
    new = ClaimRule.objects.bulk_create(wanted.values())
    audit.record(actor, "provider.rules", provider, provider.tenant, rules=list(map(str, new)))
    _follow(actor, provider, [*old, *new])
    return True
