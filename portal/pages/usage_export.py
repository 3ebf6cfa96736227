"""The usage page's period, and its downloads."""

from dataclasses import replace
from typing import Any

from django import forms
from django.conf import settings
from django.http import StreamingHttpResponse
from django.utils import timezone
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _

from billing.exports.export import export, sees_money
from billing.exports.formats import Dialect, Format
from billing.exports.response import ExportResponse
from billing.exports.selection import Selection
from billing.rating import periods
from portal.pages.door import PageRequest, page
from portal.pages.forms import DATES, Form
from portal.pages.periods import Period
from tenants.access import Actor
from tenants.errors import Refused
from tenants.models import Institution

FILES = {
    "csv": (_("CSV for Excel"), Format.CSV, Dialect.EXCEL),
    "csv-semicolon": (_("CSV for Excel, with semicolons"), Format.CSV, Dialect.EXCEL_SEMICOLON),
    "csv-plain": (_("Plain CSV, for programs"), Format.CSV, Dialect.PLAIN),
    "json": (_("JSON"), Format.JSON, Dialect.PLAIN),
    "jsonl": (_("JSON Lines"), Format.JSONL, Dialect.PLAIN),
    "focus": (_("FOCUS, for FinOps tools"), Format.FOCUS, Dialect.PLAIN),
}
GROUPS = {
    "tenant": _("Whole tenant"),
    "institution": _("Institution"),
    "project": _("Project"),
    "user": _("Person"),
    "cluster": _("Cluster"),
    "model": _("Model"),
}


class PeriodForm(Form):
    first = forms.DateField(label=_("From"), required=False, validators=DATES)
    last = forms.DateField(label=_("To"), required=False, validators=DATES)

    def period(self) -> Period:
        values = self.values()
        month = Period.month_of(values["first"] or values["last"] or timezone.now().date())
        period = Period(values["first"] or month.first, values["last"] or month.last)
        if period.first > period.last:
            raise Refused(gettext("The period ends before it starts."))
        return period


class ExportForm(PeriodForm):
    format = forms.ChoiceField(label=_("Format"), choices=[(name, file[0]) for name, file in FILES.items()])
    group_by = forms.MultipleChoiceField(label=_("Add up by"), choices=GROUPS, required=False)
    institution = forms.CharField(label=_("Institution"), required=False)


def export_choices(actor: Actor) -> dict[str, Any]:
    money = sees_money(actor)
    return {
        "formats": [(name, label) for name, (label, kind, _) in FILES.items() if money or not kind.is_focus],
        "groups": GROUPS,
        "institutions": Institution.objects.all() if money else (),
        "money": money,
        "zone": str(settings.BILLING_ZONE),
    }


@page("GET")
def download(request: PageRequest) -> StreamingHttpResponse:
    form = ExportForm(request.GET)
    days, values = form.period(), form.values()
    _, file_format, dialect = FILES[values["format"]]
    group_by = tuple(dict.fromkeys(values["group_by"]))
    if file_format.is_focus or (group_by and sees_money(request.actor)):
        days = replace(days, zone=settings.BILLING_ZONE)  # so that a month's costs are its invoice's
    selection = Selection(
        periods.Period(days.start, days.end), institution=values["institution"], group_by=group_by
    )
    name = f"{'focus' if file_format.is_focus else 'usage'}-{request.tenant.slug}-{days.first}-{days.last}"
    return ExportResponse(export(request.actor, selection, file_format, dialect), name)
