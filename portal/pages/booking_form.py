from collections.abc import Sequence
from datetime import UTC, date, datetime
from typing import Any

from django import forms
from django.core.validators import MaxValueValidator, MinValueValidator

from portal.pages.forms import Form, moment_input
from portal.pages.periods import DAY, midnight
from scheduling.reading.diary import Diary
from tenants.models import Project

MOMENTS = [
    MinValueValidator(datetime(1970, 1, 1, tzinfo=UTC)),
    MaxValueValidator(datetime(9000, 1, 1, tzinfo=UTC)),
]


class BookingForm(Form):
    project = forms.CharField(widget=forms.Select)
    gpu_model = forms.CharField(label="GPU model", widget=forms.Select)
    cluster = forms.CharField(required=False, widget=forms.Select)
    gpus = forms.IntegerField(label="GPUs", min_value=1, help_text="Rounded up to whole nodes.")
    starts = forms.DateTimeField(
        label="Starts (UTC)",
        required=False,
        validators=MOMENTS,
        widget=moment_input(),
        help_text="Empty starts it now.",
    )
    ends = forms.DateTimeField(label="Ends (UTC)", validators=MOMENTS, widget=moment_input())
    name = forms.CharField(
        required=False, max_length=200, widget=forms.TextInput({"placeholder": "Optional"})
    )

    def __init__(self, *args: Any, diary: Diary, projects: Sequence[Project]) -> None:
        super().__init__(*args)
        self.today = diary.fleet.now.date()
        self.pools = {pool.place[:2]: pool for project in projects for pool in diary.pools_for(project)}
        choices = {
            "project": [(project.slug, project.name) for project in projects],
            "gpu_model": sorted({(model, model.upper()) for _, model in self.pools}),
            "cluster": [("", "Any"), *sorted({(cluster, cluster) for cluster, _ in self.pools})],
        }
        for name, offered in choices.items():
            self.fields[name].widget.choices = offered

    def suggest(self, project: Project, cluster: str, gpu_model: str, day: date | None) -> None:
        """One node, for the day that was picked in the calendar."""
        self.initial = {"project": project.slug}
        if day and (pool := self.pools.get((cluster, gpu_model))):
            self.initial |= {
                "cluster": cluster,
                "gpu_model": gpu_model,
                "gpus": min(node.gpus for node in pool.nodes),
                "starts": midnight(day) if day > self.today else None,
                "ends": midnight(day + DAY),
            }
