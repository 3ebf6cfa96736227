"""Where a provider says that someone has changed or left. The signature is the only credential."""

from django.http import HttpResponse, JsonResponse
from django.views.decorators.csrf import csrf_exempt
from django.views.decorators.http import require_POST
from django_scopes import scope

from portal.hosts import HostRequest
from tenants.api.error_shape import json_error
from tenants.errors import NotFound, Refused
from tenants.identity.notices import MOST_BYTES, receive_notice
from tenants.models.identities import Provider


def _receive(request: HostRequest, slug: str) -> bool:
    if request.tenant is None:
        raise NotFound("Send it to the tenant's host.")
    with scope(tenant=request.tenant):
        provider = Provider.objects.select_related("tenant").filter(slug=slug).first()
        if provider is None:
            raise NotFound("There is no such provider.")
        body = request.read(MOST_BYTES + 1)
        if len(body) > MOST_BYTES:
            raise Refused("The body is over 1 MB.")
        return receive_notice(provider, request.headers, body)


@csrf_exempt
@require_POST
def webhook(request: HostRequest, slug: str) -> HttpResponse:
    try:
        return JsonResponse({"repeated": not _receive(request, slug)})
    except Refused as error:
        return json_error(error.status, error.code, str(error))
