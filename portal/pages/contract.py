from collections import defaultdict
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal

from django.http import HttpResponse
from django.shortcuts import render
from django.utils import timezone

from portal.pages.door import PageRequest, page
from portal.pages.gauges import stand_ins
from scheduling.reading.terms import tier_times
from tenants.models import Contract, OtherPrice, Price
from tenants.standing import standing
from tenants.tiers import Tier

PHASES = ("in force", "upcoming", "ended")


@dataclass(frozen=True, slots=True)
class Sheet:
    contract: Contract
    phase: str
    reserved: list[tuple[str, int, list[str]]]  # a model, how many, and on which clusters
    prices: list[
        tuple[str, list[Decimal | None]]
    ]  # a model, or nothing for the others; a price for each tier
    others: list[OtherPrice]  # in force, or still to come
    coming: list[Price]


def _sheet(contract: Contract, now: datetime) -> Sheet:
    phase = "upcoming" if now < contract.starts else "in force" if now < contract.ends else "ended"
    pinned = [row for row in contract.commitments.all() if row.ends > now and not row.stands_in_for_id]
    gpus: dict[str, int] = defaultdict(int)
    for line in contract.reserved.all():
        gpus[line.gpu_model] += line.gpus
    reserved = [
        (model, count, sorted({row.cluster.name for row in pinned if row.gpu_model == model}))
        for model, count in gpus.items()
    ]
    prices: dict[str, dict[str, Decimal]] = defaultdict(dict)
    moment = min(max(now, contract.starts), contract.ends)
    coming = [price for price in contract.prices.all() if price.effective and price.effective > moment]
    others = {
        (price.item, price.name, max(price.effective or moment, moment)): price
        for price in contract.other_prices.all()
    }
    for price in (price for price in contract.prices.all() if price not in coming):
        prices["" if price.gpu_model == Price.OTHER_MODELS else price.gpu_model][price.tier] = (
            price.per_gpu_hour
        )
    models = sorted(prices, key=lambda model: (not model, model))
    return Sheet(
        contract,
        phase,
        reserved,
        [(m, [prices[m].get(tier) for tier in Tier]) for m in models],
        list(others.values()),
        coming,
    )


@page("GET")
def index(request: PageRequest) -> HttpResponse:
    request.actor.require("view_billing", request.tenant)
    now = timezone.now()
    contracts = Contract.objects.prefetch_related(
        "reserved", "prices", "other_prices", "commitments__cluster"
    )
    context = {
        "sheets": sorted(
            (_sheet(contract, now) for contract in contracts), key=lambda s: PHASES.index(s.phase)
        ),
        "stand_ins": stand_ins(now),
        "tiers": list(tier_times().items()),
        "standing": standing(request.tenant, now),
    }
    return render(request, "pages/contract.html", context)
