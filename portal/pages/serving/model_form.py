import json
import shlex
from typing import Any

from django import forms
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _

from inference.models import Endpoint
from portal.pages.fields import choice_field, count_field, line_field, lines_field
from portal.pages.serving.endpoint_form import EndpointForm

TASKS = [(Endpoint.Task.GENERATE, _("Chat and completions")), (Endpoint.Task.EMBED, _("Embeddings"))]


class ModelForm(EndpointForm):
    ADVANCED = (
        "runtime",
        "image",
        "revision",
        "gpu_model",
        "cluster",
        "idle_seconds",
        "start_seconds",
        "arguments",
        "config",
    )

    name = line_field(
        _("Name"), "support-assistant", _("What requests call it. It can't be changed later."), 100
    )
    source = line_field(
        _("Source"),
        "HuggingFaceTB/SmolLM2-135M-Instruct",
        _("A Hugging Face repository, or a folder in one of the project's volumes."),
        500,
    )
    name.required = source.required = True
    engine = choice_field(_("Engine"), [("", _("Automatic")), *Endpoint.Engine.choices])
    task = forms.ChoiceField(label=_("Serves"), choices=TASKS)
    file = line_field(_("GGUF file"), _("Optional"), _("For llama.cpp, if there are several."), 300)
    context = count_field(_("Context"), 16, _("Tokens in one request."))
    context.widget.attrs["placeholder"] = _("Automatic")
    revision = line_field(_("Revision"), "main", _("A branch, tag or commit on the hub."), 100)
    arguments = lines_field(_("Engine arguments"), "--seed 1", 2, _("As you would write them in a shell."))
    config = lines_field(
        "config.json", "", 2, _("Only if the source's own can't be read. Its size comes from this.")
    )

    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options)
        self.initial = {**self.initial, "arguments": shlex.join(self.initial["arguments"])}

    def clean_arguments(self) -> list[str]:
        try:
            return shlex.split(self.cleaned_data["arguments"])
        except ValueError as error:
            words = gettext("%(problem)s. Quote them as a shell would need.")
            raise forms.ValidationError(words % {"problem": error}) from None

    def clean_config(self) -> object:
        text = self.cleaned_data["config"].strip()
        try:
            return json.loads(text) if text else None
        except (ValueError, RecursionError):
            raise forms.ValidationError(
                gettext("This is not JSON. Paste the whole of config.json.")
            ) from None

    def clean_context(self) -> int:
        return self.cleaned_data["context"] or 0
