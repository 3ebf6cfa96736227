"""Contracts are signed here, because admitting one takes both its terms and the fleet."""

from datetime import datetime

from django.db import transaction
from django.db.models import QuerySet, Sum
from django.utils import timezone

from federation.actions.clusters import find_cluster
from federation.actions.holds import working
from federation.models import Cluster, Node
from scheduling.models import Commitment, Reservation
from scheduling.models.reservations import unfinished
from scheduling.policy.admission import Oversold, Promise, pin
from scheduling.reading.diary import promises_made
from tenants.access import Actor
from tenants.actions import audit
from tenants.actions.contracts import Terms, differences, terms_of, write_terms
from tenants.actions.tenants import close_tenant, lock_tenant
from tenants.errors import Conflict
from tenants.locks import lock_until_commit
from tenants.models import Contract, Tenant

CAPACITY_LOCK = "the fleet's capacity"
ADMISSION_TERMS = frozenset({"starts", "ends", "reserved"})


def sellable_gpus(gpu_model: str, tenant: Tenant | None = None) -> dict[str, int]:
    """By cluster. Only working GPUs in the tenant's regions that can be taken back from any job count."""
    nodes = Node.objects.filter(working(), gpu_model=gpu_model, shared=False, cluster__missing_settings=[])
    nodes = nodes.exclude(cluster__membership__in=(*Cluster.ON_THE_WAY_OUT, Cluster.Membership.OBSERVED))
    nodes = nodes.filter(cluster__region__in=tenant.regions) if tenant and tenant.regions else nodes
    return dict(nodes.values_list("cluster__name").annotate(total=Sum("gpus")).order_by("cluster_id"))


def _end_commitments(commitments: QuerySet[Commitment], moment: datetime) -> None:
    commitments.filter(starts__gte=moment).delete()
    commitments.filter(ends__gt=moment).update(ends=moment)


def _refusal(contract: Contract, errors: list[Oversold]) -> Conflict:
    message = f"Contract {contract} would oversell the fleet: {'; '.join(map(str, errors))}."
    for model in dict.fromkeys(error.wanted.gpu_model for error in errors):
        gpus = sum(sellable_gpus(model, contract.tenant).values())
        message += f" The fleet has {gpus} {model} that can be reserved."
        if lost := Node.objects.filter(gpu_model=model).exclude(working()).aggregate(n=Sum("gpus"))["n"]:
            message += f" {lost} more are on nodes that are out of service."
    for cluster in Cluster.objects.all():
        if cluster.on_its_way_out or cluster.observed:
            message += f" {cluster} doesn't count while it is {cluster.membership}."
        elif cluster.is_moorage:
            message += f" {cluster} doesn't count, since it is another Moorage."
        elif cluster.missing_settings:
            message += (
                f" {cluster} doesn't count until its slurm.conf has {' '.join(cluster.missing_settings)}."
            )
        elif not cluster.nodes.exists():
            message += f" {cluster} doesn't count until its site worker has found its nodes."
    return Conflict(message, "reserved")


def _commit(contract: Contract, terms: Terms, starts: datetime, preferred: list[str]) -> None:
    """Pin the reserved GPUs from `starts` to the end of the term, on the preferred clusters if they fit."""
    if starts >= terms.ends:
        return
    made = promises_made(starts, but_for=contract)
    pins: list[Promise] = []
    errors = []
    # Those that name a cluster have no other choice, so they go first.
    for reserve in sorted(terms.reserved, key=lambda reserve: not reserve.cluster):
        if reserve.cluster:
            find_cluster(reserve.cluster)
        wanted = Promise(reserve.cluster, reserve.gpu_model, reserve.gpus, starts, terms.ends)
        try:
            pins += pin(wanted, sellable_gpus(reserve.gpu_model, contract.tenant), made + pins, preferred)
        except Oversold as error:
            errors.append(error)
    if errors:
        raise _refusal(contract, errors)
    _store(contract, pins)


def _store(contract: Contract, pins: list[Promise]) -> None:
    Commitment.objects.bulk_create(
        Commitment(
            contract=contract,
            cluster=find_cluster(promise.cluster),
            gpu_model=promise.gpu_model,
            gpus=promise.gpus,
            starts=promise.starts,
            ends=promise.ends,
        )
        for promise in pins
    )


def _tenants_clusters(tenant: Tenant, moment: datetime) -> list[str]:
    theirs = Commitment.objects.filter(contract__tenant=tenant, ends__gte=moment, stands_in_for=None)
    return list(theirs.values_list("cluster__name", flat=True))


@transaction.atomic
def sign_contract(actor: Actor, tenant: Tenant, terms: Terms) -> Contract:
    actor.require_staff()
    lock_until_commit(CAPACITY_LOCK)
    lock_tenant(tenant)
    if Contract.objects.filter(tenant=tenant, reference=terms.reference).exists():
        raise Conflict(f"Tenant {tenant.slug} already has a contract {terms.reference}.")
    contract = write_terms(actor, tenant, terms, None)
    _commit(contract, terms, terms.starts, _tenants_clusters(tenant, terms.starts))
    return contract


@transaction.atomic
def amend_contract(actor: Actor, contract: Contract, terms: Terms) -> list[str]:
    """New terms hold from now on; what was committed in the past stays on record. Returns what changed."""
    actor.require_staff()
    lock_until_commit(CAPACITY_LOCK)
    contract = Contract.objects.select_related("tenant").get(pk=contract.pk)
    changed = differences(terms_of(contract), terms)
    if not changed:
        return []
    lock_tenant(contract.tenant)
    if Contract.objects.filter(tenant=contract.tenant, reference=terms.reference).exclude(pk=contract.pk):
        raise Conflict(f"Tenant {contract.tenant.slug} already has a contract {terms.reference}.")
    write_terms(actor, contract.tenant, terms, contract)
    if changed.keys() & ADMISSION_TERMS:
        now = timezone.now()
        held = Commitment.objects.filter(contract=contract)
        preferred = list(
            held.filter(ends__gt=now, stands_in_for=None).values_list("cluster__name", flat=True)
        )
        _end_commitments(held, min(now, terms.ends))
        _commit(contract, terms, max(now, terms.starts), preferred or _tenants_clusters(contract.tenant, now))
    return list(changed)


@transaction.atomic
def offboard_tenant(actor: Actor, tenant: Tenant, reason: str) -> None:
    """For good: contracts end now, roles and tokens go, and a sweep cancels all work. Records stay."""
    lock_until_commit(CAPACITY_LOCK)
    close_tenant(actor, tenant, reason)
    now = timezone.now()
    _end_commitments(Commitment.objects.filter(contract__tenant=tenant), now)
    Reservation.objects.filter(unfinished(now), project__tenant=tenant).update(cancelled_at=now)
    for contract in Contract.objects.filter(tenant=tenant, ends__gt=now):
        audit.record(actor, "contract.end", contract, tenant, was_to_end=contract.ends.isoformat())
        if contract.starts >= now:
            contract.delete()
        else:
            contract.ends = now
            contract.save(update_fields=["ends"])
