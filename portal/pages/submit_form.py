import secrets
from collections.abc import Iterable
from dataclasses import fields
from typing import Any

from django import forms
from django.core.files.uploadedfile import UploadedFile
from django.http import QueryDict
from django.utils import timezone
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _
from django_stubs_ext import StrOrPromise

from federation.actions.volumes import visible_volumes
from federation.catalogue import Precision, Vendor
from federation.models import Cluster, Node, Volume, VolumeGrant
from portal.pages.fields import choice_field, count_field, environment_in, line_field, lines_field, translated
from portal.pages.forms import Form
from portal.pages.moments import FORMAT, MomentInput, moment_in, with_zone
from scheduling.actions.reserving import visible_reservations
from scheduling.job_templates import JobTemplate
from scheduling.models import Reservation, Workload
from scheduling.models.reservations import unfinished
from scheduling.sbatch import ScriptError, decode_script
from scheduling.submission import MOST_SCRIPT_BYTES, Submission
from tenants.access import Actor
from tenants.tiers import TIER_CHOICES

SOURCES = {"command": _("Type a command."), "script": _("Paste a script."), "upload": _("Choose a file.")}
ADVANCED = (
    "nodes",
    "cpus",
    "memory",
    "array",
    "dependency",
    "directory",
    "container_image",
    "container_mounts",
)
PLACEMENT = (
    *("kind", "gpu_memory", "gpu_vendor", "precision", "region"),
    *("volumes", "reservation", "deadline", "failover", "cross_vendor", "movable"),
)
FAILOVER = {
    "": _("Automatic"),
    Workload.Failover.ANYWHERE: _("Start again on any cluster"),
    Workload.Failover.STANDBY: _("Start again on a standby cluster"),
    Workload.Failover.NEVER: _("Wait: it must never run twice"),
}


def _any_of(words: Iterable[str]) -> list[tuple[str, StrOrPromise]]:
    return [("", _("Any")), *((str(word), word.upper()) for word in words)]


