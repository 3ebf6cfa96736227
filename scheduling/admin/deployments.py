from collections import defaultdict

from django.contrib import admin
from django.http import HttpRequest

from federation.slurm import hostlist
from scheduling.actions.deploying import end_deployment
from scheduling.models import Deployment, DeploymentStep, Workload
from tenants.access import Actor
from tenants.admin.base import LongListAdmin
from tenants.admin.cells import badge, link, page_url, state_column, table, time_column, when
from tenants.admin.operations import Operation, ReasonForm

State = Deployment.State
Outcome = DeploymentStep.Outcome
MOST_ROWS = 100


def _changes(deployment: Deployment, stage: str) -> str:
    hosts = defaultdict(list)
    for task, host in deployment.steps.filter(stage=stage, outcome=Outcome.CHANGED).values_list(
        "task", "host"
    ):
        hosts[task].append(host)
    rows = [(task, hostlist.compress(sorted(set(names)))) for task, names in hosts.items()]
    return table(["Task", "Hosts"], rows) if rows else ""


def _hosts(deployment: Deployment) -> str:
    """Those in trouble come first."""
    rows = sorted(
        (-tally["failed"] - tally["unreachable"], name, tally) for name, tally in deployment.hosts.items()
    )
    cells = [(name, t["task"], t["ok"], t["changed"], -faults) for faults, name, t in rows[:MOST_ROWS]]
    return table(["Host", "Last task", "Already right", "Changed", "Failed"], cells) if cells else ""


@admin.register(Deployment)
class DeploymentAdmin(LongListAdmin):
    list_display = ["id", "cluster", "status", "requester", "began", "ended"]
    list_filter = ["state"]
    search_fields = ["cluster__exact"]
    search_help_text = "A cluster's name"
    fields = ["cluster", "requester", "began"]
    actions_detail = ["end"]
    change_form_before_template = "admin/moorage/deployment.html"

    status = state_column()
    began = time_column("created_at", "began")
    ended = time_column("ended_at", "ended")

    def render_change_form(
        self, request: HttpRequest, context: dict[str, object], **kwargs: object
    ) -> object:
        deployment = context["original"]
        assert isinstance(deployment, Deployment)
        context |= {
            "status": badge(deployment.state),
            "heard": when(deployment.heard_at),
            "checks": [link(page_url(Workload(pk=pk)), pk) for pk in deployment.checks],
            "faults": deployment.steps.exclude(outcome=Outcome.CHANGED).order_by("-id")[:MOST_ROWS],
            "tables": [
                ("Hosts", _hosts(deployment)),
                ("Installed", _changes(deployment, State.INSTALLING)),
                ("Changed", _changes(deployment, State.APPLYING)),
                ("The plan", _changes(deployment, State.PLANNING)),
            ],
        }
        return super().render_change_form(request, context, **kwargs)

    @Operation(
        label="End",
        icon="stop_circle",
        question="End {}?",
        effect="Its command stops at its next report. What it has done to its hosts stays, for the next run.",
        form=ReasonForm,
        danger=True,
        offered=lambda deployment: deployment.ended_at is None,
    )
    def end(self, actor: Actor, deployment: Deployment, reason: str) -> str:
        end_deployment(actor, deployment, reason)
        return f"{deployment} has ended."
