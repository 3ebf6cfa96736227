from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from django.contrib import admin
from django.http import HttpRequest, HttpResponse

from scheduling.actions.tuning import set_weights
from scheduling.models import PlacementPolicy
from scheduling.placement.score import Terms
from scheduling.placement.snapshot import Tuning
from scheduling.reading.terms import WEIGHTS, tuning
from tenants.access import Actor
from tenants.admin.base import ActionAdmin, ActionForm

ONLY_ROW = "1"
WHERE = "Each multiplies a term that runs from 0 to 1, and the cluster with the lowest sum wins."
WHEN = "A stronger tier always goes first. Within a tier, the job with the most points does."


class WeightsForm(ActionForm):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        for name, field in self.fields.items():
            field.required = True
            field.help_text = f"{field.help_text} The default is {getattr(Tuning(), name):,g}."
            self.initial[name] = int(weight) if (weight := self.initial[name]) % 1 == 0 else weight

    class Meta:
        labels = {"patience_seconds": "Patience (seconds)"}


@admin.register(PlacementPolicy)
class WeightsAdmin(ActionAdmin):
    """One page, which shows the weights in force. They have a row only once they have been edited."""

    form = WeightsForm
    fieldsets = [
        ("Which cluster", {"description": WHERE, "fields": Terms._fields}),
        ("Who goes first", {"description": WHEN, "fields": [w for w in WEIGHTS if w not in Terms._fields]}),
    ]

    def changelist_view(self, request: HttpRequest, extra_context: Any = None) -> HttpResponse:
        return self.changeform_view(request, ONLY_ROW, "", {"show_save_and_continue": False})

    def get_object(self, request: HttpRequest, object_id: str, from_field: Any = None) -> Any:
        return PlacementPolicy(**asdict(tuning())) if object_id == ONLY_ROW else None

    def update(self, actor: Actor, form: ActionForm, formsets: Sequence[Any]) -> None:
        set_weights(actor, **form.edits)
