from collections.abc import Iterable, Mapping

from django.db import models

from tenants.access import Actor
from tenants.errors import validate_fields
from tenants.models import AuditEntry, Tenant
from tenants.webhooks.events import Event, emit


def entry(actor: Actor, action: str, subject: object, tenant: Tenant | None, **details: object) -> AuditEntry:
    """An entry that isn't saved yet, for callers that write many at once."""
    return AuditEntry(actor=str(actor), action=action, subject=str(subject), tenant=tenant, details=details)


def record(actor: Actor, action: str, subject: object, tenant: Tenant | None, **details: object) -> None:
    record_all([entry(actor, action, subject, tenant, **details)])


def record_all(entries: Iterable[AuditEntry]) -> None:
    """Each is also an event for webhooks."""
    saved = AuditEntry.objects.bulk_create(entries, batch_size=500)
    emit(
        [
            Event(e.action, e.tenant, {"actor": e.actor, "subject": e.subject, "details": e.details})
            for e in saved
        ]
    )


def assign(row: models.Model, values: Mapping[str, object]) -> dict[str, list[str]]:
    """Set and validate the fields that aren't None. Returns `[old, new]` for each that changed."""
    given = {name: value for name, value in values.items() if value is not None}
    changed = {
        name: [str(getattr(row, name)), str(value)]
        for name, value in given.items()
        if getattr(row, name) != value
    }
    for name, value in given.items():
        setattr(row, name, value)
    validate_fields(row, given)
    return changed
