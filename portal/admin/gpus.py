"""How many GPUs of each model are sold."""

from collections import Counter
from dataclasses import dataclass
from datetime import datetime

from federation.models import Node
from scheduling.actions.contracts import sellable_gpus
from scheduling.reading.terms import commitments_in_force


@dataclass(frozen=True, slots=True)
class Stock:
    gpu_model: str
    sold: int
    sellable: int

    @property
    def unsold(self) -> int:
        """Below zero if nodes left, or became shared, after their GPUs were sold."""
        return self.sellable - self.sold


def stock(now: datetime) -> list[Stock]:
    sold: Counter[str] = Counter()
    for (_, _, model), gpus in commitments_in_force(now).items():
        sold[model] += gpus
    installed = Node.objects.exclude(gpu_model="").order_by().values_list("gpu_model", flat=True).distinct()
    return [
        Stock(model, sold[model], sum(sellable_gpus(model).values())) for model in sorted({*sold, *installed})
    ]
