"""What a report is about."""

from dataclasses import dataclass
from datetime import date, datetime, timedelta
from functools import cached_property

from django.conf import settings

from billing.rating.periods import Period, midnight

DAY = timedelta(days=1)


def whole_day(day: date) -> Period:
    return Period(midnight(day, settings.BILLING_ZONE), midnight(day + DAY, settings.BILLING_ZONE))


@dataclass(frozen=True)
class Scope:
    first: date
    last: date  # included, and today at the latest
    now: datetime
    gpu_model: str = ""
    cluster: str = ""

    @cached_property
    def days(self) -> dict[date, Period]:
        """Today ends now."""
        dates = (self.first + n * DAY for n in range((self.last - self.first).days + 1))
        return {day: Period(whole_day(day).start, min(whole_day(day).end, self.now)) for day in dates}

    @property
    def period(self) -> Period:
        return Period(self.days[self.first].start, self.days[self.last].end)

    def has(self, cluster: str, gpu_model: str) -> bool:
        return self.cluster in ("", cluster) and self.gpu_model in ("", gpu_model)
