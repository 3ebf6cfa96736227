"""Checking the ledger against each cluster's accounting, and reporting what differs."""

import logging
from dataclasses import asdict
from datetime import date, datetime, timedelta

from django.conf import settings
from django.db import transaction
from django.db.models import Max
from django.utils import timezone

from billing.history.comparing import Comparison, Key, compare
from billing.models.history import LedgerCheck, LedgerDifference
from billing.rating.periods import Period, period_of, read_month
from federation.actions.clusters import require_slurm
from federation.credentials import connect
from federation.models import Cluster
from federation.slurm.errors import SlurmError
from scheduling import queues
from scheduling.models import Attempt, MeterMark
from tenants.access import Actor
from tenants.actions import audit
from tenants.actions.letters import write_to_staff
from tenants.errors import Conflict, NotFound, Refused
from tenants.locks import try_lock

log = logging.getLogger(__name__)

RUN_CHECKS = "billing.run_ledger_checks"
CHECKER = Actor(rule="the ledger agrees with Slurm's accounting")
NIGHT_BEGINS = timedelta(hours=2)
OVERLAP = timedelta(days=1)
LONGEST = timedelta(days=31)
PATIENCE = timedelta(hours=6)
MOST_IN_A_LETTER = 20
State, Standing = LedgerCheck.State, LedgerDifference.State


@transaction.atomic
def ask_for_checks(actor: Actor, cluster: str = "", month: str = "") -> list[LedgerCheck]:
    """Of one cluster, or of all. Each one's site worker does it."""
    actor.require_staff()
    try:
        first_day = read_month(month) if month else None
    except ValueError as error:
        raise Refused(str(error), "month") from None
    if first_day and period_of(first_day, settings.BILLING_ZONE).start > timezone.now():
        raise Refused(f"{first_day:%Y-%m} hasn't begun.", "month")
    members = [member for member in Cluster.objects.all() if cluster in ("", member.name)]
    if cluster and members:
        require_slurm(members[0], "accounting to check", "cluster")
    members = [member for member in members if not member.is_moorage]
    if not members:
        raise NotFound(f"There is no cluster {cluster!r}." if cluster else "There is no cluster.", "cluster")
    checks = []
    for member in members:
        waiting = LedgerCheck.objects.filter(cluster=member, month=first_day, state=State.PENDING).first()
        checks.append(waiting or LedgerCheck.objects.create(cluster=member, month=first_day))
        audit.record(actor, "ledger.check_asked", member, None, month=month)
        queues.wake(RUN_CHECKS, queues.site(member.name), member.name)
    return checks


def tend_checks(now: datetime) -> None:
    """Begin tonight's, wake the workers, and give up on those that no worker takes."""
    night = (now.astimezone(settings.BILLING_ZONE) - NIGHT_BEGINS).date()
    metered = Cluster.objects.filter(pk__in=MeterMark.objects.values("cluster"), kind=Cluster.Kind.SLURM)
    due = metered.exclude(pk__in=LedgerCheck.objects.filter(night=night).values("cluster"))
    LedgerCheck.objects.bulk_create(
        [LedgerCheck(cluster=one, night=night) for one in due], ignore_conflicts=True
    )
    for check in LedgerCheck.objects.filter(state=State.PENDING).select_related("cluster"):
        if now - check.created_at > PATIENCE:
            _fail(check, "Its site worker hasn't run the check in six hours. Is the worker running?")
        else:
            queues.wake(RUN_CHECKS, queues.site(check.cluster.name), check.cluster.name)


def _period(cluster: Cluster, month: date | None, read_until: datetime) -> Period:
    if month:
        whole = period_of(month, settings.BILLING_ZONE)
        return Period(whole.start, min(whole.end, read_until))
    done = LedgerCheck.objects.filter(cluster=cluster, month=None, state__in=LedgerCheck.DONE)
    if last := done.aggregate(last=Max("end"))["last"]:
        start = last - OVERLAP
    else:
        sent = Attempt.objects.filter(cluster=cluster, sent_at__isnull=False).order_by("pk")
        first = sent.values_list("sent_at", flat=True).first() or read_until
        start = max(min(first, read_until) - OVERLAP, read_until - LONGEST)
    return Period(start, min(start + LONGEST, read_until))


