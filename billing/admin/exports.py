"""Exports that run on a schedule."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import Any

from django import forms
from django.contrib import admin
from django.http import HttpRequest
from django.utils.text import Truncator
from unfold.widgets import UnfoldAdminCheckboxSelectMultipleWidget

from billing.actions.exports import add_schedule, change_schedule, remove_schedule
from billing.exports.selection import GROUPS
from billing.models.exports import ExportSchedule
from tenants.access import Actor
from tenants.admin.base import ActionAdmin, ActionForm
from tenants.admin.cells import badge, link, page_url, time_column, when
from tenants.admin.operations import Operation

CHANGEABLE = ("format", "dialect", "group_by", "institution", "next_day", "paused")


class ScheduleForm(ActionForm):
    group_by = forms.MultipleChoiceField(
        choices=[(name, name.title()) for name in GROUPS],
        required=False,
        widget=UnfoldAdminCheckboxSelectMultipleWidget,
        help_text="With none, there is a row for each run and call.",
    )


@admin.register(ExportSchedule)
class ExportScheduleAdmin(ActionAdmin):
    form = ScheduleForm
    list_display = ["name", "standing", "of", "every", "format", "last_file", "written"]
    list_select_related = ["tenant"]
    list_filter = ["tenant", "every", "paused"]
    search_fields = ["name", "tenant__slug"]
    autocomplete_fields = ["tenant"]
    fixed_fields = ["name", "every", "tenant"]
    readonly_fields = ["standing", "error", "last_file", "written"]
    actions_detail = ["remove"]

    written = time_column("written_at", "written")

    def get_fields(self, request: HttpRequest, obj: ExportSchedule | None = None) -> list[str]:
        return [*self.fixed_fields, *(self.readonly_fields if obj else ()), *CHANGEABLE]

    @admin.display(description="state")
    def standing(self, schedule: ExportSchedule) -> str:
        return badge(schedule.state)

    @admin.display(description="tenant", ordering="tenant__slug")
    def of(self, schedule: ExportSchedule) -> str:
        return schedule.tenant.slug if schedule.tenant else "All"

    def create(self, actor: Actor, form: ActionForm, formsets: Sequence[Any]) -> ExportSchedule:
        return add_schedule(actor, **form.cleaned_data)

    def update(self, actor: Actor, form: ActionForm, formsets: Sequence[Any]) -> None:
        change_schedule(actor, form.instance, **form.edits)

    @Operation(
        label="Remove",
        icon="delete",
        question="Remove the scheduled export {}?",
        effect="It writes no more files. Those that it has written stay.",
        danger=True,
    )
    def remove(self, actor: Actor, schedule: ExportSchedule) -> str:
        remove_schedule(actor, schedule)
        return f"{schedule} is removed."


def failing_exports(now: datetime) -> Iterator[list[object]]:
    """For the overview's list of what needs a person."""
    for schedule in ExportSchedule.objects.filter(paused=False).exclude(error=""):
        name = link(page_url(schedule), f"Scheduled export {schedule}")
        yield [name, Truncator(schedule.error).chars(200), when(schedule.failing_since)]