class SubmitForm(Form):
    key = forms.CharField(max_length=200, required=False, widget=forms.HiddenInput)
    default_name = forms.CharField(required=False, widget=forms.HiddenInput)
    source = forms.ChoiceField(
        label=_("Source"),
        choices=[
            ("command", _("Command")),
            ("script", _("Paste a script")),
            ("upload", _("Upload a script")),
        ],
        widget=forms.RadioSelect,
    )
    command = lines_field(
        _("Command"), "python train.py --epochs 10", 3, _("For bash. On several nodes, each runs it.")
    )
    script = lines_field(
        _("Script"),
        "#!/bin/bash\n#SBATCH --gpus=4\n#SBATCH --time=2:00:00\n\nsrun python train.py",
        12,
        _("An sbatch script, unchanged. What you fill in below wins over its #SBATCH lines."),
    )
    upload = forms.FileField(
        label=_("Script file"),
        required=False,
        help_text=_("An sbatch script, unchanged. What you fill in below wins over its #SBATCH lines."),
    )
    project = forms.CharField(label=_("Project"), widget=forms.Select)
    name = line_field(_("Name"), _("Optional"), most=200)
    tier = forms.ChoiceField(
        label=_("Tier"),
        choices=[("", _("Automatic")), *translated(TIER_CHOICES)],
        required=False,
        widget=forms.RadioSelect,
    )
    gpus = count_field(_("GPUs"), 0, _("In total. 0 is CPU-only."))
    gpu_model = forms.CharField(label=_("GPU model"), required=False, widget=forms.Select)
    cluster = forms.CharField(label=_("Cluster"), required=False, widget=forms.Select)
    time = line_field(_("Time limit"), _("The tier's default"), _("Minutes, or H:MM:SS."))
    nodes = count_field(_("Nodes"), 1)
    cpus = count_field(_("CPUs for each task"), 1)
    memory = line_field(_("Memory for each node"), "64G")
    array = line_field(_("Array"), "0-9%2")
    dependency = line_field(_("Dependency"), "afterok:WORKLOAD")
    directory = line_field(_("Working directory"), _("The workload's own folder"))
    container_image = line_field(
        _("Container image"), "/images/pytorch.sqsh", _("Needs a cluster with Pyxis.")
    )
    container_mounts = line_field(_("Container mounts"), "/data:/data")
    environment = lines_field(
        _("Environment"), "NAME=value", 3, _("One variable a line. Values are never shown again.")
    )
    notify = forms.BooleanField(label=_("Email me when it ends"), required=False)
    kind = choice_field(
        _("Kind"),
        [("", _("Automatic")), *translated((kind.value, kind.label) for kind in Workload.SUBMITTED_KINDS)],
        _("Sweeps and notebooks go to the cheapest card that fits."),
    )
    gpu_memory = count_field(_("Memory of each GPU"), 0, _("In GB, at least."))
    gpu_vendor = choice_field(_("Vendor"), _any_of(Vendor))
    precision = choice_field(_("Precision"), _any_of(Precision))
    region = forms.CharField(label=_("Region"), required=False, widget=forms.Select)
    volumes = forms.MultipleChoiceField(label=_("Volumes"), required=False)
    reservation = forms.CharField(label=_("Reservation"), required=False)
    deadline = forms.CharField(
        label=with_zone(_("Deadline")),
        required=False,
        max_length=100,
        widget=MomentInput,
        help_text=_("When it should have ended. You are warned if that is at risk."),
    )
    failover = choice_field(
        _("If its cluster is lost"),
        FAILOVER.items(),
        _("Automatic starts it again, unless it names a cluster or a local folder, or forbids requeueing."),
    )
    movable = forms.ChoiceField(
        label=_("Moving it while it runs"),
        choices=[("", _("Never")), *translated(Workload.Movable.choices)],
        required=False,
        widget=forms.RadioSelect,
    )
    cross_vendor = forms.BooleanField(label=_("It may start again on another vendor's GPUs"), required=False)

    def __init__(self, *args: Any, actor: Actor, project: str = "", reservation: str = "") -> None:
        super().__init__(*args)
        key = secrets.token_urlsafe(16)
        self.initial = {"key": key, "source": "command", "project": project, "tier": "", "gpus": 1}
        self.initial["movable"] = ""
        self.projects = list(actor.projects("submit_work"))
        models = Node.objects.exclude(gpu_model="").order_by("gpu_model").values_list("gpu_model", flat=True)
        fleet = list(Cluster.objects.values_list("name", "region", "offer"))
        clusters = {name: region for name, region, _ in fleet}
        elsewhere = {pool["gpu_model"] for *_, offer in fleet if offer for pool in offer["pools"]}
        regions = {region for region in clusters.values() if region and self._may_run_in(region)}
        choices = {
            "project": [(project.slug, project.name) for project in self.projects],
            "gpu_model": [
                ("", gettext("Any")),
                *((model, model.upper()) for model in sorted({*models.distinct(), *elsewhere})),
            ],
            "cluster": [("", gettext("Any")), *((name, name) for name in clusters)],
            "region": [("", gettext("Any")), *((region, region) for region in sorted(regions))],
        }
        for name, offered in choices.items():
            self.fields[name].widget.choices = offered
        self._offer_volumes(actor)
        self._offer_reservations(actor, reservation)

    def start_from(self, template: JobTemplate) -> None:
        self.initial = {**self.initial, "source": "script", "script": template.script, "gpus": None}
        self.initial["kind"] = template.kind
        self.fields["script"].widget.attrs |= {"rows": 24, "wrap": "off"}

    def _may_run_in(self, region: str) -> bool:
        return any(p.allowed_regions is None or region in p.allowed_regions for p in self.projects)

    def _offer_volumes(self, actor: Actor) -> None:
        """Each with the projects that may use it, so that the page can show only the chosen project's."""
        grants = set(VolumeGrant.objects.values_list("volume", "project"))
        self.offered_volumes: list[tuple[Volume, list[str]]] = [
            (volume, slugs)
            for volume in visible_volumes(actor)
            if (slugs := [p.slug for p in self.projects if volume.public or (volume.pk, p.pk) in grants])
        ]
        field = self.fields["volumes"]
        assert isinstance(field, forms.ChoiceField)
        field.choices = [(volume.name, volume.name) for volume, _ in self.offered_volumes]

    def _offer_reservations(self, actor: Actor, chosen: str) -> None:
        rows = visible_reservations(actor).filter(unfinished(timezone.now()), project__in=self.projects)
        self.offered_reservations: list[Reservation] = list(rows)
        if row := next((row for row in self.offered_reservations if row.pk == chosen), None):
            self.initial = {**self.initial, "reservation": row.pk, "project": row.project.slug}

    @property
    def uses_placement(self) -> bool:
        # A template's kind is no reason to unfold the section.
        return any(self[name].value() for name in PLACEMENT if self.is_bound or name != "kind")

    @property
    def advanced(self) -> list[forms.BoundField]:
        return [self[name] for name in ADVANCED]

    @property
    def uses_advanced(self) -> bool:
        return any(self[name].value() for name in (*ADVANCED, "environment", "notify"))

    def clean_environment(self) -> dict[str, str]:
        return environment_in(self.cleaned_data["environment"])

    def clean_deadline(self) -> str:
        """In UTC, as the action takes it. What is no date, such as now+6hours, is for the action to read."""
        moment = moment_in(self.cleaned_data["deadline"])
        return moment.strftime(FORMAT) if moment else self.cleaned_data["deadline"]

    def clean_upload(self) -> str:
        upload: UploadedFile | None = self.cleaned_data["upload"]
        if upload is None or self.cleaned_data.get("source") != "upload":
            return ""
        if (upload.size or 0) > MOST_SCRIPT_BYTES:
            raise forms.ValidationError(
                gettext("The script is over 1 MB. Keep its data in files of their own.")
            )
        try:
            script = decode_script(upload.read())
        except ScriptError as error:
            raise forms.ValidationError(str(error)) from None
        self.cleaned_data["default_name"] = upload.name
        return script

    def clean(self) -> None:
        source = self.cleaned_data.get("source", "")
        if source in self.cleaned_data and not self.cleaned_data[source].strip():
            self.add_error(source, SOURCES[source])

    def submission(self) -> Submission:
        values = {field.name: self.cleaned_data[field.name] for field in fields(Submission)}
        source = self.cleaned_data["source"]
        if source == "command":
            command = values["command"].replace("\r\n", "\n").strip()
            values.update(command=command, script="", default_name="")
        else:
            values.update(command="", script=self.cleaned_data[source])
        return Submission(**values)

    def prepare_for_another_try(self) -> None:
        """A browser won't refill a file input, so the file's text moves to the script box."""
        assert isinstance(self.data, QueryDict)
        self.data = data = self.data.copy()
        data["key"] = self.initial["key"]
        if script := self.cleaned_data.get("upload"):
            data["source"], data["script"] = "script", script
            data["default_name"] = self.cleaned_data["default_name"]
