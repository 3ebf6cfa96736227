from collections.abc import Sequence
from typing import Any

from django import forms
from django.contrib import admin
from django.db.models import Exists, OuterRef, QuerySet
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.template.loader import render_to_string
from django.utils import timezone
from django.utils.text import Truncator
from unfold.widgets import UnfoldAdminIntegerFieldWidget

from inference.actions.budgets import override_budget, set_budget
from inference.models import BudgetOverride, TokenBudget
from inference.reading.budgets import windows_of
from scheduling.admin.quotas import figure
from tenants.access import Actor
from tenants.admin.base import ActionAdmin, ActionForm
from tenants.admin.cells import page_url, table, time_column, when
from tenants.admin.operations import Operation, ReasonForm
from tenants.errors import Conflict, Refused

MOST_OVERRIDES = 20
WHOLE_CAP = "The whole cap for the window that is open now, and not an addition to it."


def _cap(units: int | None) -> str:
    return "No cap" if units is None else f"{units:,}"


def _add_windows(budgets: Sequence[Any]) -> None:
    windows = windows_of([budget.project for budget in budgets], timezone.now())
    for budget in budgets:
        budget.window = next(window for window in windows[budget.project_id] if window.per == budget.per)


class BudgetForm(ActionForm):
    class Meta:
        help_texts = {"units": "Empty lifts the cap. A window that has a cap and has been used keeps it."}


class OverrideForm(ReasonForm):
    units = forms.IntegerField(widget=UnfoldAdminIntegerFieldWidget, help_text=WHOLE_CAP)
    field_order = ["units"]


@admin.register(TokenBudget)
class TokenBudgetAdmin(ActionAdmin):
    """Only the latest row of a project's day or week is shown. It stands for the budget."""

    form = BudgetForm
    list_display = ["holder", "per", "cap_now", "spent", "gauge", "next_cap", "ends"]
    list_filter = ["per", "project__tenant"]
    search_fields = ["project__slug", "project__tenant__slug"]
    autocomplete_fields = ["project"]
    add_fieldsets = [(None, {"fields": ["project", "per", "units"]})]
    fixed_fields = ["project", "per"]
    readonly_fields = ["cap_now", "spent", "ends", "overrides"]
    fieldsets = [
        (None, {"fields": ["project", "per", "units"]}),
        ("The window that is open", {"fields": readonly_fields}),
    ]
    actions_detail = ["override"]

    def get_queryset(self, request: HttpRequest) -> QuerySet[TokenBudget]:
        same = TokenBudget.objects.filter(project=OuterRef("project"), per=OuterRef("per"))
        latest = super().get_queryset(request).exclude(Exists(same.filter(starts__gt=OuterRef("starts"))))
        return latest.select_related("project__tenant")

    def get_changelist_instance(self, request: HttpRequest) -> Any:
        changelist = super().get_changelist_instance(request)
        _add_windows(changelist.result_list)
        return changelist

    def get_object(self, request: HttpRequest, object_id: str, from_field: str | None = None) -> Any:
        if budget := super().get_object(request, object_id, from_field):
            _add_windows([budget])
        return budget

    @admin.display(description="project", ordering="project")
    def holder(self, budget: TokenBudget) -> str:
        return str(budget.project)

    def cap_now(self, budget: Any) -> str:
        return _cap(budget.window.cap) + (", by an override" if budget.window.override else "")

    def spent(self, budget: Any) -> str:
        return figure(budget.window.spent)

    @admin.display(description="")
    def gauge(self, budget: Any) -> str:
        cap, spent = budget.window.cap, budget.window.spent
        share = 0 if cap is None else int(100 * spent / cap) if spent < cap else 100
        return render_to_string("admin/moorage/share.html", {"share": share})

    def next_cap(self, budget: TokenBudget) -> str:
        return _cap(budget.units)

    @admin.display(description="window ends")
    def ends(self, budget: Any) -> str:
        return when(budget.window.ends)

    def overrides(self, budget: Any) -> str:
        rows = budget.project.budget_overrides.filter(per=budget.per, starts=budget.window.starts)
        return table(
            ["Granted", "Cap", "By", "Reason"],
            (
                (when(row.created_at), _cap(row.units), row.granted_by, row.reason)
                for row in rows.order_by("-id")[:MOST_OVERRIDES]
            ),
        )

    def _set(self, actor: Actor, like: TokenBudget, units: int | None) -> TokenBudget:
        set_budget(actor, like.project, like.per, units)
        return TokenBudget.objects.filter(project=like.project, per=like.per).latest("starts")

    def create(self, actor: Actor, form: ActionForm, formsets: Sequence[Any]) -> TokenBudget:
        budget = TokenBudget(**form.cleaned_data)
        if budget.units is None:
            raise Refused("Give a cap. A project has none to begin with.", "units")
        # The action would change its cap, which is not what this page says that it does.
        if TokenBudget.objects.filter(project=budget.project, per=budget.per).exists():
            raise Conflict("There is already such a budget. Change its cap on its own page.")
        return self._set(actor, budget, budget.units)

    def update(self, actor: Actor, form: ActionForm, formsets: Sequence[Any]) -> None:
        form.instance.pk = self._set(actor, form.instance, form.cleaned_data["units"]).pk

    def response_change(self, request: HttpRequest, obj: TokenBudget) -> HttpResponse:
        """A change is a new row, so the page has moved."""
        response = super().response_change(request, obj)
        return redirect(page_url(obj)) if "_continue" in request.POST else response

    @Operation(
        label="Override",
        icon="more_time",
        question="Override the token budget of {0.project} for this {0.per}?",
        effect="Another cap holds until the window ends. The project's members see who granted it, and why.",
        form=OverrideForm,
    )
    def override(self, actor: Actor, budget: Any, units: int, reason: str) -> str:
        override_budget(actor, budget.project, budget.per, units, reason)
        return f"The cap is {units:,} until {budget.window.ends:%Y-%m-%d %H:%M %Z}."


class NewOverrideForm(ActionForm):
    class Meta:
        help_texts = {"units": WHOLE_CAP, "reason": "The project's members see it."}


@admin.register(BudgetOverride)
class BudgetOverrideAdmin(ActionAdmin):
    add_form = NewOverrideForm
    list_display = ["granted", "project", "per", "cap", "granted_by", "why"]
    list_select_related = ["project__tenant"]
    list_filter = ["per", "project__tenant"]
    ordering = ["-id"]
    search_fields = ["project__slug", "granted_by", "reason"]
    autocomplete_fields = ["project"]
    add_fieldsets = [(None, {"fields": ["project", "per", "units", "reason"]})]
    fields = readonly_fields = ["granted", "project", "per", "opened", "cap", "granted_by", "reason"]

    granted = time_column("created_at", "granted")
    opened = time_column("starts", "its window opened")

    def cap(self, override: BudgetOverride) -> str:
        return _cap(override.units)

    @admin.display(description="reason")
    def why(self, override: BudgetOverride) -> str:
        return Truncator(override.reason).chars(70)

    def create(self, actor: Actor, form: ActionForm, formsets: Sequence[Any]) -> BudgetOverride:
        return override_budget(actor, **form.cleaned_data)
