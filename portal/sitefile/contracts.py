"""A contract's entry in a site file."""

from collections.abc import Iterator
from datetime import datetime

from portal.sitefile.applied import Applied
from portal.sitefile.document import Fields, Value, listed, text_of
from scheduling.actions.contracts import amend_contract, sign_contract
from tenants.access import Actor
from tenants.actions.contracts import OtherRate, Rate, Reserve, Terms
from tenants.errors import Conflict, validate_fields
from tenants.models import Contract, OtherPrice, Price, Tenant
from tenants.tiers import Tier

Unsigned = tuple[Value, Tenant, Terms]
PRICE_KEYS = ("prices", "other_prices")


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


def _prices(fields: Fields, effective: datetime | None) -> Iterator[Rate]:
    for value in fields["prices"].entries().values() if "prices" in fields else ():
        for tier, price in value.fields((), tuple(Tier)).items():
            yield Rate(_model(value), tier, price.amount(), effective)


def _other_prices(fields: Fields, effective: datetime | None) -> Iterator[OtherRate]:
    items = fields["other_prices"].fields((), OtherPrice.Item.values) if "other_prices" in fields else {}
    for item, value in items.items():
        for name, price in (value.entries() if value.is_mapping else {Price.OTHER_MODELS: value}).items():
            of_gpus = value.is_mapping and item in (OtherPrice.Item.RESERVATION, OtherPrice.Item.ENDPOINT)
            yield OtherRate(item, _model(price) if of_gpus else name, price.amount(), effective)


def _price_lists(fields: Fields) -> Iterator[tuple[Fields, datetime | None]]:
    yield fields, None
    for change in listed(fields, "price_changes", "effective"):
        keys = change.fields(("effective",), PRICE_KEYS)
        yield keys, keys["effective"].moment()


def read_terms(entry: Value) -> Terms:
    """The entry is the whole of the terms: what it leaves out takes its default."""
    fields = entry.fields(
        ("reference", "starts", "ends", "currency"),
        ("reserved", "burst", "priority", "purchase_order", "price_changes", "service_levels", *PRICE_KEYS),
    )
    return Terms(
        reference=fields["reference"].text(),
        starts=fields["starts"].moment(),
        ends=fields["ends"].moment(),
        currency=fields["currency"].text().upper(),
        reserved=tuple(_reserved(fields["reserved"])) if "reserved" in fields else (),
        prices=tuple(rate for prices in _price_lists(fields) for rate in _prices(*prices)),
        other_prices=tuple(rate for prices in _price_lists(fields) for rate in _other_prices(*prices)),
        purchase_order=text_of(fields, "purchase_order") or "",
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
