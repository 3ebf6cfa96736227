"""Kubernetes overlays, and the nodes that are lent to them."""

from typing import Any

from django.contrib import admin
from django.db.models import Q, QuerySet
from django.http import HttpRequest
from django.utils.text import Truncator

from federation.models import Overlay
from federation.slurm import hostlist
from scheduling.lending.loans import overlays, take_back
from scheduling.models import Loan
from tenants.access import Actor
from tenants.admin.base import ReadOnlyAdmin
from tenants.admin.cells import badge, link, page_url, time_column
from tenants.admin.operations import Operation


class StateFilter(admin.SimpleListFilter):
    title = parameter_name = "state"

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, str]]:
        return [("unfinished", "Not yet returned"), ("troubled", "Held, but not open"), ("over", "Returned")]

    def queryset(self, request: HttpRequest, queryset: QuerySet[Any]) -> QuerySet[Any]:
        stands = Q(workload__ended_at=None)
        choices = {"unfinished": stands, "troubled": stands & ~Q(trouble=""), "over": ~stands}
        return queryset.filter(choices.get(self.value() or "", Q()))


@admin.register(Loan)
class LoanAdmin(ReadOnlyAdmin):
    actions_detail = ["take_back"]
    list_display = ["loan", "status", "project", "size", "node", "since", "until"]
    list_select_related = ["workload__project__tenant", "cluster"]
    list_filter = [StateFilter, "cluster", "workload__project__tenant"]
    search_fields = [
        "workload__id__exact",
        "node",
        "workload__project__slug",
        "workload__project__tenant__slug",
    ]
    fieldsets = [
        (None, {"fields": ["status", "why", "project", "space", "size", "node", "since", "until"]}),
        ("In Slurm", {"fields": ["placeholder"]}),
    ]

    since = time_column("lent_at", "lent")
    until = time_column("due_at", "due back")

    @admin.display(description="id")
    def loan(self, row: Loan) -> str:
        return row.pk

    @admin.display(description="state")
    def status(self, row: Loan) -> str:
        return badge(row.state)

    @admin.display(description="reason")
    def why(self, row: Loan) -> str:
        return row.reason or "-"

    @admin.display(description="project")
    def project(self, row: Loan) -> str:
        return str(row.workload.project)

    @admin.display(description="namespace")
    def space(self, row: Loan) -> str:
        return row.namespace

    @admin.display(description="GPUs")
    def size(self, row: Loan) -> str:
        return f"{row.workload.gpus} {row.workload.gpu_model} on {row.cluster}"

    @admin.display(description="workload")
    def placeholder(self, row: Loan) -> str:
        return link(page_url(row.workload), row.workload)

    @Operation(
        label="Take back",
        icon="assignment_return",
        question="Take back the node of loan {}?",
        effect="The node is cordoned and the tenant's pods on it are evicted. Then Slurm has it again.",
        danger=True,
        offered=lambda loan: loan.state in (Loan.State.WAITING, Loan.State.LENT),
    )
    def take_back(self, actor: Actor, loan: Loan) -> str:
        return f"Loan {loan} is {take_back(actor, loan).state}."


@admin.register(Overlay)
class OverlayAdmin(ReadOnlyAdmin):
    list_display = ["cluster", "status", "version", "size", "seen", "trouble"]
    fieldsets = [
        (None, {"fields": ["cluster", "status", "server", "version", "hosts", "seen", "problem", "notes"]})
    ]

    seen = time_column("seen_at", "last seen")

    def get_queryset(self, request: HttpRequest) -> QuerySet[Overlay]:
        return overlays()

    @admin.display(description="state")
    def status(self, row: Overlay) -> str:
        return badge("ready" if row.working else "failing")

    @admin.display(description="nodes")
    def size(self, row: Overlay) -> int:
        return len(row.nodes)

    @admin.display(description="nodes that can be lent")
    def hosts(self, row: Overlay) -> str:
        return hostlist.compress(sorted(row.nodes)) or "-"

    @admin.display(description="problem")
    def trouble(self, row: Overlay) -> str:
        return Truncator(row.problem or " ".join(row.remarks)).chars(60) or "-"

    @admin.display(description="projects' namespaces")
    def notes(self, row: Overlay) -> str:
        return " ".join(row.remarks) or "-"
