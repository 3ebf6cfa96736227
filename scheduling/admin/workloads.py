from django import forms
from django.contrib import admin
from django.db.models import QuerySet
from django.http import HttpRequest
from django.utils.html import format_html
from django.utils.text import Truncator, capfirst
from unfold.widgets import UnfoldAdminSelectWidget

from federation.models import Cluster
from scheduling.actions.moving import method_of, move_workload
from scheduling.actions.stopping import cancel_workload
from scheduling.admin.moves import MOVE_HEADERS, move_row
from scheduling.models import Attempt, Workload
from scheduling.placement.verdicts import Verdict
from scheduling.visibility import moves_to_show
from tenants.access import Actor
from tenants.admin.base import LongListAdmin
from tenants.admin.cells import NOTHING, badge, bullets, state_column, table, time_column, when
from tenants.admin.operations import Operation

REQUEST = ["tier", "gpus", "gpu_model", "nodes", "minutes", "array", "wanted_cluster", "variables", "remarks"]
PLACEMENT = ["kind", "estimate", "due", "reservation", "failover", "cross_vendor", "movable", "state_volume"]
VERDICT_HEADERS = ["Cluster", "GPU model", "Verdict", "Score (lowest wins)", "Why"]
ATTEMPT_HEADERS = ["#", "State", "Cluster", "Slurm job", "Nodes", "Started", "Ended", "Outcome"]


class MoveForm(forms.Form):
    to = forms.ModelChoiceField(
        Cluster.objects.all(),
        required=False,
        empty_label="Wherever there is room",
        widget=UnfoldAdminSelectWidget,
        help_text="The cluster that it runs on means other nodes there.",
    )


def _attempt_row(attempt: Attempt) -> tuple[object, ...]:
    exit_code = "" if attempt.exit_code is None else f"exit code {attempt.exit_code}"
    aside = f"{attempt.get_aside_display()} in a move" if attempt.aside else ""
    cause = "" if attempt.state == Attempt.State.MOVED else attempt.get_cause_display()
    return (
        attempt.number,
        badge(attempt.state),
        attempt.cluster,
        attempt.slurm_job_id or NOTHING,
        Truncator(", ".join(attempt.nodes)).chars(80) or NOTHING,
        when(attempt.started_at),
        when(attempt.ended_at),
        ", ".join(filter(None, [aside, cause, exit_code, attempt.reason])) or NOTHING,
    )


def ranked_verdicts(attempt: Attempt) -> list[Verdict]:
    """The winner, and then the nearest misses."""
    verdicts = (Verdict(**verdict) for verdict in attempt.verdicts)
    return sorted(verdicts, key=lambda v: (not v.chosen, not v.fits, v.score is None, v.score))


def _verdict_row(verdict: Verdict) -> tuple[object, ...]:
    outcome = "Chosen" if verdict.chosen else "Fits" if verdict.fits else "Ruled out"
    score = NOTHING if verdict.score is None else f"{verdict.score:.2f}"
    return verdict.cluster, verdict.gpu_model or NOTHING, outcome, score, capfirst(verdict.reason)


@admin.register(Workload)
class WorkloadAdmin(LongListAdmin):
    """Shows no variable's value, and so no script either: one can set variables too."""

    list_display = ["id", "title", "status", "project", "user", "tier", "gpus", "cluster", "created"]
    list_select_related = ["project__tenant", "user", "cluster"]
    list_filter = ["state", "tier", "cluster", "origin", "project__tenant"]
    search_fields = ["id__exact", "name", "user__email", "slurm_job_id__exact"]
    id_fields = ["id", "slurm_job_id"]
    search_help_text = "Id, name, user or Slurm job"
    fieldsets = [
        (
            None,
            {"fields": ["id", "name", "project", "user", "origin", "status", "reason", "cause", "exit_code"]},
        ),
        ("Request", {"fields": REQUEST}),
        ("Placement", {"fields": PLACEMENT}),
        ("History", {"fields": ["created", "started", "ended", "cancelled_by"]}),
    ]
    change_form_before_template = "admin/moorage/attempts.html"
    actions_detail = ["move", "cancel"]

    status = state_column()
    created = time_column("created_at", "submitted")
    started = time_column("started_at", "started")
    ended = time_column("ended_at", "ended")
    estimate = time_column("estimated_start", "estimated start")

    def get_queryset(self, request: HttpRequest) -> QuerySet[Workload]:
        return super().get_queryset(request).defer("submission")  # a script can be 1 MB

    def render_change_form(
        self, request: HttpRequest, context: dict[str, object], **kwargs: object
    ) -> object:
        workload = context["original"]
        assert isinstance(workload, Workload)
        attempts = workload.attempts.select_related("cluster")
        context["attempts"] = table(ATTEMPT_HEADERS, map(_attempt_row, attempts)) if attempts else "None yet."
        moves = moves_to_show().filter(workload=workload)
        context["moves"] = table(MOVE_HEADERS, map(move_row, moves)) if moves else ""
        context["verdicts"] = [
            (attempt, table(VERDICT_HEADERS, map(_verdict_row, ranked_verdicts(attempt))))
            for attempt in attempts
            if attempt.verdicts
        ]
        return super().render_change_form(request, context, **kwargs)

    @admin.display(description="name")
    def title(self, workload: Workload) -> str:
        return Truncator(workload.name).chars(40)

    @admin.display(description="deadline")
    def due(self, workload: Workload) -> str:
        moment = when(workload.deadline)
        return format_html("{} <b>(at risk)</b>", moment) if workload.deadline_at_risk else moment

    @admin.display(description="environment variables")
    def variables(self, workload: Workload) -> str:
        return ", ".join(sorted(workload.submission.get("environment", {}))) or NOTHING

    @admin.display(description="notes")
    def remarks(self, workload: Workload) -> str:
        return bullets(workload.notes)

    @Operation(
        label="Move workload",
        icon="move_up",
        question="Move workload {}?",
        effect="It keeps working while the destination gets ready, and then pauses to pass on its state. "
        "If the move fails, it goes on where it was. The tenant sees that staff moved it.",
        form=MoveForm,
        offered=lambda workload: workload.state == Workload.State.RUNNING and bool(method_of(workload)),
    )
    def move(self, actor: Actor, workload: Workload, to: Cluster | None) -> str:
        begun = move_workload(actor, workload, to.name if to else "")
        return f"Workload {workload} is moving to {begun.to}."

    @Operation(
        label="Cancel workload",
        icon="cancel",
        question="Cancel workload {}?",
        effect="Its job is stopped and not started again. Its output stays, and the time that it has used is "
        "still metered. The tenant sees who cancelled it.",
        danger=True,
        offered=lambda workload: not workload.finished and not workload.cancelled_by,
    )
    def cancel(self, actor: Actor, workload: Workload) -> str:
        cancel_workload(actor, workload)
        workload.refresh_from_db()
        return f"Workload {workload} is {'cancelled' if workload.finished else 'being cancelled'}."
