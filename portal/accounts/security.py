from allauth.mfa.models import Authenticator
from django.conf import settings
from django.contrib.auth.decorators import login_required
from django.http import HttpResponse
from django.shortcuts import render
from django.views.decorators.cache import never_cache
from django.views.decorators.http import require_safe

from portal.accounts.sessions import PROVIDER
from portal.hosts import HostRequest


@never_cache
@login_required
@require_safe
def security(request: HostRequest) -> HttpResponse:
    held = {row.type: row.wrap() for row in Authenticator.objects.filter(user=request.user)}
    codes = held.get(Authenticator.Type.RECOVERY_CODES)
    context = {
        "federated": PROVIDER in request.session,
        "has_app": Authenticator.Type.TOTP in held,
        "codes_left": len(codes.get_unused_codes()) if codes else 0,
        "required": settings.STAFF_MFA and request.user.is_staff,
    }
    return render(request, "account/security.html", context)
