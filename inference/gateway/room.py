"""The memory that large requests and answers take while they wait, shared out between tenants."""

from collections import Counter

from inference.gateway.refusals import Refusal

MOST_BYTES, MOST_FOR_A_TENANT = 500_000_000, 150_000_000
SMALL_BYTES = 100_000  # the queues' lengths bound these


class Room:
    def __init__(self) -> None:
        self._taken: Counter[int] = Counter()
        self._total = 0

    def add(self, tenant: int, size: int) -> None:
        self._taken[tenant] += size
        self._total += size

    def check(self, tenant: int, size: int) -> None:
        """A tenant with no room left can ask for nothing, since a small request may get a large answer."""
        if self._taken[tenant] > MOST_FOR_A_TENANT or (size and self._total > MOST_BYTES):
            message = "Too many large requests and answers are under way. Try again shortly."
            raise Refusal(503, "overloaded", message, retry_after=2)
