"""A tenant's pages are in their viewer's time zone and language. The API and the admin are in neither."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager

from django.conf import settings
from django.http import HttpRequest, HttpResponse, parse_cookie
from django.utils import timezone, translation

from portal.hosts import HostRequest
from tenants.access import Actor
from tenants.zones import zone_named

ZONE_COOKIE = "zone"  # static/portal/zone.js sets it


@contextmanager
def reading_as(user: object, cookies: Mapping[str, str], browsers_language: str | None) -> Iterator[None]:
    """What the user has chosen, and otherwise what their browser says."""
    zone = zone_named(getattr(user, "time_zone", "")) or zone_named(cookies.get(ZONE_COOKIE, ""))
    chosen = getattr(user, "language", "")
    with (
        timezone.override(zone),
        translation.override(chosen if chosen in dict(settings.LANGUAGES) else browsers_language),
    ):
        yield


def reading_on_socket(actor: Actor, headers: Iterable[tuple[bytes, bytes]]) -> AbstractContextManager[None]:
    if actor.tenant is None:
        return reading_as(None, {}, settings.LANGUAGE_CODE)
    sent = {name: value.decode("latin-1") for name, value in headers}
    request = HttpRequest()
    request.COOKIES = parse_cookie(sent.get(b"cookie", ""))
    request.META["HTTP_ACCEPT_LANGUAGE"] = sent.get(b"accept-language", "")
    return reading_as(actor.user, request.COOKIES, translation.get_language_from_request(request))


def as_the_viewer_reads(
    get_response: Callable[[HostRequest], HttpResponse],
) -> Callable[[HostRequest], HttpResponse]:
    def middleware(request: HostRequest) -> HttpResponse:
        if request.tenant is None or request.path_info.startswith("/api/"):
            reading = reading_as(None, {}, settings.LANGUAGE_CODE)
        else:
            reading = reading_as(request.user, request.COOKIES, translation.get_language())
        with reading:
            response = get_response(request)
            response.headers.setdefault("Content-Language", str(translation.get_language()))
        return response

    return middleware
