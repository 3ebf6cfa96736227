"""The fields that models and services share, and the two ways in which their forms are used."""

from typing import Any, ClassVar

from django import forms
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _
from django_stubs_ext import StrOrPromise

from federation.models import Cluster, Node
from inference.models import Endpoint
from portal.pages.fields import choice_field, count_field, line_field, translated
from portal.pages.forms import Form
from portal.pages.serving.choices import offer_projects
from tenants.access import Actor
from tenants.tiers import TIER_CHOICES


def _needed(label: StrOrPromise, help_text: StrOrPromise = "") -> forms.IntegerField:
    return forms.IntegerField(label=label, min_value=1, help_text=help_text)


class EndpointForm(Form):
    """With an endpoint it edits that. Without, it makes one."""

    DEFAULTS: ClassVar[dict[str, Any]] = {}
    ADVANCED: ClassVar[tuple[str, ...]] = ()

    project = forms.CharField(
        label=_("Project"), widget=forms.Select, help_text=_("Its GPU time is this project's usage.")
    )
    description = line_field(_("Description"), _("Optional"), most=300)
    runtime = choice_field(
        _("Runtime"),
        Endpoint.Runtime.choices,
        _("Kubernetes needs an image and a lent node. The project's members can read all that a pod has."),
    )
    image = line_field(
        _("Container image"),
        "/images/server.sqsh",
        _("On Slurm, it needs a cluster with Pyxis. On Kubernetes, give a name such as team/server:1.2."),
    )
    serving = forms.ChoiceField(
        label=_("Serving"), choices=translated(Endpoint.Serving.choices), widget=forms.RadioSelect
    )
    min_replicas = count_field(_("Replicas to keep"), 0)
    tier = choice_field(
        _("Their tier"), [("", _("Automatic")), *translated(TIER_CHOICES)], _("Any more run on spare GPUs.")
    )
    max_replicas = _needed(_("Most replicas"), _("More start while requests wait."))
    concurrency = _needed(_("Requests at once"), _("On each replica."))
    idle_seconds = _needed(_("Idle seconds"), _("Unused for this long, a replica stops."))
    start_seconds = _needed(_("Seconds to start"), _("A replica that isn't ready by then stops."))
    gpu_model = forms.CharField(label=_("GPU model"), required=False, widget=forms.Select)
    cluster = forms.CharField(label=_("Cluster"), required=False, widget=forms.Select)

    def __init__(self, *args: Any, actor: Actor, endpoint: Endpoint | None = None) -> None:
        super().__init__(*args)
        self.endpoint, self.projects = endpoint, list(actor.projects("manage_project").order_by("name"))
        shown = endpoint or Endpoint(**self.DEFAULTS)
        self.initial = {name: getattr(shown, name) for name in self.fields if hasattr(Endpoint, name)}
        self.initial |= {"cluster": str(shown.cluster or ""), "min_replicas": shown.min_replicas or 1}
        # It runs as its maker, so the form starts on a project that they may submit to.
        own = (actor.projects("manage_project") & actor.projects("submit_work")).order_by("name").first()
        self.initial["project"] = own and own.slug
        offer_projects(self, self.projects)
        found = Node.objects.exclude(gpu_model="").values_list("gpu_model", flat=True).order_by().distinct()
        models = sorted({*found, shown.gpu_model} - {""})
        self.fields["gpu_model"].widget.choices = [
            ("", gettext("Any")),
            *((model, model.upper()) for model in models),
        ]
        clusters = Cluster.objects.values_list("name", "name")
        self.fields["cluster"].widget.choices = [("", gettext("Any")), *clusters]
        if endpoint:
            del self.fields["name"], self.fields["project"]

    @property
    def advanced(self) -> list[forms.BoundField]:
        return [self[name] for name in self.ADVANCED]

    @property
    def uses_advanced(self) -> bool:
        changed = self.changed_data if self.is_bound else ()
        return any(name in changed or name in self.errors for name in self.ADVANCED)

    def clean_runtime(self) -> str:
        return self.cleaned_data["runtime"] or self.initial["runtime"]

    def settings(self) -> dict[str, Any]:
        """An edit names only what it changes, so the action can keep the rest in step with that."""
        values = self.cleaned_data
        names = {*self.changed_data, "serving"} if self.endpoint else set(values)
        if values["serving"] == Endpoint.Serving.ON_DEMAND:
            names.discard("min_replicas")
        return {name: values[name] for name in names}
