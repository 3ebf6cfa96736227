"""A form for each kind of request. Its fields, but for `project` and `reason`, are those of the kind."""

from collections.abc import Iterable
from datetime import datetime, time
from typing import Any, ClassVar

from django import forms
from django.utils import timezone
from django.utils.translation import gettext_lazy as _
from django_stubs_ext import StrOrPromise

from federation.actions.volumes import visible_volumes
from federation.models import Cluster, GpuModel
from portal.pages.forms import DATES, Form
from portal.pages.moments import MomentField
from tenants.access import Actor
from tenants.models import Institution, Project
from tenants.models.approvals import Kind

Choices = Iterable[tuple[str, StrOrPromise]]


class LastDayField(forms.DateField):
    """A day, as its last minute in the viewer's zone."""

    def __init__(self, **options: Any) -> None:
        widget = forms.DateInput({"type": "date"}, format="%Y-%m-%d")
        super().__init__(label=_("Last day"), widget=widget, validators=DATES, **options)

    def clean(self, value: Any) -> datetime | None:
        day = super().clean(value)
        return day and datetime.combine(day, time(23, 59), timezone.get_current_timezone())


def _select(label: StrOrPromise, *, required: bool = True) -> forms.CharField:
    return forms.CharField(label=label, required=required, max_length=100, widget=forms.Select)


def _gpu_models() -> Choices:
    names = GpuModel.objects.order_by("name").values_list("name", flat=True).distinct()
    return [(name, name.upper()) for name in names]


def _clusters() -> Choices:
    return [(name, name) for name in Cluster.objects.values_list("name", flat=True)]


class AskForm(Form):
    heading: ClassVar[StrOrPromise]
    summary: ClassVar[StrOrPromise]

    project = _select(_("Project"))
    reason = forms.CharField(
        label=_("What is it for?"),
        max_length=2000,
        widget=forms.Textarea({"rows": 3}),
        help_text=_("Whoever decides reads this."),
    )

    def __init__(self, *args: Any, actor: Actor, projects: Iterable[Project], **options: Any) -> None:
        super().__init__(*args, **options)
        self.fields["reason"] = self.fields.pop("reason")
        self.prepare(actor, [(project.slug, project.name) for project in projects])

    def offer(self, **choices: Choices) -> None:
        for name, offered in choices.items():
            self.fields[name].widget.choices = list(offered)

    def prepare(self, actor: Actor, projects: Choices) -> None:
        self.offer(project=projects)

    @property
    def unusable(self) -> bool:
        """There is nothing that it could be for."""
        return "project" in self.fields and not self.fields["project"].widget.choices


class ProjectForm(AskForm):
    heading = _("Ask for a project")
    summary = _("A place for your team's notebooks, jobs and files. You become its admin.")

    name = forms.CharField(label=_("Name"), max_length=150)
    slug = forms.CharField(
        label=_("Short name"),
        required=False,
        max_length=40,
        help_text=_("Optional. Lower-case letters, digits and hyphens, for addresses and commands."),
    )
    expires_at = LastDayField(required=False, help_text=_("Optional. It can be renewed."))

    def prepare(self, actor: Actor, projects: Choices) -> None:
        del self.fields["project"]


class QuotaForm(AskForm):
    heading = _("Ask for quota")
    summary = _("More GPUs at once, or more GPU-hours.")

    project = _select(_("Project"), required=False)
    institution = _select(_("Institution"), required=False)
    per = _select(_("Measure"), required=False)
    amount = forms.DecimalField(
        label=_("New amount"),
        min_value=0,
        max_digits=14,
        decimal_places=4,
        help_text=_("All of it, in total."),
    )
    gpu_model = _select(_("GPU model"), required=False)
    cluster = _select(_("Cluster"), required=False)

    def prepare(self, actor: Actor, projects: Choices) -> None:
        owns = actor.can("manage_tenant", actor.member_of)
        self.offer(
            project=[*projects, *([("", _("All projects together"))] if owns else [])],
            per=[
                ("", _("GPUs at once")),
                ("day", _("GPU-hours a day")),
                ("week", _("GPU-hours a week")),
                ("month", _("GPU-hours a month")),
                ("quarter", _("GPU-hours a quarter")),
                ("year", _("GPU-hours a year")),
            ],
            gpu_model=[("", _("All models")), *_gpu_models()],
            cluster=[("", _("All clusters")), *_clusters()],
        )
        if owns and (institutions := list(Institution.objects.values_list("slug", "name"))):
            self.offer(institution=[("", _("Everyone")), *institutions])
        else:
            del self.fields["institution"]


class BudgetForm(AskForm):
    heading = _("Ask for a token budget")
    summary = _("More use of the models, each day or each week.")

    per = forms.ChoiceField(label=_("Window"), choices=[("day", _("Each day")), ("week", _("Each week"))])
    units = forms.IntegerField(
        label=_("New budget"), min_value=0, help_text=_("In units, in total. A raise applies at once.")
    )


class ReservationForm(AskForm):
    heading = _("Ask for a reservation")
    summary = _("Whole nodes, set aside for a time. Nothing is held until it is approved.")

    gpu_model = _select(_("GPU model"))
    cluster = _select(_("Cluster"), required=False)
    gpus = forms.IntegerField(label=_("GPUs"), min_value=1, help_text=_("Rounded up to whole nodes."))
    starts = MomentField(label=_("Starts"), required=False, help_text=_("Empty starts it on approval."))
    ends = MomentField(label=_("Ends"))

    def prepare(self, actor: Actor, projects: Choices) -> None:
        self.offer(project=projects, gpu_model=_gpu_models(), cluster=[("", _("Any")), *_clusters()])


class ModelForm(AskForm):
    heading = _("Ask for a model")
    summary = _("Access to a model that is served only to those who are on its list.")

    model = forms.CharField(
        label=_("Name of the model"), max_length=100, help_text=_("As it is written in a call to the API.")
    )


class StorageForm(AskForm):
    heading = _("Ask for storage")
    summary = _("More room in a project's folder.")

    volume = _select(_("Volume"))
    gigabytes = forms.IntegerField(
        label=_("New quota in GB"), min_value=1, help_text=_("All of it, in total.")
    )

    def prepare(self, actor: Actor, projects: Choices) -> None:
        self.offer(project=projects, volume=[(volume.name, volume.name) for volume in visible_volumes(actor)])


class RenewalForm(AskForm):
    heading = _("Ask for a renewal")
    summary = _("A longer term for a project, which also reopens one that has expired.")

    expires_at = LastDayField()


FORMS: dict[str, type[AskForm]] = {
    Kind.PROJECT: ProjectForm,
    Kind.QUOTA: QuotaForm,
    Kind.BUDGET: BudgetForm,
    Kind.RESERVATION: ReservationForm,
    Kind.MODEL: ModelForm,
    Kind.STORAGE: StorageForm,
    Kind.RENEWAL: RenewalForm,
}


class TermForm(Form):
    expires_at = LastDayField(required=False)


class DecisionForm(TermForm):
    seen = forms.CharField(required=False)
    note = forms.CharField(label=_("Note"), required=False, max_length=1000)
