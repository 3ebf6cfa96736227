"""Writing a contract's terms. Whether the fleet can honour them is for `scheduling.actions.contracts`."""

from collections import Counter
from dataclasses import astuple, dataclass
from datetime import UTC, datetime
from decimal import Decimal

from django.utils import timezone

from tenants.access import Actor
from tenants.actions import audit
from tenants.actions.tenants import announce
from tenants.errors import Refused, validate_fields
from tenants.models import Contract, OtherPrice, Price, ReservedGpus, Tenant, TermsVersion


@dataclass(frozen=True, slots=True, order=True)
class Reserve:
    gpu_model: str
    gpus: int
    cluster: str = ""


@dataclass(frozen=True, slots=True)
class Rate:
    gpu_model: str
    tier: str
    per_gpu_hour: Decimal
    effective: datetime | None = None


@dataclass(frozen=True, slots=True)
class OtherRate:
    item: str
    name: str
    amount: Decimal
    effective: datetime | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class Terms:
    reference: str
    starts: datetime
    ends: datetime
    currency: str
    burst: int = 0
    priority: int = 50
    reserved: tuple[Reserve, ...] = ()
    prices: tuple[Rate, ...] = ()
    other_prices: tuple[OtherRate, ...] = ()
    purchase_order: str = ""


OWN_FIELDS = ("reference", "starts", "ends", "currency", "burst", "priority", "purchase_order")


def terms_of(contract: Contract) -> Terms:
    return Terms(
        **{name: getattr(contract, name) for name in OWN_FIELDS},
        reserved=tuple(Reserve(row.gpu_model, row.gpus, row.cluster) for row in contract.reserved.all()),
        prices=tuple(Rate(p.gpu_model, p.tier, p.per_gpu_hour, p.effective) for p in contract.prices.all()),
        other_prices=tuple(
            OtherRate(p.item, p.name, p.amount, p.effective) for p in contract.other_prices.all()
        ),
    )


def _listed(prices: tuple[Rate, ...] | tuple[OtherRate, ...]) -> str:
    return ", ".join(
        sorted(
            f"{what} {which} {amount.normalize():f}"
            + (f" from {since.astimezone(UTC).isoformat()}" if since else "")
            for what, which, amount, since in map(astuple, prices)
        )
    )


def _spelled(terms: Terms) -> dict[str, str]:
    """Terms as the audit log shows them. Equal terms are spelled alike."""
    return {name: str(getattr(terms, name)) for name in OWN_FIELDS} | {
        "starts": terms.starts.astimezone(UTC).isoformat(),
        "ends": terms.ends.astimezone(UTC).isoformat(),
        "reserved": ", ".join(
            f"{r.gpus} {r.gpu_model}{r.cluster and ' on '}{r.cluster}" for r in sorted(terms.reserved)
        ),
        "prices": _listed(terms.prices),
        "other_prices": _listed(terms.other_prices),
    }


def differences(old: Terms, new: Terms) -> dict[str, list[str]]:
    before, after = _spelled(old), _spelled(new)
    return {name: [before[name], after[name]] for name in after if before[name] != after[name]}


def _checked_lines(contract: Contract, terms: Terms) -> tuple[list[ReservedGpus], list[Price]]:
    reserved = [
        ReservedGpus(contract=contract, gpu_model=r.gpu_model, gpus=r.gpus, cluster=r.cluster)
        for r in terms.reserved
    ]
    prices = [
        Price(
            contract=contract,
            gpu_model=p.gpu_model,
            tier=p.tier,
            per_gpu_hour=p.per_gpu_hour,
            effective=p.effective,
        )
        for p in terms.prices
    ]
    for line in reserved:
        validate_fields(line, ["gpu_model", "gpus", "cluster"])
    for price in prices:
        validate_fields(price, ["gpu_model", "tier", "per_gpu_hour"])
    if len({(r.gpu_model, r.cluster) for r in reserved}) < len(reserved):
        raise Refused("A GPU model is reserved twice. Give each one line.")
    if len({(p.gpu_model, p.tier, p.effective) for p in prices}) < len(prices):
        raise Refused("A GPU model has two prices for one tier.")
    return reserved, prices


def _checked_others(contract: Contract, terms: Terms) -> list[OtherPrice]:
    others = [
        OtherPrice(contract=contract, item=p.item, name=p.name, amount=p.amount, effective=p.effective)
        for p in terms.other_prices
    ]
    for price in others:
        validate_fields(price, ["item", "name", "amount"])
        if price.item == OtherPrice.Item.CPU and price.name != Price.OTHER_MODELS:
            raise Refused(f'CPU time has one price, so its name is "{Price.OTHER_MODELS}".')
        if price.item == OtherPrice.Item.FEE and price.name == Price.OTHER_MODELS:
            raise Refused("Give the fee a name, which its line on an invoice will have.")
        if price.item in (OtherPrice.Item.RESERVATION, OtherPrice.Item.ENDPOINT):
            validate_fields(Price(gpu_model=price.name), ["gpu_model"])
    if len({(p.item, p.name, p.effective) for p in others}) < len(others):
        raise Refused("Something has two prices from the same date.")
    return others


def _version(contract: Contract, terms: Terms) -> TermsVersion:
    reserved: Counter[str] = Counter()
    for line in terms.reserved:
        reserved[line.gpu_model] += line.gpus
    prices = [OtherRate(p.tier, p.gpu_model, p.per_gpu_hour, p.effective) for p in terms.prices]
    return TermsVersion(
        contract=contract,
        since=timezone.now(),
        starts=terms.starts,
        ends=terms.ends,
        currency=terms.currency,
        reserved=reserved,
        prices=[
            [p.item, p.name, f"{p.amount:f}", p.effective and p.effective.isoformat()]
            for p in (*prices, *terms.other_prices)
        ],
    )


def write_terms(actor: Actor, tenant: Tenant, terms: Terms, contract: Contract | None) -> Contract:
    """Store new terms, or replace those of `contract`. The caller owns the transaction."""
    details = differences(terms_of(contract), terms) if contract else _spelled(terms)
    action = "contract.amend" if contract else "contract.sign"
    contract = contract or Contract(tenant=tenant)
    audit.assign(contract, {name: getattr(terms, name) for name in OWN_FIELDS})
    if terms.starts >= terms.ends:
        raise Refused(f"Contract {terms.reference} must end after it starts.", "ends")
    reserved, prices = _checked_lines(contract, terms)
    others = _checked_others(contract, terms)
    contract.save()
    OtherPrice.objects.filter(contract=contract).delete()
    OtherPrice.objects.bulk_create(others)
    _version(contract, terms).save()
    ReservedGpus.objects.filter(contract=contract).delete()
    Price.objects.filter(contract=contract).delete()
    ReservedGpus.objects.bulk_create(reserved)
    Price.objects.bulk_create(prices)
    audit.record(actor, action, contract, tenant, **details)
    announce(actor, tenant, f"The terms of {tenant.slug}'s contract {contract} were set")
    return contract
