"""Erasing people from a tenant. A stand-in takes each one's place, so every quantity and total stays."""

import re
import secrets
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from allauth.account.models import EmailAddress
from allauth.mfa.models import Authenticator
from django.contrib.auth.hashers import make_password
from django.db import connection, models, transaction
from django.db.models import Q, QuerySet
from django.utils import timezone

from billing.models import Buyer, Invoice, InvoicePdf, Line
from billing.models.history import ImportedRun
from inference.models import Call, Endpoint, Key
from portal.safekeeping.people import (
    ERASED_DOMAIN,
    address_pattern,
    find_person,
    known_people,
    links_to_people,
    owned_models,
    rows_of,
)
from scheduling.models import Attempt, HubLogin, Notebook, Upload, Workload
from tenants.access import Actor
from tenants.actions import audit
from tenants.actions.people import remove_person
from tenants.errors import Conflict, Refused
from tenants.locks import lock_until_commit
from tenants.models import AuditEntry, ChangeRequest, Membership, Tenant, UsageRow, User
from tenants.models.letters import Letter
from tenants.models.webhooks import Delivery

# Rows that are about nothing but the person.
DELETED = (
    *("affiliation", "claimedrole", "identity", "invitation", "kubeconfigorder", "sshkey", "token"),
    *(HubLogin._meta.model_name, Upload._meta.model_name),
)
# Invoices and their buyer are legal records. The ledger has a pass of its own, and calls hold no text.
UNSEARCHED = (Buyer, Call, Invoice, InvoicePdf, Line, UsageRow)
TEXTS = (models.CharField, models.TextField, models.JSONField)
NO_FILES = {"directory": "", "stdout": "/dev/null", "stderr": ""}
IN_THE_LEDGER = """
    UPDATE tenants_usagerow SET "user" = names.new FROM unnest(%s::text[], %s::text[]) AS names(old, new)
    WHERE tenant_id = %s AND "user" = names.old
"""


def _pseudonym() -> str:
    return f"erased-{secrets.token_hex(5)}{ERASED_DOMAIN}"


@contextmanager
def _erasing() -> Iterator[None]:
    """The triggers then let people's names change in the ledger and the audit log, and nothing else."""
    with connection.cursor() as cursor:
        cursor.execute("SET LOCAL moorage.erasing = 'on'")
        yield
        cursor.execute("SET LOCAL moorage.erasing = 'off'")


def _replaced(value: Any, replace: Callable[[str], str]) -> Any:
    if isinstance(value, dict):
        return {replace(name): _replaced(inner, replace) for name, inner in value.items()}
    if isinstance(value, list):
        return [_replaced(inner, replace) for inner in value]
    return replace(value) if isinstance(value, str) else value


def _replace_addresses(rows: QuerySet[Any], pseudonyms: Mapping[str, str]) -> None:
    columns = [
        c for c in rows.model._meta.fields if isinstance(c, TEXTS) and not (c.choices or c.primary_key)
    ]
    if not (columns and pseudonyms):
        return
    pattern = re.compile(address_pattern(pseudonyms), re.IGNORECASE)

    def replace(text: str) -> str:
        return pattern.sub(lambda found: pseudonyms.get(found[0].lower(), found[0]), text)

    sign = next(iter(pseudonyms)) if len(pseudonyms) == 1 else "@"
    likely = rows.filter(Q(*((f"{c.name}__icontains", sign) for c in columns), _connector=Q.OR))
    for row in likely.values("pk", *(c.name for c in columns)).iterator(chunk_size=500):
        changes = {}
        for column in columns:
            if (value := _replaced(row[column.name], replace)) != row[column.name]:
                changes[column.name] = value[: column.max_length] if column.max_length else value
        if rows.model is AuditEntry and "subject" in changes:
            changes["details"] = {}  # of an entry about them: a name, a Unix account, a provider's claims
        if changes:
            rows.model._base_manager.filter(pk=row["pk"]).update(**changes)


def _refuse_while_busy(tenant: Tenant, people: Sequence[User]) -> None:
    running = rows_of(Workload, tenant).filter(user__in=people, ended_at=None).first()
    if running:
        raise Conflict(f"{running.user} still has workload {running}. Cancel it, or wait for its end.")
    serving = rows_of(Endpoint, tenant).filter(user__in=people, retired_at=None).first()
    if serving:
        raise Conflict(f"{serving.name} runs as {serving.user}. Retire it first.")


