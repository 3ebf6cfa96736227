"""How often pages may be asked for. Each process counts for itself, so this holds while Redis is away."""

import math
import threading
import time
from collections import Counter
from collections.abc import Callable

from django.conf import settings
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render

WINDOW_SECONDS = 60
MOST_CALLERS = 100_000
# The API has its own limit. A proxy that was refused a probe would take the process for dead.
UNCOUNTED = ("/api/", "/healthz", "/livez", "/readyz", "/metrics")


class Tally:
    """Each caller's count in the present minute."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock, self._lock = clock, threading.Lock()
        self._counts: Counter[str] = Counter()
        self._ends = clock() + WINDOW_SECONDS

    def count(self, caller: str) -> int:
        with self._lock:
            if (now := self._clock()) >= self._ends or len(self._counts) >= MOST_CALLERS:
                self._counts.clear()
                self._ends = now + WINDOW_SECONDS
            self._counts[caller] += 1
            return self._counts[caller]

    @property
    def seconds_left(self) -> int:
        return max(1, math.ceil(self._ends - self._clock()))


def pages_a_minute(
    get_response: Callable[[HttpRequest], HttpResponse],
) -> Callable[[HttpRequest], HttpResponse]:
    """By person, because a whole campus may share an address. Strangers are counted by address."""
    tally = Tally()

    def middleware(request: HttpRequest) -> HttpResponse:
        if request.path_info.startswith(UNCOUNTED):
            return get_response(request)
        caller = str(request.user.pk or f"at:{request.META.get('REMOTE_ADDR')}")
        if tally.count(caller) <= settings.PAGE_REQUESTS_PER_MINUTE:
            return get_response(request)
        response = render(request, "429.html", status=429)
        response["Retry-After"] = tally.seconds_left
        return response

    return middleware
