from collections.abc import Sequence
from typing import Any

from django.contrib import admin

from billing.actions.adjustments import add_adjustment, remove_adjustment
from billing.actions.allowances import Allowance, remove_allowance, set_cap, set_grant, set_prepayment
from billing.models import Adjustment, Grant, Prepayment, SpendingCap
from billing.rating.money import spelled
from billing.reading.wording import figure
from scheduling.admin.moments import MomentField
from tenants.access import Actor
from tenants.admin.base import ActionAdmin, ActionForm
from tenants.admin.cells import link, page_url, time_column
from tenants.admin.operations import Operation
from tenants.errors import Conflict, Refused
from tenants.models import Project, Tenant


class MoneyForm(ActionForm):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        if currency := self.fields.get("currency"):
            currency.required, currency.help_text = (
                False,
                "Needed only if the tenant's contracts have several.",
            )
        if project := self.fields.get("project"):
            project.help_text = "Empty makes it the whole tenant's."


class PrepaymentForm(MoneyForm):
    starts = MomentField("It pays for the months that end after this. Empty is now.", required=False)
    ends = MomentField("And that begin before this. Empty is never.", required=False)


class GrantForm(MoneyForm):
    starts = MomentField("In UTC. Empty is now.", required=False)
    ends = MomentField("What is left then is lost.")


def _holder(given: dict[str, Any]) -> Tenant | Project:
    tenant, project = given.pop("tenant"), given.pop("project")
    if project and project.tenant != tenant:
        raise Refused(f"That is not one of {tenant.slug}'s projects.", "project")
    return project or tenant


class AllowanceAdmin(ActionAdmin):
    list_filter = ["tenant"]
    search_fields = ["tenant__slug", "tenant__name"]
    readonly_fields = ["use"]
    actions_detail = ["remove"]

    def get_fields(self, request: Any, obj: Any = None) -> Any:
        return [*self.fields, "use"] if obj else self.fields

    @admin.display(description="used")
    def use(self, row: Allowance) -> str:
        if isinstance(row, Grant):
            return f"{figure(round(row.used, 1))} of {figure(row.gpu_hours)} GPU-hours"
        return f"{spelled(row.used, row.currency)} of {spelled(row.amount, row.currency)}"

    def _new(self, given: dict[str, Any]) -> dict[str, Any]:
        if self.model.objects.filter(tenant=given["tenant"], reference=given["reference"]).exists():
            raise Conflict("The tenant already has one with that reference.", "reference")
        return dict(given)

    @Operation(
        label="Remove",
        icon="delete",
        question="Remove {}?",
        danger=True,
        effect="Whether new work may start is worked out again at once.",
    )
    def remove(self, actor: Actor, row: Allowance) -> str:
        remove_allowance(actor, row)
        return "It is removed."


@admin.register(Prepayment)
class PrepaymentAdmin(AllowanceAdmin):
    form = PrepaymentForm
    list_display = ["reference", "tenant", "use", "since", "until", "stops_work"]
    list_select_related = autocomplete_fields = ["tenant"]
    fields = ["tenant", "reference", "amount", "currency", "starts", "ends", "stops_work"]
    fixed_fields = ["tenant", "reference", "currency"]

    since, until = time_column("starts", "starts"), time_column("ends", "ends")

    def create(self, actor: Actor, form: ActionForm, formsets: Sequence[Any]) -> Prepayment:
        return set_prepayment(actor, **self._new(form.cleaned_data))

    def update(self, actor: Actor, form: ActionForm, formsets: Sequence[Any]) -> None:
        set_prepayment(actor, form.instance.tenant, form.instance.reference, **form.cleaned_data)


@admin.register(Grant)
class GrantAdmin(AllowanceAdmin):
    form = GrantForm
    list_display = ["reference", "tenant", "project", "use", "since", "until"]
    list_select_related = ["tenant", "project__tenant"]
    autocomplete_fields = ["tenant", "project"]
    fields = ["tenant", "project", "reference", "gpu_hours", "starts", "ends"]
    fixed_fields = ["tenant", "project", "reference"]

    since, until = time_column("starts", "starts"), time_column("ends", "ends")

    def create(self, actor: Actor, form: ActionForm, formsets: Sequence[Any]) -> Grant:
        given = self._new(form.cleaned_data)
        return set_grant(actor, _holder(given), **given)

    def update(self, actor: Actor, form: ActionForm, formsets: Sequence[Any]) -> None:
        row = form.instance
        set_grant(actor, row.project or row.tenant, row.reference, **form.cleaned_data)


@admin.register(SpendingCap)
class CapAdmin(AllowanceAdmin):
    form = MoneyForm
    list_display = ["tenant", "project", "use", "warn_percent", "by_staff"]
    list_select_related = ["tenant", "project__tenant"]
    autocomplete_fields = ["tenant", "project"]
    fields = ["tenant", "project", "amount", "currency", "warn_percent"]
    fixed_fields = ["tenant", "project", "currency"]

    def has_change_permission(self, request: Any, obj: Any = None) -> bool:
        return obj is None or obj.by_staff

    def create(self, actor: Actor, form: ActionForm, formsets: Sequence[Any]) -> SpendingCap:
        given = dict(form.cleaned_data)
        return set_cap(actor, _holder(given), **given)

    def update(self, actor: Actor, form: ActionForm, formsets: Sequence[Any]) -> None:
        row = form.instance
        set_cap(actor, row.project or row.tenant, currency=row.currency, **form.cleaned_data)


@admin.register(Adjustment)
class AdjustmentAdmin(ActionAdmin):
    form = MoneyForm
    list_display = ["description", "tenant", "sum", "invoice"]
    list_select_related = ["tenant", "line__invoice__tenant"]
    list_filter = autocomplete_fields = ["tenant"]
    search_fields = ["description", "tenant__slug"]
    add_fieldsets = [(None, {"fields": ["tenant", "description", "amount", "currency"]})]
    fields = ["tenant", "description", "sum", "invoice"]
    readonly_fields = ["sum", "invoice"]
    actions_detail = ["remove"]

    @admin.display(description="amount", ordering="amount")
    def sum(self, row: Adjustment) -> str:
        return spelled(row.amount, row.currency)

    def invoice(self, row: Adjustment) -> str:
        return link(page_url(row.line.invoice), row.line.invoice) if hasattr(row, "line") else "The next"

    def create(self, actor: Actor, form: ActionForm, formsets: Sequence[Any]) -> Adjustment:
        return add_adjustment(actor, **form.cleaned_data)

    @Operation(
        label="Remove",
        icon="delete",
        question="Remove {}?",
        effect="No invoice will have it.",
        danger=True,
        offered=lambda row: not hasattr(row, "line"),
    )
    def remove(self, actor: Actor, row: Adjustment) -> str:
        remove_adjustment(actor, row)
        return "It is removed."
