"""Caps, grants and prepaid credit against their use."""

from dataclasses import dataclass
from decimal import Decimal

from django.utils import timezone

from billing.actions.allowances import Allowance, visible_grants
from billing.models import Grant, SpendingCap
from billing.reading.purses import WARN_PERCENT
from tenants.access import Actor


@dataclass(frozen=True, slots=True)
class Gauge:
    row: Allowance

    @property
    def kind(self) -> str:
        return str(self.row._meta.model_name)

    @property
    def size(self) -> Decimal:
        return self.row.gpu_hours if isinstance(self.row, Grant) else self.row.amount

    @property
    def percent(self) -> int:
        return max(0, int(100 * self.row.used / self.size)) if self.size else 100

    @property
    def level(self) -> str:
        warns_at = self.row.warn_percent if isinstance(self.row, SpendingCap) else WARN_PERCENT
        return "full" if self.percent >= 100 else "high" if self.percent >= warns_at else ""


def grant_gauges(actor: Actor) -> list[Gauge]:
    return [Gauge(row) for row in visible_grants(actor).filter(ends__gt=timezone.now())]
