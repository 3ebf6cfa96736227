"""The pages that someone passes on their way in through a provider."""

import logging
import secrets
import time
from collections.abc import Callable
from dataclasses import asdict
from functools import wraps
from typing import Any

from allauth.mfa.utils import is_mfa_enabled
from django.conf import settings
from django.contrib.auth import login, logout
from django.http import Http404, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.urls import reverse
from django.utils.crypto import constant_time_compare
from django.utils.http import urlencode
from django.utils.translation import gettext as _
from django.views.decorators.cache import never_cache
from django.views.decorators.http import require_GET, require_http_methods
from django_scopes import scope

from portal.accounts.sessions import BOUND_TO, PROVIDER, actor_in
from portal.hosts import HostRequest
from portal.signin.exchange import STATES, Departure, Exchange
from portal.signin.sessions import IDENTITY
from tenants.errors import Forbidden, Refused
from tenants.identity.arrivals import CONFIRM_MINUTES, Unproved, arrive, ask_by_mail, known_identity
from tenants.identity.claims import Person, read_person, text
from tenants.models import User
from tenants.models.identities import Identity, Provider

log = logging.getLogger(__name__)

PENDING = "pending_identity"
BEGUN_SECONDS = 900
LOGIN_SECONDS = 12 * 3600  # after which the provider is asked again

View = Callable[..., HttpResponse]


def at_provider(view: View) -> View:
    """Finds the provider among those of the host's tenant, and shows a refusal as a page."""

    @never_cache
    @wraps(view)
    def door(request: HostRequest, slug: str) -> HttpResponse:
        if request.tenant is None:
            raise Http404
        with scope(tenant=request.tenant):
            provider = get_object_or_404(Provider.objects.select_related("tenant"), slug=slug, enabled=True)
            try:
                return view(request, provider)
            except Refused as error:
                log.warning("A sign-in through %s was refused: %s", provider, error)
                return render(request, "signin/refused.html", {"error": error}, status=error.status)

    return door


def _local_user(request: HostRequest) -> User | None:
    """The member who is signed in here with their own password, if there is one."""
    actor = actor_in(request.session, request.tenant, request.user)
    return actor.user if actor and not actor.onlooker and PROVIDER not in request.session else None


def _sign_in(request: HostRequest, identity: Identity, destination: str) -> HttpResponse:
    logout(request)  # nothing that an earlier login earned carries over
    login(request, identity.user, settings.AUTHENTICATION_BACKENDS[0])
    request.session[PROVIDER] = identity.provider_id
    request.session[BOUND_TO] = identity.provider.tenant_id
    request.session[IDENTITY] = [identity.pk, identity.epoch, time.time() + LOGIN_SECONDS]
    request.session.set_expiry(LOGIN_SECONDS)
    return redirect(destination if destination.startswith(("/", "http:", "https:")) else "home")


def _await_proof(request: HostRequest, provider: Provider, person: Person, **details: str) -> None:
    until = time.time() + CONFIRM_MINUTES * 60
    request.session[PENDING] = {"provider": provider.pk, "person": asdict(person), "until": until, **details}


def _ask_by_mail(
    request: HostRequest, provider: Provider, person: Person, email: str, destination: str
) -> HttpResponse:
    home = provider.tenant.home_url
    if request.get_host().partition(":")[0].lower() == provider.tenant.domain:
        # The tenant may run its own domain, so the link leads to ours, and the session must be there too.
        query = {"next": destination} if destination.startswith("/") else None
        return redirect(home + reverse("provider-start", args=[provider.slug], query=query))
    user, code = User.objects.filter(email=email).first(), secrets.token_urlsafe(32)
    # A mailbox must not stand in for a second factor.
    guarded = user is not None and (user.is_staff or is_mfa_enabled(user))
    link = f"{home}{reverse('provider-confirm', args=[provider.slug])}?{urlencode({'code': code})}"
    ask_by_mail(provider, person, email, "" if guarded else link)
    _await_proof(request, provider, person, email=email, code=code, next=destination)
    return render(request, "signin/mailed.html", {"email": email, "minutes": CONFIRM_MINUTES})


def _take_state(request: HostRequest, provider: Provider) -> dict[str, Any]:
    begun = request.session.get(STATES, {}).pop(request.GET.get("state", ""), None)
    if begun is not None:
        request.session.save()  # now, so that it is used up whatever happens next
    if not begun or begun["provider"] != provider.pk or time.time() > begun["added_on"] + BEGUN_SECONDS:
        raise Refused(_("This sign-in was not begun in this browser, or it took too long."))
    return begun


@require_GET
@at_provider
def start(request: HostRequest, provider: Provider) -> HttpResponse:
    return Departure(provider).redirect(request)


@require_GET
@at_provider
def callback(request: HostRequest, provider: Provider) -> HttpResponse:
    begun = _take_state(request, provider)
    if request.GET.get("iss", provider.issuer) != provider.issuer:
        raise Forbidden(_("The answer came from another issuer."))
    if "error" in request.GET or not request.GET.get("code"):
        why = text(request.GET.get("error_description") or request.GET.get("error"))[:300] or "-"
        message = _("%(provider)s did not sign you in. It said: %(why)s")
        raise Forbidden(message % {"provider": provider.name, "why": why})
    person = read_person(provider, Exchange(provider).claims(request, begun), begun["added_on"])
    user, known = _local_user(request), known_identity(provider, person)
    if user and (known is None or (known.user == user and not known.confirmed)):
        _await_proof(request, provider, person, email=user.email, code="", next=begun["next"])
        return redirect("provider-confirm", provider.slug)
    try:
        return _sign_in(request, arrive(provider, person), begun["next"])
    except Unproved as unproved:
        return _ask_by_mail(request, provider, person, unproved.email, begun["next"])


def _proved(request: HostRequest, provider: Provider) -> dict[str, Any]:
    """The proof counts only in the browser that signed in, or a victim's click would link a stranger."""
    pending, user = request.session.get(PENDING), _local_user(request)
    if pending and pending["provider"] == provider.pk and time.time() < pending["until"]:
        by_mail = pending["code"] and constant_time_compare(request.GET.get("code", ""), pending["code"])
        if by_mail or (not pending["code"] and user and user.email == pending["email"]):
            return pending
    raise Refused(
        _(
            "This link has expired, or was opened in another browser than the one that you signed in with. "
            "If you did not just sign in, do nothing, and give the link to nobody."
        )
    )


@require_http_methods(["GET", "POST"])
@at_provider
def confirm(request: HostRequest, provider: Provider) -> HttpResponse:
    pending = _proved(request, provider)
    person = Person(**pending["person"])
    if request.method == "GET":
        context = {"provider": provider, "person": person, "email": pending["email"]}
        return render(request, "signin/confirm.html", context)
    del request.session[PENDING]
    return _sign_in(request, arrive(provider, person, proved=pending["email"]), pending["next"])
