from collections.abc import Sequence
from dataclasses import fields, replace
from typing import Any

from django import forms
from django.contrib import admin
from django.db.models import QuerySet
from django.http import HttpRequest
from django.utils import timezone
from unfold.admin import TabularInline
from unfold.forms import PaginationInlineFormSet

from scheduling.actions.contracts import amend_contract, sign_contract
from scheduling.admin.moments import MomentField
from scheduling.models import Commitment
from scheduling.reading.terms import commitments_in_force
from tenants.access import Actor
from tenants.actions.contracts import OWN_FIELDS, OtherRate, Rate, Reserve, Terms, terms_of
from tenants.admin.base import ActionAdmin, ActionForm
from tenants.admin.cells import NOTHING, badge, table, time_column, when
from tenants.models import Contract, OtherPrice, Price, ReservedGpus
from tenants.models.contracts import EFFECTIVE


class ContractForm(ActionForm):
    starts = MomentField("In UTC. A date alone means its first instant.")
    ends = MomentField("The first instant that the contract no longer covers.")

    class Meta:
        help_texts = {"currency": "An ISO 4217 code, such as EUR."}


class Lines(PaginationInlineFormSet):
    def clean(self) -> None:
        # An amendment replaces every line, so an older page names rows that have gone.
        if any("id" in form.errors for form in self.forms):
            raise forms.ValidationError("The contract was amended after this page was opened. Open it again.")


class LineInline(TabularInline):
    form = ActionForm
    formset = Lines
    hide_title = True


class ReservedInline(LineInline):
    model = ReservedGpus
    fields = ["gpu_model", "gpus", "cluster"]

    def get_extra(self, request: HttpRequest, obj: Contract | None = None, **kwargs: Any) -> int:
        return 0 if obj else 1


class PriceForm(ActionForm):
    effective = MomentField(EFFECTIVE, required=False)


class OtherPriceInline(LineInline):
    model = OtherPrice
    form = PriceForm
    fields = ["item", "name", "amount", "effective"]
    extra = 0


class PriceInline(LineInline):
    model = Price
    form = PriceForm
    fields = ["gpu_model", "tier", "per_gpu_hour", "effective"]

    def get_extra(self, request: HttpRequest, obj: Contract | None = None, **kwargs: Any) -> int:
        return 0 if obj else 3


def _kept(formset: Any, line: type[Any]) -> tuple[Any, ...]:
    rows = [form.cleaned_data for form in formset if form.cleaned_data and not form.cleaned_data["DELETE"]]
    return tuple(line(**{field.name: row[field.name] for field in fields(line)}) for row in rows)


def _lines(formsets: Sequence[Any]) -> dict[str, Any]:
    reserved, prices, others = formsets
    return {
        "reserved": _kept(reserved, Reserve),
        "prices": _kept(prices, Rate),
        "other_prices": _kept(others, OtherRate),
    }


def _commitment_row(row: Commitment) -> tuple[object, ...]:
    home = f", standing in for {row.stands_in_for.cluster}" if row.stands_in_for else ""
    return f"{row.cluster}{home}", row.gpu_model, row.gpus, when(row.starts), when(row.ends)


@admin.register(Contract)
class ContractAdmin(ActionAdmin):
    form = ContractForm
    inlines = [ReservedInline, PriceInline, OtherPriceInline]
    list_display = ["reference", "tenant", "status", "since", "until", "reserves", "burst", "priority"]
    list_select_related = ["tenant"]
    list_filter = ["tenant"]
    search_fields = ["reference", "tenant__slug", "tenant__name"]
    autocomplete_fields = ["tenant"]
    add_fieldsets = [(None, {"fields": ["tenant", *OWN_FIELDS]})]
    fields = ["tenant", "status", *OWN_FIELDS, "committed", "pinned"]
    fixed_fields = ["tenant"]
    readonly_fields = ["status", "committed", "pinned"]

    since = time_column("starts", "starts")
    until = time_column("ends", "ends")

    def get_queryset(self, request: HttpRequest) -> QuerySet[Contract]:
        return super().get_queryset(request).prefetch_related("reserved")

    @admin.display(description="state")
    def status(self, contract: Contract) -> str:
        now = timezone.now()
        return badge("upcoming" if now < contract.starts else "in force" if now < contract.ends else "ended")

    @admin.display(description="reserved GPUs")
    def reserves(self, contract: Contract) -> str:
        return ", ".join(map(str, contract.reserved.all())) or NOTHING

    @admin.display(description="reserved now")
    def committed(self, contract: Contract) -> str:
        held = sorted(commitments_in_force(timezone.now(), contract=contract).items())
        return ", ".join(f"{gpus:,} {model} on {cluster}" for (_, cluster, model), gpus in held) or NOTHING

    @admin.display(description="commitments")
    def pinned(self, contract: Contract) -> str:
        held = contract.commitments.select_related("cluster", "stands_in_for__cluster")
        return table(["Cluster", "GPU model", "GPUs", "Starts", "Ends"], map(_commitment_row, held))

    def create(self, actor: Actor, form: ActionForm, formsets: Sequence[Any]) -> Contract:
        own = {name: form.cleaned_data[name] for name in OWN_FIELDS}
        return sign_contract(actor, form.cleaned_data["tenant"], Terms(**own, **_lines(formsets)))

    def update(self, actor: Actor, form: ActionForm, formsets: Sequence[Any]) -> None:
        amend_contract(
            actor, form.instance, replace(terms_of(form.instance), **form.edits, **_lines(formsets))
        )
        form.instance.refresh_from_db()
