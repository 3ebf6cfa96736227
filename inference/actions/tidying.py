"""Duties of the tick that concern endpoints and no replica. Call them outside any scope."""

from inference import counters
from inference.actions.endpoints import retire_endpoint
from inference.actions.settling import announce
from inference.models import Endpoint
from scheduling.actions.stopping import OFFBOARDING
from tenants.models import Tenant

SILENT = "Its engine is not answering."


def retire_for_the_offboarded() -> None:
    for endpoint in Endpoint.objects.filter(retired_at=None, tenant__state=Tenant.State.OFFBOARDED):
        retire_endpoint(OFFBOARDING, endpoint)


def show_registered_engines() -> None:
    """An engine at a URL is failing while some gateway can't connect to it."""
    registered = list(Endpoint.objects.filter(retired_at=None).exclude(url=""))
    pressure = counters.traffic().pressure if registered else {}
    for endpoint in registered:
        down = pressure.get(endpoint.pk, counters.Pressure()).down
        state, reason = (Endpoint.State.FAILING, SILENT) if down else (Endpoint.State.READY, "")
        if endpoint.state != state:
            Endpoint.objects.filter(pk=endpoint.pk, url=endpoint.url).update(state=state, reason=reason)
            announce([endpoint])
