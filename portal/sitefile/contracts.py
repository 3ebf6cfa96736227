"""A contract's entry in a site file."""

from collections.abc import Iterator

from portal.sitefile.applied import Applied
from portal.sitefile.document import Value
from scheduling.actions.contracts import amend_contract, sign_contract
from tenants.access import Actor
from tenants.actions.contracts import Rate, Reserve, Terms
from tenants.errors import Conflict, validate_fields
from tenants.models import Contract, Price, Tenant
from tenants.tiers import Tier

Unsigned = tuple[Value, Tenant, Terms]


def _model(value: Value) -> str:
    with value.blamed():
        validate_fields(Price(gpu_model=value.key.lower()), ["gpu_model"])
    return value.key.lower()


def _reserved(section: Value) -> Iterator[Reserve]:
    for value in section.entries().values():
        by_cluster = value.entries() if value.is_mapping else {"": value}
        yield from (
            Reserve(_model(value), n.count(), cluster) for cluster, n in by_cluster.items() if n.count()
        )


def _prices(section: Value) -> Iterator[Rate]:
    for value in section.entries().values():
        yield from (
            Rate(_model(value), tier, price.amount()) for tier, price in value.fields((), tuple(Tier)).items()
        )


def read_terms(entry: Value) -> Terms:
    """The entry is the whole of the terms: what it leaves out takes its default."""
    fields = entry.fields(
        ("reference", "starts", "ends", "currency"), ("reserved", "burst", "priority", "prices")
    )
    return Terms(
        reference=fields["reference"].text(),
        starts=fields["starts"].moment(),
        ends=fields["ends"].moment(),
        currency=fields["currency"].text().upper(),
        reserved=tuple(_reserved(fields["reserved"])) if "reserved" in fields else (),
        prices=tuple(_prices(fields["prices"])) if "prices" in fields else (),
        **{name: fields[name].count() for name in ("burst", "priority") if name in fields},
    )


def _sign(actor: Actor, tenant: Tenant, terms: Terms, applied: Applied) -> None:
    what = f"contract {terms.reference} of {tenant.slug}"
    if contract := Contract.objects.filter(tenant=tenant, reference=terms.reference).first():
        applied.updated(what, amend_contract(actor, contract, terms))
    else:
        sign_contract(actor, tenant, terms)
        applied.changes.append(f"Sign {what}")


def sign_contracts(actor: Actor, waiting: list[Unsigned], applied: Applied) -> None:
    """One that doesn't fit is tried again after the rest, which may have given up the GPUs it needs."""
    while waiting:
        refused = []
        for entry, tenant, terms in waiting:
            with entry.blamed():
                try:
                    _sign(actor, tenant, terms, applied)
                except Conflict as error:
                    refused.append((entry, tenant, terms, error))
        if len(refused) == len(waiting):
            with refused[0][0].blamed():
                raise refused[0][3]
        waiting = [again[:3] for again in refused]
