"""What a session is good for: one host, perhaps only for looking, and for staff only with a second factor."""

import time
from collections.abc import Callable

from allauth.mfa.signals import authenticator_added, authenticator_used
from allauth.mfa.utils import is_mfa_enabled
from django.conf import settings
from django.contrib.auth import logout
from django.contrib.auth.signals import user_logged_in
from django.contrib.sessions.backends.base import SessionBase
from django.dispatch import receiver
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.urls import reverse
from django.utils.http import urlencode
from django.utils.translation import gettext as _

from portal.hosts import HostRequest, actor_at
from tenants.access import Actor
from tenants.models import Tenant, User

BOUND_TO, PROVIDER, LOOKING_UNTIL, SECOND_FACTOR = "bound_to", "provider", "looking_until", "second_factor"
OPERATOR = 0  # stands for the operator's host, where a tenant's id would be
SAFE_METHODS = ("GET", "HEAD", "OPTIONS")
# They concern the account in every tenant, which one tenant's provider doesn't speak for.
LOCAL_ONLY = ("/accounts/password/change/", "/accounts/2fa/", "/accounts/reauthenticate/")
BEFORE_SECOND_FACTOR = (
    "/accounts/2fa/reauthenticate/",
    "/accounts/2fa/totp/activate/",
    "/accounts/logout/",
    "/accounts/reauthenticate/",
    "/api/",
    "/favicon",
)


@receiver(user_logged_in)
def bind_to_host(request: HttpRequest, **_details: object) -> None:
    if hasattr(request, "tenant"):
        request.session[BOUND_TO] = request.tenant.pk if request.tenant else OPERATOR


@receiver([authenticator_used, authenticator_added])
def note_second_factor(request: HttpRequest, user: User, **_details: object) -> None:
    request.session[SECOND_FACTOR] = user.pk


def _belongs(session: SessionBase, tenant: Tenant | None) -> bool:
    return session.get(BOUND_TO) in (None, tenant.pk if tenant else OPERATOR)


def _lacks_second_factor(session: SessionBase, user: User) -> bool:
    return settings.STAFF_MFA and session.get(SECOND_FACTOR) != user.pk


def actor_in(session: SessionBase, tenant: Tenant | None, user: object) -> Actor | None:
    """Who a session acts as on a host, if anyone."""
    if not isinstance(user, User) or not _belongs(session, tenant):
        return None
    if LOOKING_UNTIL in session:
        may_look = tenant and Actor.staff(user) and time.time() < session[LOOKING_UNTIL]
        return Actor(user, tenant, onlooker=True) if may_look else None
    if tenant is None and _lacks_second_factor(session, user):
        return None
    return actor_at(tenant, user)


def _forbid(request: HttpRequest, why: str) -> HttpResponse:
    return render(request, "account/forbidden.html", {"why": why}, status=403)


def _objection(request: HostRequest, user: User) -> HttpResponse | None:
    session, path = request.session, request.path_info
    if not _belongs(session, request.tenant):
        logout(request)
    elif LOOKING_UNTIL in session:
        if actor_in(session, request.tenant, user) is None:
            logout(request)
        elif path not in (reverse("account_logout"), reverse("look")) and (
            request.method not in SAFE_METHODS or path.startswith("/accounts/")
        ):
            return _forbid(request, _("You are viewing this portal as staff, and can change nothing in it."))
    elif PROVIDER in session and path.startswith(LOCAL_ONLY):
        return _forbid(
            request, _("You signed in through your institution. Sign in with a password to change this.")
        )
    elif (
        request.tenant is None
        and user.is_staff
        and _lacks_second_factor(session, user)
        and not path.startswith(BEFORE_SECOND_FACTOR)
    ):
        step = reverse("mfa_reauthenticate" if is_mfa_enabled(user) else "mfa_activate_totp")
        return redirect(f"{step}?{urlencode({'next': request.get_full_path()})}")
    return None


def sessions_in_their_place(
    get_response: Callable[[HttpRequest], HttpResponse],
) -> Callable[[HostRequest], HttpResponse]:
    """Middleware, so that no view can forget it."""

    def middleware(request: HostRequest) -> HttpResponse:
        user = request.user
        return (isinstance(user, User) and _objection(request, user)) or get_response(request)

    return middleware
