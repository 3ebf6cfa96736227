from dataclasses import asdict

from django.contrib import messages
from django.http import HttpResponse
from django.shortcuts import redirect, render

from inference.actions.services import create_service, update_service
from inference.actions.settling import require_manager
from inference.models import Endpoint
from inference.reading.catalogue import may_manage, service_url, visible_endpoints
from inference.reading.recipes import ServiceJob
from portal.pages.door import PageRequest, page
from portal.pages.serving.endpoints import find_endpoint, replicas_of, retire_one
from portal.pages.serving.service_form import ServiceForm
from portal.pages.serving.snippets import KEY_VARIABLE, service_snippet

SERVICE = Endpoint.Kind.SERVICE


@page("GET")
def index(request: PageRequest) -> HttpResponse:
    context = {
        "services": visible_endpoints(request.actor).filter(kind=SERVICE),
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
    actor = request.actor
    service = find_endpoint(actor, SERVICE, endpoint_id)
    require_manager(actor, service)
    form = ServiceForm.posted(request, actor=actor, endpoint=service)
    if form.is_valid():
        with form.showing_refusal():
            changed = update_service(actor, service, **form.settings())
            messages.success(request, "Saved." if changed else "Nothing was changed.")
            return redirect("service", service.pk)
    context = {"form": form, "endpoint": service}
    return render(request, "pages/services/form.html", context, status=form.status)


@page("POST")
def retire(request: PageRequest, endpoint_id: int) -> HttpResponse:
    retire_one(request, SERVICE, endpoint_id)
    return redirect("services")
