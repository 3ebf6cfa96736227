from django.contrib import admin
from django.db.models import QuerySet
from django.http import HttpRequest

from federation.actions.folders import in_units
from scheduling.actions.advancing import deadline_of
from scheduling.models import Attempt, Move, Workload
from scheduling.progress import phases_seen
from tenants.admin.base import LongListAdmin
from tenants.admin.cells import NOTHING, badge, link, page_url, table, time_column, when

MOVE_HEADERS = ["Move", "Phase", "Method", "From", "To", "Trigger", "Began", "Pause"]


def _pause(move: Move) -> str:
    return NOTHING if move.pause_seconds is None else f"{move.pause_seconds:,.3f} s"


def _size(count: int | None) -> str:
    return NOTHING if count is None else in_units(count)


def _side(attempt: Attempt) -> str:
    job = f", Slurm job {attempt.slurm_job_id}" if attempt.slurm_job_id else ""
    return f"{attempt.cluster}: attempt {attempt}{job}, {attempt.state}"


def move_row(move: Move) -> tuple[object, ...]:
    return (
        link(page_url(move), move.pk),
        badge(move.phase),
        move.get_method_display(),
        move.source.cluster,
        move.to,
        move.get_trigger_display(),
        when(move.created_at),
        _pause(move),
    )


@admin.register(Move)
class MoveAdmin(LongListAdmin):
    list_display = ["id", "work", "status", "method", "origin", "to", "trigger", "paused", "began"]
    list_select_related = ["source__cluster", "to"]
    list_filter = ["phase", "method", "trigger", "to"]
    search_fields = ["workload__id__exact"]
    search_help_text = "A workload's id"
    ordering = ["-id"]
    fieldsets = [
        (None, {"fields": ["work", "status", "reason", "method", "leaves", "reaches"]}),
        ("Why", {"fields": ["trigger", "asked_by", "why"]}),
        ("Phases", {"fields": ["history", "due", "began", "ended"]}),
        ("State", {"fields": ["size", "sent", "sent_in_pause", "rounds", "paused", "stream", "over"]}),
    ]

    began = time_column("created_at", "began")
    ended = time_column("ended_at", "ended")

    def get_queryset(self, request: HttpRequest) -> QuerySet[Move]:
        return super().get_queryset(request).defer("source__verdicts", "source__report")

    @admin.display(description="workload")
    def work(self, move: Move) -> str:
        return link(page_url(Workload(pk=move.workload_id)), move.workload_id)

    @admin.display(description="phase")
    def status(self, move: Move) -> str:
        return badge(move.phase)

    @admin.display(description="from")
    def origin(self, move: Move) -> str:
        return move.source.cluster.name

    @admin.display(description="from")
    def leaves(self, move: Move) -> str:
        return _side(move.source)

    @admin.display(description="to")
    def reaches(self, move: Move) -> str:
        return _side(move.destination) if move.destination else move.to.name

    @admin.display(description="seen")
    def history(self, move: Move) -> str:
        rows = (
            (phase.title(), when(at), f"{(at - move.created_at).total_seconds():,.1f} s")
            for phase, at in phases_seen(move)
        )
        return table(["Phase", "Began", "Into the move"], rows)

    @admin.display(description="this phase's deadline")
    def due(self, move: Move) -> str:
        return NOTHING if move.ended_at else when(deadline_of(move))

    def stream(self, move: Move) -> str:
        if not move.streams:
            return NOTHING
        return "Encrypted" if move.encrypted else "Not encrypted: the link was trusted"

    @admin.display(description="transport")
    def over(self, move: Move) -> str:
        return move.get_transport_display() or NOTHING

    def size(self, move: Move) -> str:
        return _size(move.state_bytes)

    def sent(self, move: Move) -> str:
        return _size(move.sent_bytes)

    @admin.display(description="sent in the pause")
    def sent_in_pause(self, move: Move) -> str:
        return _size(move.pause_bytes)

    @admin.display(description="pause")
    def paused(self, move: Move) -> str:
        return _pause(move)
