"""A contract's entry in a site file."""

from collections.abc import Iterator

from portal.sitefile.document import Value
from tenants.actions.contracts import Rate, Reserve, Terms
from tenants.errors import validate_fields
from tenants.models import Price
from tenants.tiers import Tier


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
