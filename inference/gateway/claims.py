"""A request's claim on a budget and a slot, in the forms that exchange.lua takes and gives."""

from enum import IntEnum
from typing import NamedTuple, Self

from inference.gateway.directory import NO_CAP, Grant, Route
from inference.gateway.records import Outcome, Record
from inference.windows import DAY, week_of

# The call, its project, day, cost and key, its tokens beyond the estimate, and the key's limit on those.
Release = tuple[str, str, int, int, int, int, int]
Choices = tuple[str | int, ...]  # each replica's id, then its concurrency
UNLIMITED = 10**9


class Verdict(IntEnum):
    GRANTED = 0
    BUSY = 1
    HELD = 2  # it fits the budget, but not beside the project's other requests
    DAY_SPENT = 3
    WEEK_SPENT = 4
    TOO_MANY_REQUESTS = 5
    TOO_MANY_TOKENS = 6


class Answer(NamedTuple):
    """What is left is -1 where there is no limit."""

    verdict: int
    detail: int  # which of the choices was granted, or how many ms a rate limit lasts
    tokens: int
    free_slots: int
    budget_left: int
    requests_left: int
    tokens_left: int


class Claim:
    """It holds `fixed`, and `each` for as many output tokens from `least` to `most` as there is room for."""

    __slots__ = (
        *("amount", "chat", "continues", "counted", "each", "fixed", "grant", "id", "input"),
        *("least", "most", "replica", "route", "started", "tokens"),
    )

    def __init__(self, call: str, grant: Grant, route: Route) -> None:
        self.id, self.grant, self.route = call, grant, route
        self.fixed = self.each = self.least = self.most = 0
        self.input = 0  # an estimate, in tokens
        self.chat, self.continues = "", False
        self.counted = False  # against its key's rate limits
        self.replica, self.started, self.tokens, self.amount = "", 0.0, 0, 0

    def _note(self) -> str:
        grant, route = self.grant, self.route
        endpoint = 0 if route.service_of else route.id
        costs = f"{route.input_cost} {route.output_cost}"
        return f"{grant.account.project} {grant.key} {endpoint} {int(self.started)} {self.input} {costs}"

    def asking(self, choices: Choices, now: float) -> tuple[object, ...]:
        grant, account, day = self.grant, self.grant.account, int(now // DAY)
        day_cap, week_cap = account.day.of(day), account.week.of(week_of(day))
        self.started = now
        first = not self.counted
        return (
            self.id,
            str(account.project),
            day,
            day_cap,
            week_cap,
            self.fixed,
            self.each,
            self.least,
            self.most,
            str(self.route.id),
            choices,
            self.chat,
            self.continues,
            self._note(),
            grant.key,
            grant.requests_per_minute * first,
            grant.tokens_per_minute * first,
            self.input,
        )

    def restoring(self) -> tuple[object, ...]:
        """The same hold again, whatever the limits say: the request is already being answered."""
        head = (self.id, str(self.grant.account.project), int(self.started // DAY), NO_CAP, NO_CAP)
        return (
            *head,
            self.amount,
            0,
            0,
            0,
            "",
            (self.replica, UNLIMITED),
            "",
            False,
            self._note(),
            0,
            0,
            0,
            0,
        )

    def releasing(self, record: Record | None) -> Release:
        grant = self.grant
        return (
            self.id,
            str(grant.account.project),
            int(self.started // DAY),
            record.milliunits if record else 0,
            grant.key,
            record.input_tokens + record.output_tokens - self.input if record else 0,
            grant.tokens_per_minute,
        )


class Note(NamedTuple):
    """A hold as Redis keeps it: enough to end it without its gateway."""

    call: str
    project: int
    key: int
    endpoint: int  # 0 for a service, whose requests cost nothing
    started: int
    input: int
    input_cost: int
    output_cost: int

    @classmethod
    def read(cls, call: str, text: str) -> Self:
        _amount, _replica, *numbers = text.split()
        return cls(call, *map(int, numbers))

    def releasing(self, cost: int = 0) -> Release:
        return self.call, str(self.project), self.started // DAY, cost, 0, 0, 0

    def lapse(self, output: int) -> tuple[Release, Record | None]:
        if not self.endpoint:
            return self.releasing(), None
        cost = self.input * self.input_cost + output * self.output_cost
        who = (self.call, self.project, self.key, self.endpoint)
        return self.releasing(cost), Record(
            *who, self.started, 0, None, Outcome.LAPSED, self.input, output, cost, True
        )
