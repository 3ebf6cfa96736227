"""Creating or updating what a site file names, through the same actions as everything else."""

import base64
import binascii
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from django.db import transaction

from federation.actions.clusters import join_cluster, update_cluster
from federation.models import Cluster
from portal.sitefile.contracts import read_terms
from portal.sitefile.document import Value, read_document
from scheduling.actions.contracts import CAPACITY_LOCK, amend_contract, sign_contract
from scheduling.actions.policy import request_policy, set_tier_times
from tenants.access import Actor
from tenants.actions.contracts import Terms
from tenants.actions.members import set_role
from tenants.actions.projects import create_project, update_project
from tenants.actions.tenants import create_tenant, update_tenant
from tenants.actions.users import create_user, update_user
from tenants.errors import Conflict
from tenants.locks import lock_until_commit
from tenants.models import Contract, Project, Tenant, User
from tenants.tiers import Tier

TIER_KEYS = ("default_minutes", "max_minutes", "grace_seconds", "min_run_seconds")
Fields = Mapping[str, Value]


@dataclass
class Applied:
    changes: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    requests: list[int] = field(default_factory=list)


def _text(fields: Fields, name: str) -> str | None:
    return fields[name].text() if name in fields else None


def _listed(fields: Fields, section: str, key: str) -> Iterator[Value]:
    """The items of a list, each of which may be named only once."""
    lines: dict[str, int] = {}
    for item in fields[section].items() if section in fields else ():
        if name := item.entries().get(key):
            if name.text().lower() in lines:
                raise name.mistake(f"{name.text()} is already given on line {lines[name.text().lower()]}.")
            lines[name.text().lower()] = name.line
        yield item


def _logo(value: Value) -> bytes:
    try:
        return base64.b64decode("".join(value.text().rpartition("base64,")[2].split()), validate=True)
    except (binascii.Error, ValueError):
        raise value.mistake(
            "logo must be the image itself in base64, as `base64 logo.png` prints it."
        ) from None


