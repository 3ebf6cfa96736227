"""Tenants' reservations and the operator's maintenance windows."""

from collections.abc import Sequence
from typing import Any

from django import forms
from django.contrib import admin
from django.db.models import Q, QuerySet
from django.http import HttpRequest
from django.utils import timezone
from django.utils.text import Truncator
from unfold.widgets import UnfoldAdminTextareaWidget, UnfoldAdminTextInputWidget, UnfoldBooleanWidget

from federation.slurm import hostlist
from scheduling.actions.reserving import (
    book_maintenance,
    book_reservation,
    cancel_maintenance,
    cancel_reservation,
)
from scheduling.admin.moments import TO_THE_MINUTE, MomentField
from scheduling.models import Maintenance, Reservation
from scheduling.models.reservations import Window, unfinished
from tenants.access import Actor
from tenants.admin.base import ActionAdmin, ActionForm
from tenants.admin.cells import badge, time_column
from tenants.admin.operations import Operation

BOOKING = ("Booking", {"fields": ["booked_by", "booked", "cancelled", "slurm_name"]})


def _stands(row: Window) -> bool:
    return row.state not in ("cancelled", "ended")


class StateFilter(admin.SimpleListFilter):
    title = parameter_name = "state"

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, str]]:
        return [
            ("unfinished", "Now or to come"),
            ("pending", "Not confirmed"),
            ("over", "Ended or cancelled"),
        ]

    def queryset(self, request: HttpRequest, queryset: QuerySet[Any]) -> QuerySet[Any]:
        stands = unfinished(timezone.now())
        choices = {"unfinished": stands, "pending": stands & Q(in_slurm=False), "over": ~stands}
        return queryset.filter(choices.get(self.value() or "", Q()))


class WindowForm(ActionForm):
    starts = MomentField("In UTC. Empty means now.", required=False, example=TO_THE_MINUTE)
    ends = MomentField("In UTC.", example=TO_THE_MINUTE)


class ReservationForm(WindowForm):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.fields["cluster"].required = False

    class Meta:
        help_texts = {
            "gpus": "They are rounded up to whole nodes. Staff may book past the contract's burst ceiling.",
            "cluster": "Empty lets Moorage choose.",
        }


class MaintenanceForm(WindowForm):
    nodes = forms.CharField(
        required=False,
        widget=UnfoldAdminTextInputWidget,
        help_text="A host list, such as gpu[01-04]. Empty means all of the cluster's.",
    )
    force = forms.BooleanField(
        required=False,
        widget=UnfoldBooleanWidget,
        help_text="Book it even if commitments go short meanwhile.",
    )

    class Meta:
        widgets = {"reason": UnfoldAdminTextareaWidget({"rows": 3})}


class WindowAdmin(ActionAdmin):
    ordering = ["-starts"]
    actions_detail = ["cancel"]

    since = time_column("starts", "starts")
    until = time_column("ends", "ends")
    booked = time_column("created_at", "booked")
    cancelled = time_column("cancelled_at", "cancelled")

    @admin.display(description="state")
    def status(self, row: Window) -> str:
        return badge(row.state)

    @admin.display(description="nodes")
    def hosts(self, row: Window) -> str:
        return hostlist.compress(sorted(row.nodes))

    @admin.display(description="name in Slurm")
    def slurm_name(self, row: Window) -> str:
        return row.slurm_name


@admin.register(Reservation)
class ReservationAdmin(WindowAdmin):
    add_form = ReservationForm
    list_display = ["id", "title", "status", "project", "size", "since", "until"]
    list_select_related = ["project__tenant", "cluster"]
    list_filter = [StateFilter, "cluster", "project__tenant"]
    search_fields = ["id__exact", "name", "project__slug", "project__tenant__slug"]
    autocomplete_fields = ["project"]
    add_fieldsets = [
        (None, {"fields": ["project", "name", "gpu_model", "gpus", "cluster", "starts", "ends"]})
    ]
    fieldsets = [
        (None, {"fields": ["id", "name", "status", "project", "size", "hosts", "since", "until"]}),
        BOOKING,
    ]

    @admin.display(description="name")
    def title(self, row: Reservation) -> str:
        return Truncator(row.name).chars(30)

    @admin.display(description="GPUs", ordering="gpus")
    def size(self, row: Reservation) -> str:
        return f"{row.gpus:,} {row.gpu_model} on {row.cluster}"

    def create(self, actor: Actor, form: ActionForm, formsets: Sequence[Any]) -> Reservation:
        asked = dict(form.cleaned_data)
        cluster = asked.pop("cluster")
        return book_reservation(actor, **asked, cluster=cluster.name if cluster else "")

    @Operation(
        label="Cancel reservation",
        icon="event_busy",
        question="Cancel reservation {}?",
        effect="Its nodes go back to the pool. The project's work in it is cancelled, running or waiting.",
        danger=True,
        offered=_stands,
    )
    def cancel(self, actor: Actor, reservation: Reservation) -> str:
        cancel_reservation(actor, reservation)
        return f"Reservation {reservation} is cancelled."


@admin.register(Maintenance)
class MaintenanceAdmin(WindowAdmin):
    add_form = MaintenanceForm
    list_display = ["id", "status", "cluster", "size", "since", "until", "why"]
    list_select_related = ["cluster"]
    list_filter = [StateFilter, "cluster"]
    search_fields = ["id__exact", "reason"]
    add_fieldsets = [(None, {"fields": ["cluster", "nodes", "starts", "ends", "reason", "force"]})]
    fieldsets = [
        (None, {"fields": ["id", "status", "cluster", "hosts", "since", "until", "reason"]}),
        BOOKING,
    ]

    @admin.display(description="nodes")
    def size(self, row: Maintenance) -> str:
        return Truncator(self.hosts(row)).chars(30)

    @admin.display(description="reason")
    def why(self, row: Maintenance) -> str:
        return Truncator(row.reason).chars(40)

    def create(self, actor: Actor, form: ActionForm, formsets: Sequence[Any]) -> Maintenance:
        return book_maintenance(actor, **form.cleaned_data)

    @Operation(
        label="Cancel window",
        icon="event_busy",
        question="Cancel maintenance window {}?",
        effect="Its nodes can take work for that time again.",
        danger=True,
        offered=_stands,
    )
    def cancel(self, actor: Actor, maintenance: Maintenance) -> str:
        cancel_maintenance(actor, maintenance)
        return f"Maintenance window {maintenance} is cancelled."
