"""Where the ledger isn't known to agree with Slurm's accounting."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from datetime import datetime, timedelta

from django.conf import settings
from django.db.models import Count, Min, OuterRef, Subquery, Sum
from django.utils import timezone
from django_scopes import scopes_disabled

from billing.models.history import LedgerCheck, LedgerDifference
from billing.rating.periods import Period
from federation.models import Cluster
from scheduling.models import Attempt, MeterMark
from tenants.models import Meter

# How far behind the present each is when all is well.
METERING_LAG = timedelta(minutes=15)
CHECKING_LAG = timedelta(hours=26)


def _at(moment: datetime) -> str:
    return f"{moment.astimezone(settings.BILLING_ZONE):%Y-%m-%d %H:%M %Z}"


def _checked_until(start: datetime, checked: Iterable[Period]) -> datetime:
    for period in sorted(checked):
        if period.start <= start:
            start = max(start, period.end)
    return start


def _about_clusters(period: Period) -> Iterator[str]:
    now = timezone.now()
    over = period.end <= now
    checked = defaultdict(list)
    done = LedgerCheck.objects.filter(state__in=LedgerCheck.DONE, start__lt=period.end, end__gt=period.start)
    for cluster_id, start, end in done.values_list("cluster", "start", "end"):
        if start and end:
            checked[cluster_id].append(Period(start, end))
    sent = Attempt.objects.filter(cluster=OuterRef("pk"), sent_at__isnull=False).order_by("pk")
    clusters = Cluster.objects.annotate(
        first=Subquery(sent.values("sent_at")[:1]),
        read=Subquery(MeterMark.objects.filter(cluster=OuterRef("pk")).values("read_until")),
    )
    for pk, name, kind, first, read in clusters.values_list("pk", "name", "kind", "first", "read"):
        used = first is not None and first < period.end
        if (read is None and used) or (read and read < (period.end if over else now - METERING_LAG)):
            when = f"since {_at(read)}" if read else "at all"
            yield f"{name} hasn't been metered {when}, so jobs may be missing."
        elif used and kind == Cluster.Kind.SLURM:
            until = _checked_until(max(period.start, first), checked[pk])
            if until < (period.end if over else now - CHECKING_LAG):
                yield f"The ledger hasn't been checked against {name}'s accounting from {_at(until)}."


@scopes_disabled()
def doubts_about_jobs(period: Period) -> dict[int | None, list[str]]:
    """Sentences for whoever reviews an invoice, by tenant. Those under None concern every tenant."""
    doubts: dict[int | None, list[str]] = {}
    standing = LedgerDifference.objects.filter(
        state=LedgerDifference.State.STANDING, start__lt=period.end, end__gt=period.start
    )
    sums = standing.values_list("tenant", "cluster__name", "meter").order_by("cluster__name", "meter")
    for tenant, cluster, meter, count, job, ledger, slurm in sums.annotate(
        Count("pk"), Min("slurm_job_id"), Sum("in_ledger"), Sum("in_slurm")
    ):
        jobs = f"Job {job} on {cluster} has" if count == 1 else f"{count:,} jobs on {cluster} have"
        doubts.setdefault(tenant, []).append(
            f"{jobs} {ledger:,.0f} {Meter(meter).label} in the ledger, and {slurm:,.0f} in Slurm."
        )
    if general := list(_about_clusters(period)):
        doubts[None] = general
    return doubts
