"""One endpoint in one gateway: its replicas, its line, and how it has been doing."""

from collections.abc import Collection
from time import monotonic

from inference.gateway.claims import Choices
from inference.gateway.directory import Route, Target
from inference.gateway.lines import Line
from inference.gateway.links import Link

RECENT_SECONDS = 10
SMOOTHING = 0.1
USUAL_PACE = 20.0


class Desk:
    def __init__(self, route: Route) -> None:
        self.line = Line()
        self._links: dict[Target, Link] = {}
        self.ready: tuple[Link, ...] = ()
        self._choices: Choices = ()
        self._ready_since = self._timed_at = self._first_byte_ms = 0.0
        self.calls = 0  # that are waiting or being answered
        self.used = False  # since the last report
        # The most by which a prompt's tokens have passed its bytes. By project, so none can raise another's.
        self.template_tokens: dict[int, int] = {}
        self.tokens_a_second = USUAL_PACE  # of whole answers, to estimate one that is abandoned
        self.update(route)

    def update(self, route: Route) -> None:
        self.route = route
        for target in self._links.keys() - set(route.targets):
            self._links.pop(target).retire()
        for target in route.targets:
            if target not in self._links:
                self._links[target] = Link(target, self._review)
        self._review()
        if route.failing:
            self.line.call_all()

    def _review(self) -> None:
        now, ready = monotonic(), tuple(link for link in self._links.values() if link.ready)
        if not self.ready:
            self._ready_since = now
        self.ready, self._choices = ready, _flat(ready)
        if ready:
            self.line.call_next(1, now)

    def choices(self, avoid: Collection[Link]) -> tuple[tuple[Link, ...], Choices]:
        if avoid and (others := tuple(link for link in self.ready if link not in avoid)):
            return others, _flat(others)
        return self.ready, self._choices

    def time_first_byte(self, arrived: float, now: float) -> None:
        """A cold start says nothing of whether the replicas are enough."""
        if arrived >= self._ready_since:
            weight = 1 if now - self._timed_at > RECENT_SECONDS else SMOOTHING
            self._first_byte_ms += weight * (1000 * (now - arrived) - self._first_byte_ms)
            self._timed_at = now

    def time_answer(self, tokens: int, seconds: float) -> None:
        self.tokens_a_second += SMOOTHING * (tokens / max(seconds, 0.001) - self.tokens_a_second)

    @property
    def down(self) -> bool:
        return any(link.down for link in self.ready)

    def report(self, now: float) -> tuple[int, int, float, float, bool]:
        recent = now - self._timed_at <= RECENT_SECONDS
        return self.route.id, *self.line.pressure(now), self._first_byte_ms if recent else 0, self.down

    def close(self) -> None:
        while self._links:
            self._links.popitem()[1].retire()
        self.line.call_all()


def _flat(links: tuple[Link, ...]) -> Choices:
    return tuple(value for link in links for value in (link.target.id, link.target.concurrency))
