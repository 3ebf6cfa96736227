"""The content security policy. docs/security.md says why the admin's and the API's are looser."""

import re
from collections.abc import Callable

from django.conf import settings
from django.http import HttpRequest, HttpResponse

STRICT = {
    "default-src": "'none'",
    "script-src": "'self'",
    # Gauges and brands are `style` attributes. The second line keeps out <style> elements.
    "style-src": "'self' 'unsafe-inline'",
    "style-src-elem": "'self'",
    "img-src": "'self'",
    "font-src": "'self'",
    "connect-src": "'self'",
    "form-action": "'self'",
    "base-uri": "'none'",
    "frame-ancestors": "'none'",
}
# Unfold and Swagger UI write <style> elements, and have pictures inside their style sheets.
LIBRARIES = STRICT | {"style-src-elem": "'self' 'unsafe-inline'", "img-src": "'self' data:"}
# Unfold's Alpine.js compiles the expressions in its attributes.
ALPINE = LIBRARIES | {"script-src": "'self' 'unsafe-eval'"}
# Viewing a portal as staff is a form that redirects to the tenant's host, which may be any domain.
ONWARD = ALPINE | {"form-action": "'self' https: http:"}
LOOKING = re.compile(r"/admin/tenants/tenant/\d+/look/")

PORTAL, API_DOCS, ADMIN, ADMIN_LOOKING = (
    "; ".join(f"{directive} {sources}" for directive, sources in policy.items())
    for policy in (STRICT, LIBRARIES, ALPINE, ONWARD)
)
PERMISSIONS = "camera=(), geolocation=(), microphone=(), payment=(), usb=()"


def _policy_for(request: HttpRequest) -> str:
    if request.path_info.startswith("/admin/") and not getattr(request, "tenant", None):
        return ADMIN_LOOKING if LOOKING.fullmatch(request.path_info) else ADMIN
    return API_DOCS if request.path_info == "/api/v1/" else PORTAL


def content_security(
    get_response: Callable[[HttpRequest], HttpResponse],
) -> Callable[[HttpRequest], HttpResponse]:
    """A view that has set a policy of its own, as a download does, keeps it."""

    def middleware(request: HttpRequest) -> HttpResponse:
        response = get_response(request)
        if not (settings.DEBUG and response.status_code in (404, 500)):  # Django's debug pages are inline
            response.headers.setdefault("Content-Security-Policy", _policy_for(request))
        response.headers.setdefault("Permissions-Policy", PERMISSIONS)
        return response

    return middleware
