"""Making someone's roles and institution follow their claims, while what was set by hand stays."""

from collections.abc import Iterable
from dataclasses import dataclass

from tenants.access import Actor
from tenants.actions.institutions import follow_claimed_institution
from tenants.actions.members import end_access, write_role
from tenants.identity.claims import Values
from tenants.models import Institution, Membership, Project, Role, Tenant, User
from tenants.models.identities import ClaimedRole, Identity, Provider

ANY = "*"
WEAKEST_FIRST = ("", Role.GUEST, Role.BILLING, Role.OWNER, Role.VIEWER, Role.MEMBER, Role.ADMIN)
RULE_ROWS = ("rules__project__tenant", "rules__institution__tenant")


@dataclass(frozen=True, slots=True)
class Given:
    roles: dict[Project | None, str]  # None is the tenant itself
    institution: Institution | None


def speaking_for(provider: Provider) -> Actor:
    return Actor(rule=f"the provider {provider} says so")


def _stronger(one: str, other: str) -> str:
    return max(one, other, key=WEAKEST_FIRST.index)


def given_by(claims: Iterable[tuple[Provider, Values]]) -> Given:
    """In each place the strongest role that a rule gives, and the institution of the first that names one."""
    roles: dict[Project | None, str] = {}
    institution = None
    for provider, values in claims:
        if provider.admits == Provider.Admits.EVERYONE:
            roles.setdefault(None, Role.GUEST)
        for rule in provider.rules.all():
            held = values.get(rule.claim or provider.groups_claim, [])
            if rule.value in held or (rule.value == ANY and held):
                institution = institution or rule.institution
                if rule.role:
                    roles[rule.project] = _stronger(roles.get(rule.project, ""), rule.role)
    return Given(roles, institution)


def settle(actor: Actor, tenant: Tenant, user: User) -> None:
    """The caller holds the tenant's lock. A place is touched only when what the claims give there changes,
    so a role that was changed or removed by hand stays so until then."""
    identities = Identity.objects.filter(provider__tenant=tenant, user=user, state=Identity.State.ACTIVE)
    identities = identities.select_related("provider").prefetch_related(
        *(f"provider__{r}" for r in RULE_ROWS)
    )
    given = given_by((identity.provider, identity.claims) for identity in identities)
    rows = ClaimedRole.objects.filter(tenant=tenant, user=user).select_related("project__tenant")
    claimed = {row.project: row for row in rows}
    held = {row.project_id: row.role for row in Membership.objects.filter(tenant=tenant, user=user)}
    for project in given.roles | claimed:
        role, row = given.roles.get(project, ""), claimed.get(project)
        if row is None:
            by_hand = held.get(project.pk if project else None, "")
            row = ClaimedRole(tenant=tenant, project=project, user=user, by_hand=by_hand)
        elif row.role == role:
            continue
        write_role(actor, project or tenant, user, _stronger(role, row.by_hand))
        row.role = role
        if role:
            row.save()
        else:
            row.delete()
    follow_claimed_institution(actor, tenant, user, given.institution)
    if held and not Membership.objects.filter(tenant=tenant, user=user).exists():
        end_access(tenant, user)


def settle_everyone(actor: Actor, provider: Provider) -> None:
    for identity in provider.identities.filter(state=Identity.State.ACTIVE).select_related("user"):
        settle(actor, provider.tenant, identity.user)