@transaction.atomic
def _fail(check: LedgerCheck, why: str) -> None:
    waiting = LedgerCheck.objects.filter(pk=check.pk, state=State.PENDING)
    if waiting.update(state=State.FAILED, error=why, finished_at=timezone.now()):
        audit.record(CHECKER, "ledger.check_failed", check.cluster, None, error=why)
        again = f"moorage usage check --cluster {check.cluster}"
        advice = (
            f"To try again: {again} --month {check.month:%Y-%m}"
            if check.month
            else f"The next night's check covers the same days. To try now: {again}"
        )
        write_to_staff(f"The ledger could not be checked against {check.cluster}", f"{why}\n\n{advice}")


def _keep_differences(cluster: Cluster, found: Comparison) -> list[LedgerDifference]:
    """Returns those that are news."""
    rows = LedgerDifference.objects.filter(cluster=cluster).select_for_update(of=["self"])
    known = {Key(row.source, row.tenant_id, row.project, row.meter): row for row in rows}
    news = []
    for key, both in found.items():
        row = known.get(key)
        if both.in_ledger == both.in_slurm:
            if row and row.state != Standing.RESOLVED:
                rows.filter(pk=row.pk).update(state=Standing.RESOLVED)
            continue
        same = row and (row.in_ledger, row.in_slurm) == (both.in_ledger, both.in_slurm)
        if not row or not same or row.state == Standing.RESOLVED:
            fresh = asdict(both) | {"state": Standing.STANDING, "reason": ""}
            news.append(LedgerDifference.objects.update_or_create(fresh, cluster=cluster, **key._asdict())[0])
    return news


@transaction.atomic
def _finish(check: LedgerCheck, period: Period, found: Comparison) -> None:
    cluster = check.cluster
    news = _keep_differences(cluster, found)
    check.start, check.end, check.finished_at = period.start, period.end, timezone.now()
    check.jobs = len({key.source for key in found})
    check.differences = LedgerDifference.objects.filter(cluster=cluster, state=Standing.STANDING).count()
    check.state, check.error = State.DIFFERS if check.differences else State.AGREED, ""
    check.save()
    if news:
        audit.record(CHECKER, "ledger.differs", cluster, None, new=len(news), standing=check.differences)
        lines = "\n".join(row.sentence for row in news[:MOST_IN_A_LETTER])
        write_to_staff(
            f"The ledger differs from {cluster}'s accounting",
            f"New differences: {len(news):,}. Standing: {check.differences:,}.\n\n{lines}\n\n"
            "The admin lists them all under Ledger differences, as does: moorage usage differences",
        )


def _run(check: LedgerCheck) -> None:
    cluster = check.cluster
    mark = MeterMark.objects.filter(cluster=cluster).first()
    period = mark and _period(cluster, check.month, mark.read_until)
    if not mark or not period or period.start >= period.end:
        _fail(check, f"Metering has yet to read {cluster}'s accounting for those days.")
        return
    standing = LedgerDifference.objects.filter(cluster=cluster, state=Standing.STANDING)
    also = set(standing.values_list("source", flat=True))
    try:
        _finish(check, period, compare(cluster, connect(cluster), period, mark.read_until, also))
    except SlurmError as error:
        _fail(check, str(error))
    except Exception as error:  # left waiting, it would be sent again on every tick
        log.exception("%s broke", check)
        _fail(check, f"The check broke with {type(error).__name__}. The site worker's log has the rest.")


def run_checks(cluster: Cluster) -> None:
    """The site worker's part."""
    with try_lock(f"checks of {cluster.name}") as held:
        waiting = LedgerCheck.objects.filter(cluster=cluster, state=State.PENDING).order_by("pk")
        for check in waiting if held else ():
            _run(check)


@transaction.atomic
def accept_difference(actor: Actor, difference: LedgerDifference, reason: str) -> None:
    """It is reported again only if its figures change."""
    actor.require_staff()
    standing = LedgerDifference.objects.filter(pk=difference.pk, state=Standing.STANDING)
    if not standing.update(state=Standing.ACCEPTED, reason=reason):
        raise Conflict("That difference no longer stands.")
    audit.record(actor, "ledger.difference_accepted", difference, None, reason=reason)
