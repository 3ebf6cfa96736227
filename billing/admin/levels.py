"""Service levels, and the events that they are measured from."""

from collections.abc import Sequence
from typing import Any

from django.contrib import admin
from django.db.models import QuerySet
from django.http import HttpRequest
from django.template.loader import render_to_string

from billing.actions.levels import TERMS, add_level, change_level, remove_level
from billing.levels.budget import Health
from billing.levels.results import Result, all_levels, plain, results_of, this_month
from billing.models.levels import Outage, ServiceLevel, Wait
from billing.rating.money import rounded
from billing.rating.periods import previous_month
from tenants.access import Actor
from tenants.admin.base import ActionAdmin, ActionForm, LongListAdmin
from tenants.admin.cells import NOTHING, table, time_column
from tenants.admin.operations import Operation
from tenants.models import Contract

TONES = {Health.MET: "success", Health.BURNING: "warning", Health.SPENT: "danger"}
MONTHS_SHOWN = 6


def _cells(result: Result | None) -> list[str]:
    """Its attainment, how much of its budget is used, and its health."""
    if result is None:
        return [NOTHING] * 3
    health = result.budget.health
    label = render_to_string("unfold/helpers/label.html", {"text": health, "variant": TONES.get(health, "")})
    if result.attainment is None:
        return [NOTHING, NOTHING, label]
    return [f"{plain(result.attainment)}%", f"{rounded(result.budget.used, 0):,}%", label]


def _result_column(index: int, label: str) -> Any:
    return admin.display(description=label)(lambda _, level: vars(level)["cells"][index])


class LevelForm(ActionForm):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        if (field := self.fields.get("contract")) is not None:
            contracts = Contract.objects.filter(tenant__house=False).select_related("tenant")
            field.queryset = contracts.order_by("tenant__slug", "-ends")  # type: ignore[attr-defined]
            field.label_from_instance = lambda row: f"{row.tenant.slug}: {row}"  # type: ignore[attr-defined]


@admin.register(ServiceLevel)
class ServiceLevelAdmin(ActionAdmin):
    form = LevelForm
    list_display = ["__str__", "tenant", "contract", "promise", "attained", "used", "health"]
    list_filter = ["contract__tenant", "indicator"]
    search_fields = ["contract__tenant__slug", "contract__reference", "subject"]
    fixed_fields = ["contract", "indicator", "subject"]
    readonly_fields = ["tenant", "months"]
    actions_detail = ["remove"]

    attained = _result_column(0, "this month")
    used = _result_column(1, "budget used")
    health = _result_column(2, "health")

    def get_queryset(self, request: HttpRequest) -> QuerySet[ServiceLevel]:
        return all_levels().filter(until=None)

    def get_fields(self, request: HttpRequest, obj: ServiceLevel | None = None) -> list[str]:
        return ["tenant", *self.fixed_fields, *TERMS, "months"] if obj else [*self.fixed_fields, *TERMS]

    def get_changelist_instance(self, request: HttpRequest) -> Any:
        """A page's levels are measured together."""
        page = super().get_changelist_instance(request)
        results = {result.level.pk: result for result in results_of(page.result_list, this_month())}
        for level in page.result_list:
            level.cells = _cells(results.get(level.pk))
        return page

    @admin.display(ordering="contract__tenant__slug")
    def tenant(self, level: ServiceLevel) -> str:
        return level.contract.tenant.slug

    @admin.display(description="objective", ordering="objective")
    def promise(self, level: ServiceLevel) -> str:
        within = f" within {plain(level.threshold_seconds)} s" if level.threshold_seconds else ""
        return f"{plain(level.objective)}%{within}"

    def months(self, level: ServiceLevel) -> str:
        month, results = this_month(), []
        for _ in range(MONTHS_SHOWN):
            results += results_of([level], month) if month >= level.since else []
            month = previous_month(month)
        rows = ([f"{r.month:%Y-%m}", f"{plain(r.terms.objective)}%", *_cells(r)] for r in results)
        return table(["Month", "Objective", "Attained", "Budget used", "Health"], rows)

    def create(self, actor: Actor, form: ActionForm, formsets: Sequence[Any]) -> ServiceLevel:
        return add_level(actor, **form.cleaned_data)

    def update(self, actor: Actor, form: ActionForm, formsets: Sequence[Any]) -> None:
        change_level(actor, form.instance, **form.edits)

    @Operation(
        label="Remove",
        icon="delete",
        question="Remove {}?",
        effect="It stops covering this month and later ones. Months that are over keep their credits.",
        danger=True,
    )
    def remove(self, actor: Actor, level: ServiceLevel) -> str:
        remove_level(actor, level)
        return f"{level} is removed."


@admin.register(Outage)
class OutageAdmin(LongListAdmin):
    list_display = fields = ["tenant", "contract", "cluster", "gpu_model", "missing", "began", "ended"]
    list_select_related = ["contract__tenant"]
    list_filter = ["contract__tenant"]

    began = time_column("since", "began")
    ended = time_column("until", "ended")

    def tenant(self, outage: Outage) -> str:
        return outage.contract.tenant.slug

    @admin.display(description="GPUs missing")
    def missing(self, outage: Outage) -> str:
        return plain(outage.gpus)


@admin.register(Wait)
class WaitAdmin(LongListAdmin):
    list_display = fields = ["workload", "tenant", "gpu_model", "began", "ended", "started"]
    list_select_related = ["tenant", "workload"]
    list_filter = ["tenant"]

    began = time_column("since", "could have started")
    ended = time_column("until", "waited until")
