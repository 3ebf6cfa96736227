"""Each tenant's portal has a host of its own. Every other allowed host is the operator's."""

from collections.abc import Callable

from django.conf import settings
from django.core.exceptions import BadRequest
from django.http import Http404, HttpRequest, HttpResponse
from django.http.request import split_domain_port, validate_host
from django_scopes import scopes_disabled

from tenants.access import Actor
from tenants.api.error_shape import json_error
from tenants.models import Tenant, User

ADMIN_PATH = "/admin/"


class HostRequest(HttpRequest):
    tenant: Tenant | None


class UnknownHost(Http404):
    pass


def tenant_at(host: str) -> Tenant | None:
    """None on the operator's host. Raises Http404 on a tenant's host that has no tenant."""
    domain = split_domain_port(host)[0]
    open_tenants = Tenant.objects.exclude(state=Tenant.State.OFFBOARDED)
    if not validate_host(domain, settings.OWN_HOSTS):
        if domain and (tenant := open_tenants.filter(domain=domain).first()):
            return tenant
        raise UnknownHost("Moorage doesn't answer to this host.")
    slug = domain.removesuffix(f".{settings.DOMAIN}")
    if slug == domain:
        return None
    tenant = open_tenants.filter(slug=slug).first()
    if tenant is None:
        raise Http404("There is no portal at this address.")
    return tenant


def actor_at(tenant: Tenant | None, user: object) -> Actor | None:
    """A tenant's host admits its members, and the operator's admits staff."""
    if not isinstance(user, User):
        return None
    return Actor.member(user, tenant) if tenant else Actor.staff(user)


def tenant_by_host(
    get_response: Callable[[HttpRequest], HttpResponse],
) -> Callable[[HostRequest], HttpResponse]:
    def middleware(request: HostRequest) -> HttpResponse:
        request.tenant = None  # the page that says 404 looks at it too
        if "\0" in request.path or "%00" in request.META.get("QUERY_STRING", ""):
            message = "A NUL character is in the address."  # PostgreSQL can't compare with one
            if request.path.startswith("/api/"):
                return json_error(400, "invalid", message)
            raise BadRequest(message)
        try:
            request.tenant = tenant_at(request.get_host())
        except UnknownHost as error:
            raise BadRequest(str(error)) from None
        return get_response(request)

    return middleware


def admin_for_staff(
    get_response: Callable[[HttpRequest], HttpResponse],
) -> Callable[[HostRequest], HttpResponse]:
    """The admin's door. It is middleware so that the scope also covers a response that renders late."""

    def middleware(request: HostRequest) -> HttpResponse:
        if not f"{request.path_info}/".startswith(ADMIN_PATH):
            return get_response(request)
        if request.tenant:
            raise Http404("The admin is on the operator's host.")
        if actor_at(None, request.user) is None:
            return get_response(request)  # with no scope, so the admin can only send them to sign in
        with scopes_disabled():
            return get_response(request)

    return middleware
