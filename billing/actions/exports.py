"""Staff schedule exports, and a worker writes those that are due."""

import logging
from contextlib import closing
from datetime import date, datetime, timedelta
from typing import Any

from django.conf import settings
from django.db import transaction
from django.db.models import Count
from django.utils import timezone

from billing.exports.export import check_dialect, export
from billing.exports.folder import exports_root, put_file
from billing.exports.formats import Dialect, Format
from billing.exports.selection import Selection, read_groups
from billing.models import Invoice
from billing.models.exports import ExportSchedule
from billing.rating.periods import Period, midnight
from tenants.access import Actor
from tenants.actions import audit
from tenants.actions.letters import post_letter
from tenants.errors import Conflict, NotFound, Refused
from tenants.locks import lock_until_commit, try_lock
from tenants.models import Institution, Tenant, User

log = logging.getLogger(__name__)

RULE = Actor(rule="scheduled exports")
SETTLES = timedelta(hours=1)  # for the period's last usage to reach the ledger
FILES_A_TURN = 31  # so that one long backlog doesn't hold up the other schedules


def _dialect(schedule: ExportSchedule) -> Dialect:
    return Dialect(schedule.dialect or (Dialect.EXCEL if schedule.format == Format.CSV else Dialect.PLAIN))


def _assign(schedule: ExportSchedule, values: dict[str, Any]) -> dict[str, list[str]]:
    if "group_by" in values:
        values["group_by"] = list(read_groups(values["group_by"]))
    changed = audit.assign(schedule, values)
    check_dialect(Format(schedule.format), _dialect(schedule))
    # Only a new name is checked, since an institution that has been removed still has its past usage.
    named = Institution.objects.filter(tenant=schedule.tenant, slug=schedule.institution)
    if "institution" in changed and schedule.institution and not named.exists():
        raise Refused(f"Name a tenant that has the institution {schedule.institution}.", "institution")
    if values.get("next_day", schedule.next_day) is None:
        today = timezone.localdate(timezone=settings.BILLING_ZONE)
        schedule.next_day = schedule.first_day(today) - timedelta(days=1)
    schedule.next_day = schedule.first_day(schedule.next_day)
    return changed


@transaction.atomic
def add_schedule(
    actor: Actor, name: str, every: str, tenant: Tenant | None = None, **values: Any
) -> ExportSchedule:
    actor.require_staff()
    exports_root()
    schedule = ExportSchedule(tenant=tenant)
    changed = _assign(schedule, {"name": name, "every": every, **values})
    lock_until_commit("the names of scheduled exports")
    if ExportSchedule.objects.filter(name=name).exists():
        raise Conflict(f"There is already a scheduled export named {name}.", "name")
    schedule.save()
    details = {field: new for field, (_, new) in changed.items()}
    audit.record(actor, "export_schedule.add", schedule, None, of=tenant and tenant.slug, **details)
    return schedule


def _current(actor: Actor, schedule: ExportSchedule) -> ExportSchedule:
    actor.require_staff()
    if (current := ExportSchedule.objects.select_for_update().filter(pk=schedule.pk).first()) is None:
        raise NotFound(f"The scheduled export {schedule} has been removed.")
    return current


@transaction.atomic
def change_schedule(actor: Actor, schedule: ExportSchedule, **values: Any) -> ExportSchedule:
    """Its name, tenant and length of period stay, since whoever reads its folder relies on them."""
    schedule = _current(actor, schedule)
    changed = _assign(schedule, values)
    schedule.save()
    if changed:
        audit.record(actor, "export_schedule.change", schedule, None, **changed)
    return schedule


@transaction.atomic
def remove_schedule(actor: Actor, schedule: ExportSchedule) -> None:
    """Its files stay."""
    audit.record(actor, "export_schedule.remove", schedule, None)
    _current(actor, schedule).delete()


def _period(schedule: ExportSchedule, day: date) -> Period:
    return Period(midnight(day, settings.BILLING_ZONE), midnight(schedule.after(day), settings.BILLING_ZONE))


def _invoices_by_month(schedule: ExportSchedule) -> dict[str, int]:
    issued = Invoice.objects.filter(state=Invoice.State.ISSUED).order_by()
    issued = issued.filter(tenant=schedule.tenant) if schedule.tenant else issued
    return {str(month): count for month, count in issued.values_list("month").annotate(Count("pk"))}


def _write_next(schedule: ExportSchedule, now: datetime) -> bool:
    """False if none is due. A month's FOCUS file is due again whenever that month has a new invoice."""
    file_format, day = Format(schedule.format), schedule.next_day
    follows_invoices = file_format.is_focus and schedule.every == ExportSchedule.Every.MONTH
    invoices = _invoices_by_month(schedule) if follows_invoices else {}
    if _period(schedule, day).end + SETTLES > now:
        stale = [month for month, had in schedule.invoiced.items() if invoices.get(month, had) != had]
        if not stale:
            return False
        day = date.fromisoformat(min(stale))
    selection = Selection(
        _period(schedule, day), schedule.tenant, "", schedule.institution, tuple(schedule.group_by)
    )
    with closing(export(RULE, selection, file_format, _dialect(schedule)).pieces) as pieces:
        put_file(schedule.name, schedule.file_name(day), pieces)
    # If staff have set the next period meanwhile, theirs stands.
    ExportSchedule.objects.filter(pk=schedule.pk, next_day=schedule.next_day).update(
        next_day=max(schedule.next_day, schedule.after(day)),
        last_file=f"{schedule.name}/{schedule.file_name(day)}",
        written_at=timezone.now(),
        error="",
        failing_since=None,
        invoiced=schedule.invoiced | {str(day): invoices.get(str(day), 0)} if follows_invoices else {},
    )
    return True


@transaction.atomic
def _note_failure(schedule: ExportSchedule, error: Exception, now: datetime) -> None:
    why = str(error)[:1000] or type(error).__name__
    ExportSchedule.objects.filter(pk=schedule.pk).update(
        error=why, failing_since=schedule.failing_since or now
    )
    if not schedule.failing_since:
        staff = User.objects.filter(is_superuser=True, is_active=True).values_list("email", flat=True)
        body = f"{why}\n\nMoorage keeps trying, and then writes every file that it has missed."
        post_letter(None, staff, f"The scheduled export {schedule} is failing", body)


def write_due_exports(now: datetime) -> None:
    """Call it outside any scope. A worker that dies leaves the period due, and its file is written again."""
    running = ExportSchedule.objects.filter(paused=False).select_related("tenant")
    with try_lock("the scheduled exports") as held:
        for pk in list(running.values_list("pk", flat=True)) if held else ():
            for _ in range(FILES_A_TURN):
                if (schedule := running.filter(pk=pk).first()) is None:
                    break
                try:
                    if not _write_next(schedule, now):
                        break
                except Exception as error:
                    if not isinstance(error, OSError | Refused):
                        log.exception("The scheduled export %s failed", schedule)
                    _note_failure(schedule, error, now)
                    break
