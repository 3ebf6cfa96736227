"""How often pages may be asked for, and tokens tried. Each process counts for itself, without Redis."""

import math
import threading
import time
from collections import Counter
from collections.abc import Callable

from django.conf import settings
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render

from tenants.api.error_shape import json_error

WINDOW_SECONDS = 60
MOST_CALLERS = 100_000
# A proxy that was refused a probe would take the process for dead.
UNCOUNTED = ("/healthz", "/livez", "/readyz", "/metrics")


class Tally:
    """Each caller's count in the present minute."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock, self._lock = clock, threading.Lock()
        self._counts: Counter[str] = Counter()
        self._ends = clock() + WINDOW_SECONDS

    def count(self, caller: str, more: int = 1) -> int:
        with self._lock:
            if (now := self._clock()) >= self._ends or len(self._counts) >= MOST_CALLERS:
                self._counts.clear()
                self._ends = now + WINDOW_SECONDS
            self._counts[caller] += more
            return self._counts[caller]

    @property
    def seconds_left(self) -> int:
        return max(1, math.ceil(self._ends - self._clock()))


def _refusals_a_minute(
    get_response: Callable[[HttpRequest], HttpResponse],
) -> Callable[[HttpRequest], HttpResponse]:
    """The API counts a request only once it knows the token, and each unknown one costs a query.

    Tokens that have worked here go on working, because a whole campus may share the address.
    """
    refusals, worked = Tally(), set[int]()

    def middleware(request: HttpRequest) -> HttpResponse:
        address, token = str(request.META.get("REMOTE_ADDR")), hash(request.META.get("HTTP_AUTHORIZATION"))
        if token not in worked and refusals.count(address, 0) >= settings.PAGE_REQUESTS_PER_MINUTE:
            message = "Too many requests from this address had no valid token. Try again in a minute."
            refusal = json_error(429, "throttled", message)
            refusal["Retry-After"] = refusals.seconds_left
            return refusal
        response = get_response(request)
        if response.status_code == 401:
            refusals.count(address)
            worked.discard(token)
        elif response.status_code < 300:
            if len(worked) >= MOST_CALLERS:
                worked.clear()
            worked.add(token)
        return response

    return middleware


def pages_a_minute(
    get_response: Callable[[HttpRequest], HttpResponse],
) -> Callable[[HttpRequest], HttpResponse]:
    """By person, because a whole campus may share an address. Strangers are counted by address."""
    tally, api = Tally(), _refusals_a_minute(get_response)

    def middleware(request: HttpRequest) -> HttpResponse:
        if request.path_info.startswith("/api/"):
            return api(request)
        if request.path_info.startswith(UNCOUNTED):
            return get_response(request)
        caller = str(request.user.pk or f"at:{request.META.get('REMOTE_ADDR')}")
        if tally.count(caller) <= settings.PAGE_REQUESTS_PER_MINUTE:
            return get_response(request)
        response = render(request, "429.html", status=429)
        response["Retry-After"] = tally.seconds_left
        return response

    return middleware
