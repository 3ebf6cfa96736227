"""A conversation lives in the browser alone, which sends all of it with each question."""

from itertools import cycle
from typing import Any

from django import forms
from django.http import HttpResponse, StreamingHttpResponse
from django.shortcuts import render
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _

from inference.actions.keys import playground_key
from inference.reading.catalogue import find_model
from portal.pages.door import PageRequest, page
from portal.pages.forms import Form
from portal.pages.serving.budgets import budgets_of
from portal.pages.serving.choices import (
    calling_projects,
    chat_models,
    likeliest,
    offer_models,
    offer_projects,
)
from portal.pages.serving.relay import relay
from tenants.errors import Refused

ANSWER_TOKENS = 1024


class PlaygroundForm(Form):
    model = forms.CharField(label=_("Model"), widget=forms.Select)
    project = forms.CharField(label=_("Project"), widget=forms.Select)
    system = forms.CharField(
        label=_("System prompt"),
        required=False,
        widget=forms.Textarea({"rows": 4, "placeholder": _("How the model should behave")}),
    )
    temperature = forms.FloatField(
        label=_("Temperature"),
        required=False,
        min_value=0,
        max_value=2,
        widget=forms.NumberInput({"placeholder": _("Default")}),
    )
    max_tokens = forms.IntegerField(
        label=_("Max tokens"),
        required=False,
        min_value=1,
        max_value=100_000_000,
        widget=forms.NumberInput({"placeholder": _("No limit")}),
    )


def _body(values: dict[str, Any], turns: list[str]) -> dict[str, Any]:
    if len(turns) % 2 == 0 or not turns[-1].strip():
        raise Refused(gettext("Type a message."))
    said = [("system", values["system"])] if values["system"] else []
    said += zip(cycle(["user", "assistant"]), turns)
    return {
        "model": values["model"],
        "messages": [{"role": role, "content": words} for role, words in said],
        "stream": True,
        "stream_options": {"include_usage": True},
        **{name: values[name] for name in ("temperature", "max_tokens") if values[name] is not None},
    }


@page("GET")
def index(request: PageRequest) -> HttpResponse:
    projects, models = calling_projects(request.actor), chat_models(request.tenant)
    wanted = request.GET.get("model", "")
    # A refresh is about the model that the page has chosen, and no other will do.
    model = likeliest((m for m in models if m.name == wanted or not request.htmx), wanted)
    budget = max(
        budgets_of(projects),
        key=lambda budget: (budget.project.slug == request.GET.get("project"), budget.percent < 100),
        default=None,
    )
    # vLLM refuses a request whose prompt and limit together exceed the context.
    most = min(ANSWER_TOKENS, model.context // 2) if model and model.context else ANSWER_TOKENS
    chosen = {"model": model and model.name, "project": budget and budget.project.slug, "max_tokens": most}
    form = PlaygroundForm(initial=chosen)
    offer_projects(form, projects)
    offer_models(form, "model", models)
    context = {"form": form, "model": model, "budget": budget}
    return render(request, f"pages/playground/{'changing' if request.htmx else 'index'}.html", context)


@page("POST")
def chat(request: PageRequest) -> StreamingHttpResponse:
    """`turn` is given once for each message: the person's and the model's by turns."""
    actor, values = request.actor, PlaygroundForm(request.POST).values()
    project = actor.project(values["project"])
    find_model(actor, values["model"])
    body = _body(values, request.POST.getlist("turn"))
    return StreamingHttpResponse(
        relay(playground_key(actor, project), body),
        content_type="text/event-stream",
        headers={"X-Accel-Buffering": "no"},
    )
