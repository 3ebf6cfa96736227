"""Every page of a tenant's portal checks the membership and enters the tenant's scope first."""

from collections.abc import Callable
from functools import wraps
from typing import Any

from django.contrib import messages
from django.contrib.auth import logout
from django.contrib.auth.views import redirect_to_login
from django.http import Http404, HttpResponseNotAllowed, HttpResponseRedirect, JsonResponse
from django.http.response import HttpResponseBase
from django.shortcuts import render
from django.urls import reverse
from django.utils.http import url_has_allowed_host_and_scheme
from django.views.decorators.cache import never_cache
from django_htmx.http import HttpResponseClientRefresh
from django_htmx.middleware import HtmxDetails

from portal.accounts.sessions import actor_in
from portal.hosts import HostRequest
from tenants.access import Actor
from tenants.errors import Forbidden, NotFound, Refused
from tenants.models import Tenant

View = Callable[..., HttpResponseBase]


class PageRequest(HostRequest):
    tenant: Tenant
    actor: Actor
    htmx: HtmxDetails


def _turn_away(request: PageRequest) -> HttpResponseBase:
    if request.user.is_authenticated:
        logout(request)  # their last role is gone, and the sign-in page would send them straight back
    if request.htmx:
        return HttpResponseClientRefresh()
    return redirect_to_login(request.get_full_path() if request.method == "GET" else reverse("home"))


def _show_refusal(request: PageRequest, error: Refused) -> HttpResponseBase:
    if request.headers.get("Accept") == "application/json":
        return JsonResponse({"error": str(error)}, status=error.status)
    if isinstance(error, NotFound):
        raise Http404 from None
    back = request.headers.get("Referer", "")
    from_a_button = request.method == "POST" and url_has_allowed_host_and_scheme(back, request.get_host())
    if from_a_button and not isinstance(error, Forbidden):
        messages.error(request, str(error))
        return HttpResponseRedirect(back)
    return render(request, "pages/refused.html", {"error": error}, status=error.status)


def page(*methods: str) -> Callable[[View], View]:
    """The view gets a PageRequest, and must render before it returns: the scope ends with it."""
    allowed = (*methods, "HEAD") if "GET" in methods else methods

    def decorate(view: View) -> View:
        @never_cache
        @wraps(view)
        def door(request: Any, **parameters: object) -> HttpResponseBase:
            if request.tenant is None:
                raise Http404
            actor = actor_in(request.session, request.tenant, request.user)
            if actor is None:
                return _turn_away(request)
            if request.method not in allowed:
                return HttpResponseNotAllowed(allowed)
            request.actor = actor
            with actor.scope():
                try:
                    return view(request, **parameters)
                except Refused as error:
                    return _show_refusal(request, error)

        return door

    return decorate
