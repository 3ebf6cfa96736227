"""What a model's pages and a service's have in common."""

from collections.abc import Callable

from django.contrib import messages
from django.http import HttpResponse
from django.shortcuts import redirect, render
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _

from federation.models import Cluster
from inference.actions.endpoints import retire_endpoint
from inference.actions.moving import move_endpoint
from inference.actions.settling import require_manager
from inference.models import Endpoint, Replica
from inference.reading.catalogue import visible_endpoints
from portal.pages.door import PageRequest
from portal.pages.fields import translated
from portal.pages.listing import Filter
from portal.pages.serving.endpoint_form import EndpointForm
from scheduling.models import Move
from tenants.access import Actor
from tenants.errors import NotFound

MOST_ENDED = 3
STATES = Filter("state", _("State"), _("Any state"), translated(Endpoint.State.choices))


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


def moves_of(endpoint: Endpoint) -> list[Move]:
    """Those under way or, without any, the last if it failed and its source still serves."""
    moves = Move.objects.filter(workload__replica__endpoint=endpoint)
    moves = moves.select_related("source__cluster", "to")
    if under_way := list(moves.filter(ended_at=None)):
        return under_way
    last = moves.last()
    return [last] if last and last.reason and not last.source.ended_at else []


def destinations() -> list[Cluster]:
    """With only one cluster, there are none."""
    clusters = list(Cluster.objects.all())
    return [cluster for cluster in clusters if cluster.takes_work] if len(clusters) > 1 else []


def move_one(request: PageRequest, kind: str, endpoint_id: int) -> HttpResponse:
    endpoint = find_endpoint(request.actor, kind, endpoint_id)
    move_endpoint(request.actor, endpoint, request.POST.get("to", ""))
    return redirect(kind, endpoint.pk)


def edit_one(
    request: PageRequest, endpoint: Endpoint, form_class: type[EndpointForm], update: Callable[..., object]
) -> HttpResponse:
    require_manager(request.actor, endpoint)
    form = form_class.posted(request, actor=request.actor, endpoint=endpoint)
    if form.is_valid():
        with form.showing_refusal():
            changed = update(request.actor, endpoint, **form.settings())
            messages.success(request, gettext("Saved.") if changed else gettext("Nothing was changed."))
            return redirect(endpoint.kind, endpoint.pk)
    context = {"form": form, "endpoint": endpoint}
    return render(request, f"pages/{endpoint.kind}s/form.html", context, status=form.status)


def retire_one(request: PageRequest, kind: str, endpoint_id: int) -> None:
    endpoint = find_endpoint(request.actor, kind, endpoint_id)
    retire_endpoint(request.actor, endpoint)
    messages.success(
        request,
        gettext("%(name)s is retired. Its replicas stop once they have answered.") % {"name": endpoint},
    )
