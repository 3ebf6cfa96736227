"""The projects and models that these pages' forms offer."""

from collections.abc import Iterable

from django import forms

from inference.models import Endpoint
from inference.reading.catalogue import usable_models
from tenants.access import Actor
from tenants.models import Project, Tenant


def calling_projects(actor: Actor) -> list[Project]:
    """Those whose budget the actor may spend."""
    return list((actor.projects("submit_work") | actor.projects("manage_project")).order_by("name"))


def chat_models(tenant: Tenant) -> list[Endpoint]:
    return [model for model in usable_models(tenant) if model.task == Endpoint.Task.GENERATE]


def likeliest(models: Iterable[Endpoint], wanted: str = "") -> Endpoint | None:
    """The one that was asked for, or else one that would chat at once."""

    def rank(model: Endpoint) -> tuple[bool, ...]:
        return (
            model.name == wanted,
            model.task == Endpoint.Task.GENERATE,
            model.state == Endpoint.State.READY,
            model.state != Endpoint.State.FAILING,
        )

    return max(models, key=rank, default=None)


def offer_projects(form: forms.Form, projects: Iterable[Project]) -> None:
    form.fields["project"].widget.choices = [(project.slug, project.name) for project in projects]


def offer_models(form: forms.Form, name: str, models: Iterable[Endpoint]) -> None:
    field = form.fields[name]
    offering = field if isinstance(field, forms.ChoiceField) else field.widget
    offering.choices = [(model.name, model.name) for model in models]
