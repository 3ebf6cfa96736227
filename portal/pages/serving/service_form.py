from dataclasses import asdict
from typing import Any

from django import forms
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _

from federation.actions.volumes import visible_volumes
from inference.actions.services import CONCURRENCY
from inference.models import Endpoint
from inference.reading.catalogue import usable_models
from inference.reading.recipes import ServiceJob
from portal.pages.fields import count_field, environment_in, line_field, lines_field
from portal.pages.serving.endpoint_form import EndpointForm
from tenants.access import Actor


class ServiceForm(EndpointForm):
    DEFAULTS = {"serving": Endpoint.Serving.ALWAYS_ON, "concurrency": CONCURRENCY}
    ADVANCED = ("runtime", "image", "health_path", "cluster", "concurrency", "idle_seconds", "start_seconds")

    name = line_field(_("Name"), "retrieval-agent", _("A part of its URL. It can't be changed later."), 100)
    command = lines_field(
        _("Command"),
        "uvicorn agent:app --host $HOST --port $PORT",
        3,
        _("For bash. It listens on $HOST and $PORT, and finds a key for your models in $OPENAI_API_KEY."),
    )
    name.required = command.required = True
    gpus = count_field(_("GPUs"), 0, _("0 is CPU-only."))
    cpus = count_field(_("CPUs"), 0)
    cpus.widget.attrs["placeholder"] = _("Automatic")
    memory = line_field(_("Memory"), "4G")
    health_path = line_field(_("Health path"), "/health", _("Without one, listening is enough."))
    environment = lines_field(
        _("Environment"), "NAME=value", 3, _("One a line. Values are never shown again.")
    )
    no_environment = forms.BooleanField(label=_("Remove all of these variables"), required=False)
    volumes = forms.MultipleChoiceField(
        label=_("Volumes"), required=False, help_text=_("It runs only where they all are mounted.")
    )
    stateful = forms.BooleanField(
        label=_("Stateful"),
        required=False,
        help_text=_("It never has two replicas, and keeps $MOORAGE_STATE_DIR on one of its volumes."),
    )
    only_models = forms.MultipleChoiceField(
        label=_("Models that it may use"), required=False, help_text=_("With none ticked it may use all.")
    )

    def __init__(self, *args: Any, actor: Actor, endpoint: Endpoint | None = None) -> None:
        super().__init__(*args, actor=actor, endpoint=endpoint)
        job = ServiceJob(**endpoint.job if endpoint else {})
        # The environment's values may be secrets, so no template gets them.
        self.initial = {**self.initial, **asdict(job), "cpus": job.cpus or None, "environment": ""}
        self.variables = sorted(job.environment)
        if self.variables:
            kept = gettext("It has %(names)s. They stay, unless you type others in their place.")
            self.fields["environment"].help_text = kept % {"names": ", ".join(self.variables)}
        # What it already has stays on offer, or saving would quietly drop it.
        offered = {
            "volumes": {*job.volumes, *visible_volumes(actor).values_list("name", flat=True)},
            "only_models": {*job.only_models, *(model.name for model in usable_models(actor.member_of))},
        }
        for name, words in offered.items():
            field = self.fields[name]
            assert isinstance(field, forms.ChoiceField)
            field.choices = [(word, word) for word in sorted(words)]

    def clean_command(self) -> str:
        return self.cleaned_data["command"].replace("\r\n", "\n").strip()

    def clean_environment(self) -> dict[str, str] | None:
        return environment_in(self.cleaned_data["environment"]) or None

    def settings(self) -> dict[str, Any]:
        values = super().settings()
        if values.pop("no_environment", False):
            values["environment"] = values.get("environment") or {}
        return values | {name: values[name] or 0 for name in ("gpus", "cpus") if name in values}
