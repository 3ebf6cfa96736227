from django.conf import settings
from django.contrib import messages
from django.http import HttpResponse
from django.shortcuts import redirect, render
from django.utils import timezone
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _

from inference.actions.endpoints import create_model, update_model
from inference.models import Endpoint
from inference.reading.catalogue import may_manage, usable_models
from inference.reading.fitting import fit_of
from portal.pages.door import PageRequest, page
from portal.pages.listing import Filter, Sort, listing
from portal.pages.periods import Period
from portal.pages.serving.budgets import budgets_of, running_low
from portal.pages.serving.choices import calling_projects, likeliest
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
from portal.pages.serving.model_form import TASKS, ModelForm
from portal.pages.serving.snippets import KEY_VARIABLE, model_snippets
from portal.pages.serving.spending import token_use, visible_spending
from tenants.standing import standing

MODEL = Endpoint.Kind.MODEL
DAYS_CHARTED = 30
FILTERS = (Filter("task", _("Serves"), _("Any task"), TASKS), STATES)
SORTS = (Sort("name", _("Name")), Sort("context", _("Context")), Sort("cost", _("Cost"), "input_cost"))


@page("GET")
def index(request: PageRequest) -> HttpResponse:
    actor, models = request.actor, usable_models(request.tenant)
    projects, example = calling_projects(actor), likeliest(models)
    context = {
        "page": listing(
            request, models, search=["name", "description"], filters=FILTERS, sorts=SORTS, size=24
        ),
        "may_call": bool(projects),
        "may_add": actor.projects("manage_project").exists(),
        "low": running_low(budgets_of(projects)),
        "standing": standing(request.tenant, timezone.now()),
        "snippets": example and model_snippets(example),
        "gateway_url": settings.GATEWAY_URL,
        "key_variable": KEY_VARIABLE,
    }
    return render(request, f"pages/models/{'list' if request.htmx else 'index'}.html", context)


@page("GET")
def detail(request: PageRequest, endpoint_id: int) -> HttpResponse:
    actor = request.actor
    model = find_endpoint(actor, MODEL, endpoint_id)
    manages = may_manage(actor, model)
    period = Period.ending(timezone.localdate(), DAYS_CHARTED, timezone.get_current_timezone())
    context = {
        "endpoint": model,
        "may_manage": manages,
        "may_call": bool(calling_projects(actor)),
        "may_evaluate": actor.projects("submit_work").exists(),
        "replicas": replicas_of(model) if manages else [],
        "moves": moves_of(model) if manages else [],
        "destinations": destinations,
        # It reads every node, so a refresh has it only for a page that is still waiting for it.
        "fit": fit_of(model) if not request.htmx or "fit" in request.GET else None,
        "tokens": token_use(visible_spending(actor).filter(endpoint=model), period),
        "snippets": model_snippets(model),
        "key_variable": KEY_VARIABLE,
    }
    return render(request, f"pages/models/{'changing' if request.htmx else 'detail'}.html", context)


@page("GET", "POST")
def create(request: PageRequest) -> HttpResponse:
    actor = request.actor
    form = ModelForm.posted(request, actor=actor)
    if form.is_valid():
        with form.showing_refusal():
            values = form.settings()
            model = create_model(actor, project=actor.project(values.pop("project")), **values)
            words = gettext("%(name)s is in the catalogue, for everyone in %(tenant)s.")
            messages.success(request, words % {"name": model, "tenant": request.tenant.name})
            return redirect("model", model.pk)
    return render(request, "pages/models/form.html", {"form": form}, status=form.status)


@page("GET", "POST")
def edit(request: PageRequest, endpoint_id: int) -> HttpResponse:
    return edit_one(request, find_endpoint(request.actor, MODEL, endpoint_id), ModelForm, update_model)


@page("POST")
def move(request: PageRequest, endpoint_id: int) -> HttpResponse:
    return move_one(request, MODEL, endpoint_id)


@page("POST")
def retire(request: PageRequest, endpoint_id: int) -> HttpResponse:
    retire_one(request, MODEL, endpoint_id)
    return redirect("models")
