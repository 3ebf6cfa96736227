from dataclasses import asdict

from django.http import HttpResponse
from django.shortcuts import redirect, render
from django.utils.translation import gettext_lazy as _

from inference.actions.services import create_service, update_service
from inference.models import Endpoint
from inference.reading.catalogue import may_manage, service_url, visible_endpoints
from inference.reading.recipes import ServiceJob
from portal.pages.door import PageRequest, page
from portal.pages.listing import Sort, listing, project_filter
from portal.pages.serving.endpoints import (
    STATES,
    destinations,
    edit_one,
    find_endpoint,
    move_one,
    moves_of,
    replicas_of,
    retire_one,
)
from portal.pages.serving.service_form import ServiceForm
from portal.pages.serving.snippets import KEY_VARIABLE, service_snippet

SERVICE = Endpoint.Kind.SERVICE
SORTS = (
    Sort("name", _("Service")),
    Sort("state", _("State")),
    Sort("project", _("Project"), "project__name"),
    Sort("serving", _("Serving")),
    Sort("replicas", _("Ready replicas"), "ready_replicas", descending=True),
)


@page("GET")
def index(request: PageRequest) -> HttpResponse:
    services = visible_endpoints(request.actor).filter(kind=SERVICE)
    filters = [STATES, project_filter(request.actor.projects().order_by("name"))]
    context = {
        "page": listing(
            request, services, search=["name", "description"], filters=filters, sorts=SORTS, sorted_by="name"
        ),
        "may_add": request.actor.projects("manage_project").exists(),
    }
    return render(request, f"pages/services/{'list' if request.htmx else 'index'}.html", context)


@page("GET")
def detail(request: PageRequest, endpoint_id: int) -> HttpResponse:
    service = find_endpoint(request.actor, SERVICE, endpoint_id)
    job = ServiceJob(**service.job)
    context = {
        "endpoint": service,
        "may_manage": may_manage(request.actor, service),
        "replicas": replicas_of(service),
        "moves": moves_of(service),
        "destinations": destinations,
        "job": asdict(job) | {"environment": sorted(job.environment)},
        "url": service_url(service),
        "snippet": service_snippet(service),
        "key_variable": KEY_VARIABLE,
    }
    return render(request, f"pages/services/{'changing' if request.htmx else 'detail'}.html", context)


@page("GET", "POST")
def create(request: PageRequest) -> HttpResponse:
    actor = request.actor
    form = ServiceForm.posted(request, actor=actor)
    if form.is_valid():
        with form.showing_refusal():
            values = form.settings()
            return redirect(
                "service", create_service(actor, actor.project(values.pop("project")), **values).pk
            )
    return render(request, "pages/services/form.html", {"form": form}, status=form.status)


@page("GET", "POST")
def edit(request: PageRequest, endpoint_id: int) -> HttpResponse:
    return edit_one(request, find_endpoint(request.actor, SERVICE, endpoint_id), ServiceForm, update_service)


@page("POST")
def move(request: PageRequest, endpoint_id: int) -> HttpResponse:
    return move_one(request, SERVICE, endpoint_id)


@page("POST")
def retire(request: PageRequest, endpoint_id: int) -> HttpResponse:
    retire_one(request, SERVICE, endpoint_id)
    return redirect("services")
