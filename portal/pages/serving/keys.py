from typing import Any

from django import forms
from django.conf import settings
from django.contrib import messages
from django.db.models import Q
from django.http import HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.utils.text import format_lazy
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _
from django_stubs_ext import StrOrPromise

from inference.actions.keys import create_key, revoke_key, visible_keys
from inference.models import Endpoint, Key
from inference.reading.catalogue import usable_models
from portal.pages.credentials import STATES, sorts, works
from portal.pages.door import PageRequest, page
from portal.pages.forms import Form
from portal.pages.listing import listing, project_filter
from portal.pages.serving.budgets import budgets_of, running_low
from portal.pages.serving.choices import calling_projects, likeliest, offer_models, offer_projects
from portal.pages.serving.snippets import KEY_VARIABLE, model_snippets
from tenants.actions.tokens import DEFAULT_DAYS, MOST_DAYS
from tenants.models import Project


def _limit(label: StrOrPromise) -> forms.IntegerField:
    widget = forms.NumberInput({"placeholder": _("No limit")})
    return forms.IntegerField(label=label, required=False, min_value=1, widget=widget)


class KeyForm(Form):
    name = forms.CharField(
        label=_("Name"), required=False, help_text=_("Where it will be used, so that you know it later.")
    )
    project = forms.CharField(
        label=_("Project"), widget=forms.Select, help_text=_("Its requests spend this project's budget.")
    )
    days = forms.IntegerField(
        label=_("Days until it expires"),
        initial=DEFAULT_DAYS,
        help_text=format_lazy(_("Up to {most}."), most=MOST_DAYS),
    )
    only_models = forms.MultipleChoiceField(
        label=_("Models"),
        required=False,
        help_text=_("With none ticked it may use all, and those added later."),
    )
    requests_per_minute = _limit(_("Requests a minute"))
    tokens_per_minute = _limit(_("Tokens a minute"))

    def __init__(self, *args: Any, projects: list[Project], models: list[Endpoint], **options: Any) -> None:
        super().__init__(*args, **options)
        offer_projects(self, projects)
        offer_models(self, "only_models", models)

    @property
    def limited(self) -> bool:
        return any(self[name].value() for name in ("only_models", "requests_per_minute", "tokens_per_minute"))


def _shown_once(key: Key, secret: str, models: list[Endpoint], wanted: str) -> dict[str, Any]:
    allowed = [model for model in models if not key.only_models or model.name in key.only_models]
    model = likeliest(allowed, wanted)
    return {"secret": secret, "snippets": model and model_snippets(model, secret)}


@page("GET", "POST")
def index(request: PageRequest) -> HttpResponse:
    actor, made = request.actor, {}
    projects, models = calling_projects(actor), usable_models(request.tenant)
    options: dict[str, Any] = {"projects": projects, "models": models}
    form = KeyForm.posted(request, initial={"project": request.GET.get("project")}, **options)
    if form.is_valid():
        with form.showing_refusal():
            values = dict(form.cleaned_data)
            # No redirect follows: carrying the secret to another page would mean storing it.
            key, secret = create_key(actor, actor.project(values.pop("project")), **values)
            made = _shown_once(key, secret, models, request.GET.get("model", ""))
            form = KeyForm(**options)
    # Every replica of a service has a key, so those that have ended would bury the rest.
    keys = visible_keys(actor).filter(works() | Q(purpose=Key.Purpose.GENERAL)).annotate(works=works())
    context = {
        "form": form,
        "projects": projects,
        "page": listing(
            request,
            keys.order_by("-works", "-id"),
            search=["name", "hint", "user__email"],
            filters=[STATES, project_filter(actor.projects().order_by("name"))],
            sorts=sorts(gettext("Key")),
        ),
        "low": running_low(budgets_of(projects)),
        "gateway_url": settings.GATEWAY_URL,
        "key_variable": KEY_VARIABLE,
    }
    return render(request, "pages/keys/index.html", context | made, status=form.status)


@page("POST")
def revoke(request: PageRequest, key_id: int) -> HttpResponse:
    key = get_object_or_404(visible_keys(request.actor), pk=key_id)
    revoke_key(request.actor, key)
    messages.success(request, gettext("The key %(hint)s… no longer works.") % {"hint": key.hint})
    return redirect("keys")
