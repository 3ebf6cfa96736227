"""An export for an actor, who gets only what they may see."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from django.db.models import Q
from django.utils import timezone

from billing.exports.focus import focus_columns, focus_rows
from billing.exports.formats import Dialect, Format, Pieces, Row, written
from billing.exports.groups import group_columns, group_rows
from billing.exports.runs import runs_written
from billing.exports.selection import Selection
from tenants.access import Actor
from tenants.errors import Refused
from tenants.ledger import check_period, visible_usage
from tenants.models import Meter, Tenant


@dataclass(frozen=True, slots=True)
class Export:
    format: Format
    pieces: Pieces  # read from the database as they are asked for, in or out of a scope


def sees_money(actor: Actor) -> bool:
    return actor.is_staff or actor.can("view_billing", actor.member_of)


def check_dialect(file_format: Format, dialect: Dialect) -> None:
    if dialect != Dialect.PLAIN and file_format.extension != "csv":
        raise Refused(f"{file_format.label} has no dialects. They are for CSV.", "dialect")


def _by_tenant(actor: Actor, tenants: list[Tenant], rows: Callable[[Tenant], Iterator[Row]]) -> Iterator[Row]:
    for tenant in tenants:
        with actor.scope():
            theirs = list(rows(tenant))
        yield from theirs


def export(actor: Actor, selection: Selection, file_format: Format, dialect: Dialect) -> Export:
    """It refuses at once or not at all."""
    check_dialect(file_format, dialect)
    start, end, now = selection.period.start, selection.period.end, timezone.now()
    check_period(start, end)
    if not (file_format.is_focus or selection.group_by):
        filters = {name: getattr(selection, name) for name in ("tenant", "project", "institution")}
        ledger = visible_usage(actor).filter(**{name: value for name, value in filters.items() if value})
        energy = Q(meter=Meter.GPU_WATT_HOURS)
        ledger = ledger.filter(energy if selection.energy else ~energy)
        return Export(file_format, runs_written(ledger, start, end, file_format, dialect))
    if selection.energy:
        raise Refused("Energy has no cost, so it can't be grouped or written as FOCUS.", "energy")
    visible = actor.tenants().order_by("slug")
    tenants = list(visible.filter(pk=selection.tenant.pk) if selection.tenant else visible)
    if file_format.is_focus:
        if not actor.is_staff:
            actor.require("view_billing", actor.member_of)
        columns = focus_columns(selection)
        rows = _by_tenant(actor, tenants, lambda tenant: focus_rows(tenant, selection, now))
    else:
        projects = None if sees_money(actor) else set(actor.projects().values_list("slug", flat=True))
        columns = group_columns(selection, money=projects is None)
        rows = _by_tenant(actor, tenants, lambda tenant: group_rows(tenant, selection, projects, now))
    return Export(file_format, written(columns, rows, file_format, dialect))