class _Applier:
    def __init__(self, actor: Actor) -> None:
        self.actor = actor
        self.applied = Applied()
        self.contracts: list[tuple[Value, Tenant, Terms]] = []

    def _updated(self, what: str, changed: list[str]) -> None:
        if changed:
            self.applied.changes.append(f"Update {what}: {', '.join(changed)}")

    def _not_in_this_release(self, fields: Fields, *names: str) -> None:
        self.applied.notes += [
            f"Line {fields[name].line}: {name} is not applied: this release doesn't have the feature."
            for name in names
            if name in fields
        ]

    def site(self, document: Value) -> None:
        fields = document.fields((), ("clusters", "tiers", "people", "tenants", "models"))
        for name, value in (fields["tiers"].fields((), tuple(Tier)) if "tiers" in fields else {}).items():
            with value.blamed():
                times = {key: number.count() for key, number in value.fields((), TIER_KEYS).items()}
                self._updated(f"tier {name}", set_tier_times(self.actor, Tier(name), **times))
        for section, key, apply in (
            ("clusters", "name", self.cluster),
            ("people", "email", self.person),
            ("tenants", "slug", self.tenant),
        ):
            for item in _listed(fields, section, key):
                with item.blamed():
                    apply(item)
        self.sign_contracts()
        self._not_in_this_release(fields, "models")

    def cluster(self, item: Value) -> None:
        fields = item.fields(("name",), ("description", "secret", "policy_approval", "requests_per_second"))
        name = fields.pop("name").text()
        settings = {k: v.count() if k == "requests_per_second" else v.text() for k, v in fields.items()}
        if cluster := Cluster.objects.filter(name=name).first():
            self._updated(f"cluster {name}", update_cluster(self.actor, cluster, **settings))
        else:
            join_cluster(self.actor, name, **settings)
            self.applied.changes.append(f"Create cluster {name}")

    def person(self, item: Value) -> None:
        fields = item.fields(("email",), ("name", "unix_name", "active"))
        user = User.objects.filter(email=fields["email"].text().lower()).first()
        if user is None:
            user = create_user(self.actor, fields["email"].text())
            self.applied.changes.append(f"Create user {user}")
        active = fields["active"].flag() if "active" in fields else None
        changed = update_user(
            self.actor, user, name=_text(fields, "name"), unix_name=_text(fields, "unix_name"), active=active
        )
        self._updated(f"user {user}", changed)

    def tenant(self, item: Value) -> None:
        fields = item.fields(("slug",), ("name", "brand", "members", "contracts", "projects"))
        slug, name = fields["slug"].text(), _text(fields, "name")
        tenant = Tenant.objects.filter(slug=slug).first()
        if tenant is None:
            tenant = create_tenant(self.actor, slug, name or slug)
            self.applied.changes.append(f"Create tenant {slug}")
        self._updated(f"tenant {slug}", update_tenant(self.actor, tenant, name=name))
        if "brand" in fields:
            brand = fields["brand"].fields((), ("color", "logo"))
            logo = _logo(brand["logo"]) if "logo" in brand else None
            with fields["brand"].blamed():
                changed = update_tenant(self.actor, tenant, color=_text(brand, "color"), logo=logo)
            self._updated(f"the brand of {slug}", changed)
        self.members(fields, tenant, slug)
        self.contracts += [
            (entry, tenant, read_terms(entry)) for entry in _listed(fields, "contracts", "reference")
        ]
        for entry in _listed(fields, "projects", "slug"):
            with entry.blamed():
                self.project(entry, tenant)

    def project(self, item: Value, tenant: Tenant) -> None:
        fields = item.fields(("slug",), ("name", "description", "members", "quotas", "token_budgets"))
        slug, name, description = fields["slug"].text(), _text(fields, "name"), _text(fields, "description")
        if project := Project.objects.filter(tenant=tenant, slug=slug).first():
            changed = update_project(self.actor, project, name=name, description=description)
            self._updated(f"project {project}", changed)
        else:
            project = create_project(self.actor, tenant, slug, name or slug, description or "")
            self.applied.changes.append(f"Create project {project}")
        self.members(fields, project, str(project))
        self._not_in_this_release(fields, "quotas", "token_budgets")

    def members(self, fields: Fields, place: Tenant | Project, where: str) -> None:
        lines: dict[str, int] = {}
        for email, role in (fields["members"].entries() if "members" in fields else {}).items():
            if lines.setdefault(email.lower(), role.line) != role.line:
                raise role.mistake(f"{email} is already given on line {lines[email.lower()]}.")
            with role.blamed():
                if set_role(self.actor, place, email, role.text().lower()):
                    self.applied.changes.append(f"Make {email.lower()} {role.text().lower()} of {where}")

    def _sign(self, tenant: Tenant, terms: Terms) -> None:
        what = f"contract {terms.reference} of {tenant.slug}"
        if contract := Contract.objects.filter(tenant=tenant, reference=terms.reference).first():
            self._updated(what, amend_contract(self.actor, contract, terms))
        else:
            sign_contract(self.actor, tenant, terms)
            self.applied.changes.append(f"Sign {what}")

    def sign_contracts(self) -> None:
        """One that doesn't fit is tried again after the rest, which may have given up the GPUs it needs."""
        waiting = self.contracts
        while waiting:
            refused = []
            for entry, tenant, terms in waiting:
                with entry.blamed():
                    try:
                        self._sign(tenant, terms)
                    except Conflict as error:
                        refused.append((entry, tenant, terms, error))
            if len(refused) == len(waiting):
                with refused[0][0].blamed():
                    raise refused[0][3]
            waiting = [again[:3] for again in refused]


@transaction.atomic
def apply_site(actor: Actor, data: bytes, *, dry_run: bool = False, reconcile: bool = False) -> Applied:
    """All of the file or none of it. Nothing that it leaves out is deleted."""
    actor.require_staff()
    document = read_document(data)
    lock_until_commit(CAPACITY_LOCK)
    applier = _Applier(actor)
    applier.site(document)
    if dry_run:
        transaction.set_rollback(True)
    elif reconcile:
        applier.applied.requests = [
            request.pk for request in request_policy(actor, "A site file was applied")
        ]
    return applier.applied
