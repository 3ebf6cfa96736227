"""Who is at the other end of a WebSocket. Nothing is remembered, so each look is a fresh check."""

from collections.abc import Mapping
from importlib import import_module
from typing import Any
from urllib.parse import urlsplit

from django.conf import settings
from django.contrib.auth import get_user
from django.http import Http404, HttpRequest, parse_cookie

from portal.accounts.sessions import actor_in
from portal.hosts import tenant_at
from tenants.access import Actor


def _actor_on(scope: Mapping[str, Any]) -> Actor | None:
    headers = {name.decode("latin-1"): value.decode("latin-1") for name, value in scope["headers"]}
    host = headers.get("host", "")
    # Tenants' hosts are one site to a browser, so SameSite would let one's page open another's socket.
    same_origin = headers.get("origin") == f"{urlsplit(settings.URL_BASE).scheme}://{host}"
    if not same_origin:
        return None
    try:
        tenant = tenant_at(host)
    except Http404:
        return None
    request = HttpRequest()
    key = parse_cookie(headers.get("cookie", "")).get(settings.SESSION_COOKIE_NAME)
    request.session = import_module(settings.SESSION_ENGINE).SessionStore(key)
    return actor_in(request.session, tenant, get_user(request))


def member_on(scope: Mapping[str, Any]) -> Actor | None:
    actor = _actor_on(scope)
    return actor if actor and actor.tenant else None


def staff_on(scope: Mapping[str, Any]) -> Actor | None:
    actor = _actor_on(scope)
    return actor if actor and actor.is_staff else None
