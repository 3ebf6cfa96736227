from collections.abc import Sequence
from datetime import date
from typing import Any

from django import forms
from django.utils import timezone
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _

from portal.pages.forms import Form
from portal.pages.moments import MomentField
from portal.pages.periods import DAY, midnight
from scheduling.reading.diary import Diary
from tenants.models import Project


class BookingForm(Form):
    project = forms.CharField(label=_("Project"), widget=forms.Select)
    gpu_model = forms.CharField(label=_("GPU model"), widget=forms.Select)
    cluster = forms.CharField(label=_("Cluster"), required=False, widget=forms.Select)
    gpus = forms.IntegerField(label=_("GPUs"), min_value=1, help_text=_("Rounded up to whole nodes."))
    starts = MomentField(label=_("Starts"), required=False, help_text=_("Empty starts it now."))
    ends = MomentField(label=_("Ends"))
    name = forms.CharField(
        label=_("Name"),
        required=False,
        max_length=200,
        widget=forms.TextInput({"placeholder": _("Optional")}),
    )

    def __init__(self, *args: Any, diary: Diary, projects: Sequence[Project]) -> None:
        super().__init__(*args)
        self.today = timezone.localdate(diary.fleet.now)
        self.pools = {pool.place[:2]: pool for project in projects for pool in diary.pools_for(project)}
        choices = {
            "project": [(project.slug, project.name) for project in projects],
            "gpu_model": sorted({(model, model.upper()) for _, model in self.pools}),
            "cluster": [("", gettext("Any")), *sorted({(cluster, cluster) for cluster, _ in self.pools})],
        }
        for name, offered in choices.items():
            self.fields[name].widget.choices = offered

    def suggest(self, project: Project, cluster: str, gpu_model: str, day: date | None) -> None:
        """One node, for the day that was picked in the calendar."""
        self.initial = {"project": project.slug}
        if day and (pool := self.pools.get((cluster, gpu_model))):
            zone = timezone.get_current_timezone()
            self.initial |= {
                "cluster": cluster,
                "gpu_model": gpu_model,
                "gpus": min(node.gpus for node in pool.nodes),
                "starts": midnight(day, zone) if day > self.today else None,
                "ends": midnight(day + DAY, zone),
            }
