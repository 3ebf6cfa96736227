from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import Any

from django import forms
from django.contrib import admin
from django.db.models import QuerySet
from django.http import HttpRequest
from django.utils.text import Truncator
from unfold.widgets import UnfoldAdminTextInputWidget

from scheduling.actions.health_rules import add_rule, change_rule, remove_rule
from scheduling.actions.incidents import dismiss_incident, force_incident, real_incidents
from scheduling.models import HealthRule, Incident, Shortfall, Workload
from scheduling.remediation.playbook import Remedy, Stage
from tenants.access import Actor
from tenants.actions.requests import approve_request
from tenants.admin.base import ActionAdmin, ActionForm, LongListAdmin
from tenants.admin.cells import NOTHING, badge, link, page_url, table, time_column, when
from tenants.admin.operations import Operation, ReasonForm
from tenants.errors import Conflict
from tenants.models import ChangeRequest

MILD = (Remedy.ALERT, Remedy.TELL_OWNER)


class XidsField(forms.CharField):
    def prepare_value(self, value: Any) -> Any:
        return ", ".join(map(str, value)) if isinstance(value, list) else value

    def to_python(self, value: Any) -> Any:
        words = str(value or "").replace(",", " ").split()
        if not all(word.isdecimal() and len(word) < 4 for word in words):
            raise forms.ValidationError("Write numbers, such as 48, 79.")
        return [int(word) for word in words]

    def run_validators(self, value: Any) -> None:
        pass


class RuleForm(ActionForm):
    xids = XidsField(
        label="Xids", required=False, widget=UnfoldAdminTextInputWidget, help_text="As in 48, 79."
    )


@admin.register(HealthRule)
class HealthRuleAdmin(ActionAdmin):
    form = RuleForm
    list_display = ["name", "enabled", "signal", "level", "lasting_seconds", "remedy", "automatic", "where"]
    list_select_related = ["cluster"]
    list_filter = ["enabled", "remedy"]
    search_fields = ["name"]
    fieldsets = [
        (None, {"fields": ["name", "enabled", "cluster"]}),
        ("When", {"fields": ["signal", "threshold", "xids", "lasting_seconds", "quiet_seconds"]}),
        ("Then", {"fields": ["remedy", "automatic", "patience_seconds", "check_script"]}),
    ]
    actions_detail = ["remove"]

    @admin.display(description="at")
    def level(self, rule: HealthRule) -> str:
        return f"{rule.threshold:g}" if rule.threshold else ", ".join(map(str, rule.xids)) or NOTHING

    @admin.display(description="cluster")
    def where(self, rule: HealthRule) -> str:
        return rule.cluster.name if rule.cluster else "All"

    def create(self, actor: Actor, form: ActionForm, formsets: Sequence[Any]) -> HealthRule:
        return add_rule(actor, **form.cleaned_data)

    def update(self, actor: Actor, form: ActionForm, formsets: Sequence[Any]) -> None:
        change_rule(actor, form.instance, **form.edits)

    @Operation(
        label="Remove",
        icon="delete",
        question="Remove the rule {}?",
        effect="Its signal raises no more incidents. A rule that has raised some can only be switched off.",
        danger=True,
    )
    def remove(self, actor: Actor, rule: HealthRule) -> str:
        remove_rule(actor, rule)
        return f"The rule {rule} is removed."


def _awaits_approval(incident: Incident) -> bool:
    command = incident.operation
    return command is not None and command.request.state == ChangeRequest.State.PENDING


@admin.register(Incident)
class IncidentAdmin(LongListAdmin):
    list_display = ["id", "status", "node", "rule", "found", "began", "ended"]
    list_filter = ["stage", "rule", "machine__cluster"]
    search_fields = ["machine__name"]
    search_help_text = "A node's name"
    fieldsets = [
        (None, {"fields": ["status", "note", "node", "rule", "finding", "signal", "remedy"]}),
        ("Playbook", {"fields": ["history", "command", "checked_by"]}),
    ]
    actions_detail = ["approve", "force", "dismiss"]

    began = time_column("created_at", "began")
    ended = time_column("ended_at", "ended")

    def get_queryset(self, request: HttpRequest) -> QuerySet[Incident]:
        return real_incidents()

    @admin.display(description="stage")
    def status(self, incident: Incident) -> str:
        return badge(incident.stage)

    def node(self, incident: Incident) -> str:
        return link(page_url(incident.machine), incident.machine.name)

    @admin.display(description="finding")
    def found(self, incident: Incident) -> str:
        return Truncator(incident.finding).chars(80)

    def signal(self, incident: Incident) -> str:
        times = f", and has come {incident.appearances} times" * (incident.appearances > 1)
        return f"{'Still there' if incident.present else 'Gone'}{times}"

    @admin.display(description="so far")
    def history(self, incident: Incident) -> str:
        rows = ((badge(stage), when(datetime.fromisoformat(at)), note) for stage, at, note in incident.course)
        return table(["Stage", "Began", "Note"], rows)

    def command(self, incident: Incident) -> str:
        if (command := incident.operation) is None:
            return NOTHING
        return link(page_url(command.request), f"{command} ({command.request.get_state_display().lower()})")

    @admin.display(description="check job")
    def checked_by(self, incident: Incident) -> str:
        job = incident.check_job_id
        return link(page_url(Workload(pk=job)), job) if job else NOTHING

    @Operation(
        label="Approve",
        icon="check",
        question="Approve the command to {0.machine}?",
        effect="Its node is drained and empty. Then it is checked, and returns to service if it passes.",
        offered=_awaits_approval,
        lines=lambda incident: [str(incident.operation)] if incident.operation else [],
    )
    def approve(self, actor: Actor, incident: Incident) -> str:
        if incident.operation is None:
            raise Conflict(f"The incident {incident} has asked for nothing.")
        approve_request(actor, incident.operation.request)
        return f"{incident.operation} is approved."

    @Operation(
        label="Begin now",
        icon="play_arrow",
        question="Take {0.machine} out now?",
        effect="Its playbook begins, however many of the cluster's nodes are already out.",
        offered=lambda incident: incident.stage == Stage.OPEN and incident.remedy not in MILD,
    )
    def force(self, actor: Actor, incident: Incident) -> str:
        force_incident(actor, incident)
        return f"{incident.machine} will be drained."

    @Operation(
        label="Dismiss",
        icon="close",
        question="Dismiss {}?",
        effect="Its playbook stops, and its node returns to service unchecked.",
        form=ReasonForm,
        danger=True,
        offered=lambda row: row.remedy not in MILD and row.stage not in (Stage.RESOLVED, Stage.QUARANTINED),
    )
    def dismiss(self, actor: Actor, incident: Incident, reason: str) -> str:
        dismiss_incident(actor, incident, reason)
        return f"{incident} is dismissed."


def open_incidents(now: datetime) -> Iterator[list[object]]:
    """For the overview's list of what needs a person."""
    for row in real_incidents().filter(ended_at=None).exclude(remedy=Remedy.TELL_OWNER):
        trouble = Truncator(f"{row.note} {row.finding}").chars(200)
        yield [link(page_url(row), str(row)), trouble, when(row.created_at)]


def shortfalls(now: datetime) -> Iterator[list[object]]:
    for row in Shortfall.objects.select_related("cluster"):
        yield [link(page_url(row.cluster), f"Commitments on {row.cluster}"), str(row), when(row.since)]
