"""Writing a contract's terms. Whether the fleet can honour them is for `scheduling.actions.contracts`."""

from dataclasses import dataclass
from datetime import UTC, datetime
from decimal import Decimal

from tenants.access import Actor
from tenants.actions import audit
from tenants.actions.tenants import announce
from tenants.errors import Refused, validate_fields
from tenants.models import Contract, Price, ReservedGpus, Tenant


@dataclass(frozen=True, slots=True, order=True)
class Reserve:
    gpu_model: str
    gpus: int
    cluster: str = ""


@dataclass(frozen=True, slots=True, order=True)
class Rate:
    gpu_model: str
    tier: str
    per_gpu_hour: Decimal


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


OWN_FIELDS = ("reference", "starts", "ends", "currency", "burst", "priority")


def terms_of(contract: Contract) -> Terms:
    return Terms(
        **{name: getattr(contract, name) for name in OWN_FIELDS},
        reserved=tuple(Reserve(row.gpu_model, row.gpus, row.cluster) for row in contract.reserved.all()),
        prices=tuple(Rate(row.gpu_model, row.tier, row.per_gpu_hour) for row in contract.prices.all()),
    )


def _spelled(terms: Terms) -> dict[str, str]:
    """Terms as the audit log shows them. Equal terms are spelled alike."""
    return {name: str(getattr(terms, name)) for name in OWN_FIELDS} | {
        "starts": terms.starts.astimezone(UTC).isoformat(),
        "ends": terms.ends.astimezone(UTC).isoformat(),
        "reserved": ", ".join(
            f"{r.gpus} {r.gpu_model}{r.cluster and ' on '}{r.cluster}" for r in sorted(terms.reserved)
        ),
        "prices": ", ".join(
            f"{p.gpu_model} {p.tier} {p.per_gpu_hour.normalize():f}" for p in sorted(terms.prices)
        ),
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
        Price(contract=contract, gpu_model=p.gpu_model, tier=p.tier, per_gpu_hour=p.per_gpu_hour)
        for p in terms.prices
    ]
    for line in reserved:
        validate_fields(line, ["gpu_model", "gpus", "cluster"])
    for price in prices:
        validate_fields(price, ["gpu_model", "tier", "per_gpu_hour"])
    if len({(r.gpu_model, r.cluster) for r in reserved}) < len(reserved):
        raise Refused("A GPU model is reserved twice. Give each one line.")
    if len({(p.gpu_model, p.tier) for p in prices}) < len(prices):
        raise Refused("A GPU model has two prices for one tier.")
    return reserved, prices


def write_terms(actor: Actor, tenant: Tenant, terms: Terms, contract: Contract | None) -> Contract:
    """Store new terms, or replace those of `contract`. The caller owns the transaction."""
    details = differences(terms_of(contract), terms) if contract else _spelled(terms)
    action = "contract.amend" if contract else "contract.sign"
    contract = contract or Contract(tenant=tenant)
    audit.assign(contract, {name: getattr(terms, name) for name in OWN_FIELDS})
    if terms.starts >= terms.ends:
        raise Refused(f"Contract {terms.reference} must end after it starts.", "ends")
    reserved, prices = _checked_lines(contract, terms)
    contract.save()
    ReservedGpus.objects.filter(contract=contract).delete()
    Price.objects.filter(contract=contract).delete()
    ReservedGpus.objects.bulk_create(reserved)
    Price.objects.bulk_create(prices)
    audit.record(actor, action, contract, tenant, **details)
    announce(actor, tenant, f"The terms of {tenant.slug}'s contract {contract} were set")
    return contract
