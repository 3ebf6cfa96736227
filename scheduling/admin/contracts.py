from collections.abc import Sequence
from dataclasses import fields, replace
from datetime import datetime
from typing import Any

from django import forms
from django.contrib import admin
from django.db.models import QuerySet
from django.http import HttpRequest
from django.utils import timezone
from unfold.admin import TabularInline
from unfold.forms import PaginationInlineFormSet
from unfold.widgets import INPUT_CLASSES

from scheduling.actions.contracts import amend_contract, sign_contract
from tenants.access import Actor
from tenants.actions.contracts import OWN_FIELDS, Rate, Reserve, Terms, terms_of
from tenants.admin.base import ActionAdmin, ActionForm
from tenants.admin.cells import NOTHING, badge, table, time_column, when
from tenants.models import Contract, Price, ReservedGpus


class MomentField(forms.DateTimeField):
    input_formats = ["%Y-%m-%d"]  # besides ISO 8601; 01/03/2026 would be a guess
    default_error_messages = {"invalid": "Write a date or a time, such as 2026-03-01 or 2026-03-01 12:00."}

    def __init__(self, help_text: str) -> None:
        attrs = {"class": " ".join(INPUT_CLASSES), "placeholder": "YYYY-MM-DD"}
        super().__init__(help_text=help_text, widget=forms.DateTimeInput(attrs, format="%Y-%m-%d %H:%M:%S"))

    def validate(self, value: datetime | None) -> None:
        super().validate(value)
        if value and not 1970 <= value.year <= 9000:
            raise forms.ValidationError(self.error_messages["invalid"])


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


class PriceInline(LineInline):
    model = Price
    fields = ["gpu_model", "tier", "per_gpu_hour"]

    def get_extra(self, request: HttpRequest, obj: Contract | None = None, **kwargs: Any) -> int:
        return 0 if obj else 3


def _kept(formset: Any, line: type[Any]) -> tuple[Any, ...]:
    rows = [form.cleaned_data for form in formset if form.cleaned_data and not form.cleaned_data["DELETE"]]
    return tuple(line(**{field.name: row[field.name] for field in fields(line)}) for row in rows)


def _lines(formsets: Sequence[Any]) -> dict[str, Any]:
    reserved, prices = formsets
    return {"reserved": _kept(reserved, Reserve), "prices": _kept(prices, Rate)}


@admin.register(Contract)
class ContractAdmin(ActionAdmin):
    form = ContractForm
    inlines = [ReservedInline, PriceInline]
    list_display = ["reference", "tenant", "status", "since", "until", "reserves", "burst", "priority"]
    list_select_related = ["tenant"]
    list_filter = ["tenant"]
    search_fields = ["reference", "tenant__slug", "tenant__name"]
    autocomplete_fields = ["tenant"]
    add_fieldsets = [(None, {"fields": ["tenant", *OWN_FIELDS]})]
    fields = ["tenant", "status", *OWN_FIELDS, "pinned"]
    fixed_fields = ["tenant"]
    readonly_fields = ["status", "pinned"]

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

    @admin.display(description="commitments")
    def pinned(self, contract: Contract) -> str:
        held = contract.commitments.select_related("cluster")
        return table(
            ["Cluster", "GPU model", "GPUs", "Starts", "Ends"],
            ((c.cluster, c.gpu_model, c.gpus, when(c.starts), when(c.ends)) for c in held),
        )

    def create(self, actor: Actor, form: ActionForm, formsets: Sequence[Any]) -> Contract:
        own = {name: form.cleaned_data[name] for name in OWN_FIELDS}
        return sign_contract(actor, form.cleaned_data["tenant"], Terms(**own, **_lines(formsets)))

    def update(self, actor: Actor, form: ActionForm, formsets: Sequence[Any]) -> None:
        amend_contract(
            actor, form.instance, replace(terms_of(form.instance), **form.edits, **_lines(formsets))
        )
        form.instance.refresh_from_db()
