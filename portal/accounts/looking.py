import time

from django.conf import settings
from django.contrib.auth import login, logout
from django.http import Http404, HttpResponse
from django.shortcuts import redirect
from django.views.decorators.cache import never_cache
from django.views.decorators.http import require_GET

from portal.accounts.sessions import LOOKING_UNTIL
from portal.hosts import HostRequest
from tenants.actions.looking import LOOK_SECONDS, redeem_ticket


@never_cache
@require_GET
def look(request: HostRequest) -> HttpResponse:
    staff = request.tenant and redeem_ticket(request.tenant, request.GET.get("ticket", ""))
    if not staff:
        raise Http404
    logout(request)
    login(request, staff, settings.AUTHENTICATION_BACKENDS[0])
    request.session[LOOKING_UNTIL] = time.time() + LOOK_SECONDS
    request.session.set_expiry(LOOK_SECONDS)
    return redirect("home")
