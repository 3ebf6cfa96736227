"""What is left to sell on each future date, by the very rules that admit a contract."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date
from itertools import groupby

from django.conf import settings

from billing.reports.capacity import installed
from billing.reports.scope import DAY, Scope, whole_day
from scheduling.actions.contracts import sellable_gpus
from scheduling.policy.admission import Promise, unsold
from scheduling.reading.diary import promises_made


@dataclass(frozen=True, slots=True)
class Unsold:
    """A contract for any one of these days could reserve that many GPUs, and no more."""

    gpu_model: str
    first: date
    last: date
    gpus: int
    sellable: int


def left_to_sell(scope: Scope, ahead: int) -> Iterator[Unsold]:
    zone, promises = settings.BILLING_ZONE, promises_made(scope.now)
    days = [scope.now.astimezone(zone).date() + n * DAY for n in range(ahead)]
    for model in sorted({model for cluster, model in installed() if model and scope.has(cluster, model)}):
        capacity = {name: gpus for name, gpus in sellable_gpus(model).items() if scope.has(name, model)}
        rivals = [promise for promise in promises if promise.gpu_model == model]
        # The answer changes only on a day when a promise begins or ends, and on the next.
        edges = {at.astimezone(zone).date() for promise in rivals for at in (promise.starts, promise.ends)}
        left, gpus = dict[date, int](), 0
        for day in days:
            if not left or day in edges or day - DAY in edges:
                wanted = Promise("", model, 0, max(scope.now, whole_day(day).start), whole_day(day).end)
                gpus = sum(unsold(wanted, capacity, rivals).values())
            left[day] = gpus
        for gpus, run in groupby(days, left.__getitem__):
            alike = list(run)
            yield Unsold(model, alike[0], alike[-1], gpus, sum(capacity.values()))
