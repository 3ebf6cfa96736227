from typing import Any

from django import forms
from django.conf import settings
from django.contrib import messages
from django.core.paginator import Paginator
from django.db.models import Q
from django.http import HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.utils import timezone

from inference.actions.keys import create_key, revoke_key, visible_keys
from inference.models import Endpoint, Key
from inference.reading.catalogue import usable_models
from portal.pages.door import PageRequest, page
from portal.pages.forms import Form
from portal.pages.serving.budgets import budgets_of, running_low
from portal.pages.serving.choices import calling_projects, likeliest, offer_models, offer_projects
from portal.pages.serving.snippets import KEY_VARIABLE, model_snippets
from tenants.actions.tokens import DEFAULT_DAYS, MOST_DAYS
from tenants.models import Project

PAGE_SIZE = 25


def _limit(label: str) -> forms.IntegerField:
    widget = forms.NumberInput({"placeholder": "No limit"})
    return forms.IntegerField(label=label, required=False, min_value=1, widget=widget)


class KeyForm(Form):
    name = forms.CharField(required=False, help_text="Where it will be used, so that you know it later.")
    project = forms.CharField(widget=forms.Select, help_text="Its requests spend this project's budget.")
    days = forms.IntegerField(
        label="Days until it expires", initial=DEFAULT_DAYS, help_text=f"Up to {MOST_DAYS}."
    )
    only_models = forms.MultipleChoiceField(
        label="Models", required=False, help_text="With none ticked it may use all, and those added later."
    )
    requests_per_minute = _limit("Requests a minute")
    tokens_per_minute = _limit("Tokens a minute")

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
    works = Q(revoked_at=None, expires_at__gt=timezone.now())
    # Every replica of a service has a key, so those that have ended would bury the rest.
    keys = visible_keys(actor).filter(works | Q(purpose=Key.Purpose.GENERAL)).annotate(works=works)
    context = {
        "form": form,
        "projects": projects,
        "page": Paginator(keys.order_by("-works", "-id"), PAGE_SIZE).get_page(request.GET.get("page")),
        "low": running_low(budgets_of(projects)),
        "gateway_url": settings.GATEWAY_URL,
        "key_variable": KEY_VARIABLE,
    }
    return render(request, "pages/keys/index.html", context | made, status=form.status)


@page("POST")
def revoke(request: PageRequest, key_id: int) -> HttpResponse:
    key = get_object_or_404(visible_keys(request.actor), pk=key_id)
    revoke_key(request.actor, key)
    messages.success(request, f"The key {key.hint}… no longer works.")
    return redirect("keys")
