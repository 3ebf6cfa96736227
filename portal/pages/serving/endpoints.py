"""What a model's pages and a service's have in common."""

from django.contrib import messages

from inference.actions.endpoints import retire_endpoint
from inference.models import Endpoint, Replica
from inference.reading.catalogue import visible_endpoints
from portal.pages.door import PageRequest
from tenants.access import Actor
from tenants.errors import NotFound

MOST_ENDED = 3


def find_endpoint(actor: Actor, kind: str, endpoint_id: int) -> Endpoint:
    endpoint = visible_endpoints(actor).filter(kind=kind, pk=endpoint_id).first()
    if endpoint is None:
        raise NotFound(f"There is no such {kind} that you can see.")
    return endpoint


def replicas_of(endpoint: Endpoint) -> list[Replica]:
    """The last few that ended are there too, since their output says why."""
    rows = Replica.objects.filter(endpoint=endpoint).select_related("workload__cluster")
    rows = rows.defer("workload__submission")
    ended = rows.exclude(ended_at=None).order_by("-ended_at")[:MOST_ENDED]
    return [*rows.filter(ended_at=None), *ended]


def retire_one(request: PageRequest, kind: str, endpoint_id: int) -> None:
    endpoint = find_endpoint(request.actor, kind, endpoint_id)
    retire_endpoint(request.actor, endpoint)
    messages.success(request, f"{endpoint} is retired. Its replicas stop once they have answered.")