def _hand_over(tenant: Tenant, person: User, stand_in: User) -> None:
    unix_name = stand_in.email.removesuffix(ERASED_DOMAIN)
    workloads = rows_of(Workload, tenant).filter(user=person)
    rows_of(Attempt, tenant).filter(workload__in=workloads).update(
        unix_user=unix_name, report=None, **NO_FILES
    )
    workloads.update(name="erased", submission={}, notes=[], idempotency_key="", mail_due=False)
    rows_of(Notebook, tenant).filter(user=person).update(folder="", detail="")
    rows_of(Endpoint, tenant).filter(user=person).update(job={}, state_folder="")
    keys = rows_of(Key, tenant).filter(user=person)
    keys.filter(revoked_at=None).update(revoked_at=timezone.now())
    keys.update(name="erased")
    rows_of(AuditEntry, tenant).filter(
        Q(action__startswith="ssh") | Q(action__startswith="token.") | Q(action__startswith="key."),
        actor=person.email,
    ).update(subject="erased", details={})
    if person.unix_name:
        imported = ImportedRun._base_manager.filter(account__project__tenant=tenant, user=person.unix_name)
        imported.update(user=unix_name)
    for model, name in links_to_people():
        theirs = rows_of(model, tenant).filter(**{name: person})
        if model._meta.model_name in DELETED:
            theirs.delete()
        else:
            theirs.update(**{name: stand_in})


def _known_elsewhere(people: Sequence[User]) -> set[int]:
    ids = {person.pk for person in people if person.is_staff}
    for model, name in links_to_people():
        rows = model._base_manager.filter(**{f"{name}__in": people})
        ids |= set(rows.order_by().values_list(name, flat=True).distinct())
    return ids


def _close_accounts(people: Sequence[User]) -> None:
    """The Unix name and uid stay taken, or someone else could be given their files."""
    pseudonyms = {person.email: _pseudonym() for person in people}
    for model in (Authenticator, EmailAddress):
        model.objects.filter(user__in=people).delete()
    for person in people:
        Letter._base_manager.filter(recipients=[person.email]).delete()
        User.objects.filter(pk=person.pk).update(
            email=pseudonyms[person.email],
            password=make_password(None),
            is_active=False,
            last_login=None,
            **dict.fromkeys(("name", "time_zone", "theme", "language"), ""),
        )
    for model in (AuditEntry, ChangeRequest, Letter):
        _replace_addresses(model._base_manager.filter(tenant=None), pseudonyms)
    _replace_addresses(Delivery._base_manager.filter(webhook__tenant=None), pseudonyms)


@transaction.atomic
def erase_people(actor: Actor, tenant: Tenant, email: str | None, reason: str) -> int:
    """One person or, without an address, everyone. Returns how many. It can't be undone."""
    actor.require_staff()
    if not reason.strip():
        raise Refused("Give a reason, which names nobody. It is kept on record.", "reason")
    if email is None and tenant.state != Tenant.State.OFFBOARDED:
        raise Conflict(f"Offboard {tenant.slug} before you erase everyone in it, or name one person.")
    lock_until_commit("erasure")
    people = list(known_people(actor, tenant)) if email is None else [find_person(actor, tenant, email)]
    for person in people:
        if rows_of(Membership, tenant).filter(user=person).exists():
            _refuse_while_busy(tenant, [person])  # first, since losing a role would cancel what waits
            remove_person(actor, tenant, person.email)
    _refuse_while_busy(tenant, people)
    pseudonyms = {person.email: _pseudonym() for person in people}
    # Before the search, so that a reason that does name them is covered too.
    action = "person.erase" if email else "tenant.erase"
    audit.record(
        actor, action, ", ".join(pseudonyms.values()) if email else tenant.slug, tenant, reason=reason
    )
    with _erasing():
        for person in people:
            rows_of(Letter, tenant).filter(recipients=[person.email]).delete()
            stand_in = User(email=pseudonyms[person.email], is_active=False, password=make_password(None))
            stand_in.save()
            _hand_over(tenant, person, stand_in)
        names = pseudonyms | {p.unix_name: pseudonyms[p.email] for p in people if p.unix_name}
        with connection.cursor() as cursor:
            cursor.execute(IN_THE_LEDGER, [list(names), list(names.values()), tenant.pk])
        for model in owned_models():
            if model not in UNSEARCHED:
                _replace_addresses(rows_of(model, tenant), pseudonyms)
        elsewhere = _known_elsewhere(people)
        _close_accounts([person for person in people if person.pk not in elsewhere])
    return len(people)
