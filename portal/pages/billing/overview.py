from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date
from fractions import Fraction
from typing import Any

from django import forms
from django.contrib import messages
from django.http import HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.utils import timezone
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _

from billing.actions.allowances import Allowance, find_holder, remove_allowance, set_cap
from billing.actions.parties import TENANTS_OWN, set_buyer
from billing.models import Prepayment, SpendingCap
from billing.reading.issued import visible_invoices
from billing.reading.outlook import Outlook, outlooks
from billing.reading.parties import buyers_of
from portal.pages.billing.gauges import Gauge, grant_gauges
from portal.pages.door import PageRequest, page
from portal.pages.forms import Form
from portal.pages.listing import Sort, listing
from tenants.models import Project
from tenants.standing import standing

SORTS = (
    Sort("number", _("Number"), "number"),
    Sort("month", _("Month"), "month", descending=True),
    Sort("total", _("Total"), "total", descending=True),
)


class CapForm(Form):
    project = forms.ChoiceField(label=_("For"), required=False)
    amount = forms.DecimalField(label=_("The most in a month, before tax"), min_value=0, max_digits=19)
    currency = forms.ChoiceField(label=_("Currency"), required=False)
    warn_percent = forms.IntegerField(label=_("Warn at, in percent"), initial=80)

    def __init__(self, *args: Any, currencies: list[str], **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        fields: Any = self.fields
        fields["project"].choices = [
            ("", _("The whole tenant")),
            *Project.objects.values_list("slug", "name"),
        ]
        fields["currency"].choices = [(name, name) for name in currencies]


class DetailsForm(Form):
    name = forms.CharField(label=_("Legal name"), required=False)
    address = forms.CharField(label=_("Address"), required=False, widget=forms.Textarea({"rows": 3}))
    tax_id = forms.CharField(label=_("Tax number"), required=False)


@dataclass(frozen=True, slots=True)
class Column:
    day: date
    total: Fraction  # by the day's end
    spent_percent: float
    expected_percent: float


def _columns(outlook: Outlook) -> Iterator[Column]:
    spent, total, top = Fraction(0), Fraction(0), max(outlook.forecast, outlook.so_far) or 1
    for day in outlook.days:
        spent, total = spent + day.spent, total + day.spent + day.expected
        solid = 0 if total > spent and not day.spent else spent
        yield Column(
            day.day, total, *(max(0, round(float(100 * n / top), 1)) for n in (solid, total - solid))
        )


def _show(
    request: PageRequest, cap_form: CapForm | None = None, details_form: DetailsForm | None = None
) -> HttpResponse:
    now, tenant, refused = timezone.now(), request.tenant, cap_form or details_form
    months, buyer = outlooks(tenant, now), buyers_of([tenant])[tenant.pk]
    money: list[Allowance] = [
        *SpendingCap.objects.select_related("project"),
        *Prepayment.objects.exclude(ends__lte=now),
    ]
    context = {
        "standing": standing(tenant, now),
        "months": [(outlook, list(_columns(outlook))) for outlook in months],
        "gauges": [*map(Gauge, money), *grant_gauges(request.actor)],
        "page": listing(
            request,
            visible_invoices(request.actor),
            search=["number", "purchase_order"],
            sorts=SORTS,
            size=12,
            anchor="invoices",
        ),
        "cap_form": cap_form or CapForm(currencies=[outlook.currency for outlook in months]),
        "details_form": details_form
        or DetailsForm(initial={name: getattr(buyer, name) for name in TENANTS_OWN}),
    }
    return render(request, "pages/billing/index.html", context, status=refused.status if refused else 200)


@page("GET")
def index(request: PageRequest) -> HttpResponse:
    request.actor.require("view_billing", request.tenant)
    return _show(request)


@page("POST")
def cap(request: PageRequest) -> HttpResponse:
    request.actor.require("view_billing", request.tenant)
    form = CapForm.posted(
        request, currencies=[row.currency for row in outlooks(request.tenant, timezone.now())]
    )
    if form.is_valid():
        with form.showing_refusal():
            given = dict(form.cleaned_data)
            set_cap(request.actor, find_holder(request.actor, "", given.pop("project")), **given)
            messages.success(request, gettext("The cap is set."))
            return redirect("billing")
    return _show(request, cap_form=form)


@page("POST")
def remove_cap(request: PageRequest, cap_id: int) -> HttpResponse:
    remove_allowance(request.actor, get_object_or_404(SpendingCap.objects.all(), pk=cap_id))
    messages.success(request, gettext("The cap is lifted."))
    return redirect("billing")


@page("POST")
def details(request: PageRequest) -> HttpResponse:
    request.actor.require("view_billing", request.tenant)
    form = DetailsForm.posted(request)
    if form.is_valid():
        with form.showing_refusal():
            set_buyer(request.actor, request.tenant, **form.cleaned_data)
            messages.success(request, gettext("Invoices that are drafted from now on have these details."))
            return redirect("billing")
    return _show(request, details_form=form)
