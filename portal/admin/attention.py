"""What needs a person: each row has what it is, what is wrong, and since when."""

from collections.abc import Iterator
from datetime import datetime, timedelta

from django.db.models import F
from django.utils.text import Truncator

from billing.admin.exports import failing_exports
from billing.admin.history import ledger_troubles
from federation.models import Cluster
from inference.models import Endpoint
from scheduling.admin.health import open_incidents, shortfalls
from scheduling.admin.power import power_troubles
from scheduling.admin.quotas import MEASURES, figure
from scheduling.models import Commitment, Maintenance, Reservation
from scheduling.models.reservations import Window, unfinished
from scheduling.reading.terms import allowed, commitments_in_force, quotas_at, used_so_far
from tenants.admin.cells import NOTHING, link, page_url, when

MOST_OF_A_KIND = 8
CONFIRMED_WITHIN = timedelta(minutes=5)
Row = list[object]


def _failed_over(now: datetime) -> Iterator[Row]:
    for cluster in Cluster.objects.exclude(given_up_at=None):
        trouble = "It has failed over. Work that may not run twice waits for it to come back."
        yield [link(page_url(cluster), f"Cluster {cluster}"), trouble, when(cluster.given_up_at)]


def _stranded_commitments(now: datetime) -> Iterator[Row]:
    left = commitments_in_force(now)
    rows = Commitment.objects.filter(
        cluster__given_up_at__isnull=False, stands_in_for=None, starts__lte=now, ends__gt=now
    )
    for row in rows.select_related("contract__tenant", "cluster"):
        contract, cluster = row.contract, row.cluster
        if gpus := left.pop((contract.tenant_id, cluster.name, row.gpu_model), 0):
            yield [
                link(page_url(contract), f"Contract {contract.reference} ({contract.tenant.slug})"),
                f"Its commitment on {cluster} has no stand-in for {gpus:,} {row.gpu_model}.",
                when(cluster.given_up_at),
            ]


def _full_quotas(now: datetime) -> Iterator[Row]:
    for quota in quotas_at(now).filter(used__gt=0, used__gte=F("in_force")):
        if used := used_so_far(quota, now):
            trouble = f"It is at 100%: {figure(used)} of {figure(allowed(quota))} {MEASURES[quota.per]}."
            name = str(quota)
            yield [link(page_url(quota), name[0].upper() + name[1:]), trouble, NOTHING]


def _unconfirmed_bookings(now: datetime) -> Iterator[Row]:
    rows: list[Window] = []
    for model in (Maintenance, Reservation):
        late = model.objects.filter(unfinished(now), in_slurm=False, created_at__lt=now - CONFIRMED_WITHIN)
        rows += late.select_related("cluster")
    for row in sorted(rows, key=lambda row: row.starts):
        name = f"{row._meta.verbose_name} {row}".capitalize()
        trouble = f"{row.cluster} hasn't confirmed it, so its nodes may not be set aside."
        yield [link(page_url(row), name), trouble, when(row.created_at)]


def _failing_endpoints(now: datetime) -> Iterator[Row]:
    """A tenant's own are that tenant's to mend."""
    for model in Endpoint.objects.filter(state=Endpoint.State.FAILING, private=False, retired_at=None):
        trouble = Truncator(model.failure or model.reason or "It is failing.").chars(200)
        yield [link(page_url(model), f"Model {model}"), trouble, NOTHING]


def needing_attention(now: datetime) -> list[Row]:
    kinds = {
        "power troubles": power_troubles,
        "clusters": _failed_over,
        "commitments": _stranded_commitments,
        "pools": shortfalls,
        "incidents": open_incidents,
        "models": _failing_endpoints,
        "bookings": _unconfirmed_bookings,
        "quotas": _full_quotas,
        "ledgers": ledger_troubles,
        "exports": failing_exports,
    }
    rows: list[Row] = []
    for kind, find in kinds.items():
        found = list(find(now))
        rows += found[:MOST_OF_A_KIND]
        if more := len(found[MOST_OF_A_KIND:]):
            rows.append([f"More {kind}", f"The same goes for {more:,} more.", NOTHING])
    return rows
