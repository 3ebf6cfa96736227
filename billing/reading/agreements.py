"""Contracts and GPUs, as rating takes them."""

import re
from collections import defaultdict
from collections.abc import Iterable
from datetime import datetime
from fractions import Fraction

from billing.rating.periods import Period
from billing.rating.terms import Agreement, Gpu, Priced, Quote, Version
from federation.catalogue import Card, recognise
from federation.models import GpuModel
from tenants.models import Contract, Tenant, TermsVersion

_SLICE = re.compile(r"(?:(.+)-)?([1-7])g\.\d+gb")


def _version(row: TermsVersion) -> Version:
    prices = defaultdict(list)
    for item, name, amount, effective in row.prices:
        prices[Priced(item, name)].append(
            Quote(Fraction(amount), effective and datetime.fromisoformat(effective))
        )
    return Version(row.since, Period(row.starts, row.ends), row.currency, row.reserved, dict(prices))


def agreements_of(tenants: Iterable[Tenant]) -> dict[int, list[Agreement]]:
    """By tenant."""
    found: dict[int, list[Agreement]] = {tenant.pk: [] for tenant in tenants}
    for contract in Contract.objects.filter(tenant__in=found).prefetch_related("versions"):
        versions = [_version(row) for row in contract.versions.all()]
        found[contract.tenant_id].append(Agreement(contract.pk, contract.reference, contract.ends, versions))
    return found


def _gpu(name: str, card: Card | None) -> Gpu:
    if card is None:
        return Gpu((name,))
    sliced = _SLICE.fullmatch(card.name)
    if sliced is None or not card.family.endswith("mig"):
        return Gpu(tuple(filter(None, dict.fromkeys([name, card.name, card.family]))))
    whole = recognise(sliced[1]) if sliced[1] else None
    parts = max(int(profile[0]) for profile in whole.mig_profiles) if whole and whole.mig_profiles else 7
    return Gpu((name, card.name), (sliced[1],) if sliced[1] else (), Fraction(int(sliced[2]), parts))


def gpus_named(names: Iterable[str]) -> dict[str, Gpu]:
    """What staff have said a name stands for counts before what the catalogue makes of it."""
    said = {row.name: row.card for row in GpuModel.objects.exclude(mapped_to="", memory_gb=0).order_by("-pk")}
    return {name: _gpu(name, said.get(name) or recognise(name)) for name in set(names) if name}
