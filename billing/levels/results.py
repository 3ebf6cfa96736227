"""How service levels stand in a month."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from decimal import Decimal
from fractions import Fraction
from math import floor

from django.conf import settings
from django.db.models import Q, QuerySet
from django.utils import timezone

from billing.levels.budget import Budget, Count
from billing.levels.counts import Question, count
from billing.models.levels import Promised, ServiceLevel
from billing.rating.money import rounded
from billing.rating.periods import Period, month_of, period_of, read_month
from billing.reading.agreements import agreements_of
from tenants.access import Actor
from tenants.errors import Refused

HOUR = timedelta(hours=1)
UNITS = {"start_time": "starts", "gpu_availability": "GPU-hours"}


def plain(number: Decimal | Fraction) -> str:
    return f"{rounded(number, 4).normalize():,f}"


@dataclass(frozen=True, slots=True)
class Result:
    level: ServiceLevel
    month: date
    terms: Promised  # as they were in that month
    budget: Budget

    @property
    def unit(self) -> str:
        return UNITS.get(self.level.indicator, "requests")

    @property
    def attainment(self) -> Decimal | None:
        """Rounded down, so that a miss never looks like the objective."""
        exact = self.budget.attainment
        return None if exact is None else Decimal(floor(exact * 10_000)).scaleb(-4)

    def figures(self) -> dict[str, Decimal]:
        budget = self.budget
        exact = {"total": budget.month.total, "bad": budget.month.bad, "budget": budget.allowed}
        exact |= {"budget_left": budget.left, "budget_used": budget.used, "burn_rate": budget.burn_rate}
        return {name: rounded(value, 3) for name, value in exact.items()}

    def __str__(self) -> str:
        within = f" within {plain(self.terms.threshold_seconds)} s" if self.terms.threshold_seconds else ""
        got = "nothing measured" if self.attainment is None else f"{plain(self.attainment)}%{within}"
        return f"{self.level}, {self.month:%Y-%m}: {got}, against {plain(self.terms.objective)}%"


def this_month() -> date:
    return month_of(timezone.now(), settings.BILLING_ZONE)


def month_named(text: str) -> date:
    try:
        return read_month(text) if text else this_month()
    except ValueError as error:
        raise Refused(str(error), "month") from None


def all_levels() -> QuerySet[ServiceLevel]:
    return ServiceLevel.objects.select_related("contract__tenant").prefetch_related("former")


def require_billing(actor: Actor) -> None:
    if not actor.is_staff:
        actor.require("view_billing", actor.member_of)


def visible_levels(actor: Actor) -> QuerySet[ServiceLevel]:
    require_billing(actor)
    return all_levels()


def covering(month: date) -> Q:
    return Q(since__lte=month) & (Q(until=None) | Q(until__gt=month))


def questions_for(levels: Sequence[ServiceLevel], month: date, now: datetime) -> list[Question]:
    """For those whose contract ran in the month, by its term as it stood at the month's end."""
    if not levels:
        return []
    whole = period_of(month, settings.BILLING_ZONE)
    agreements = agreements_of({level.contract.tenant for level in levels})
    terms = {a.id: a.term_at(min(now, whole.end)) for theirs in agreements.values() for a in theirs}
    return [
        Question(level, level.terms_in(month).threshold_seconds, period)
        for level in levels
        if level.since <= month < (level.until or date.max)
        if (period := whole.overlap(terms[level.contract_id]))
    ]


def last_hour(questions: Sequence[Question], now: datetime) -> list[Count]:
    """Nothing, for a period that is over."""
    hours = {
        n: question._replace(period=Period(max(question.period.start, now - HOUR), now))
        for n, question in enumerate(questions)
        if now in question.period
    }
    counts = dict(zip(hours, count(list(hours.values()), now), strict=True))
    return [counts.get(n, Count()) for n in range(len(questions))]


def results_of(levels: Iterable[ServiceLevel], month: date) -> list[Result]:
    """A level that doesn't cover the month has none."""
    now = timezone.now()
    questions = questions_for(list(levels), month, now)
    return [
        Result(level, month, terms := level.terms_in(month), Budget(Fraction(terms.objective), whole, hour))
        for (level, *_), whole, hour in zip(
            questions, count(questions, now), last_hour(questions, now), strict=True
        )
    ]
