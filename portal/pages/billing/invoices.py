from django.core.paginator import Paginator
from django.http import HttpResponse
from django.http.response import HttpResponseBase
from django.shortcuts import get_object_or_404, render

from billing.downloads import pdf_response, trace_response
from billing.models import Invoice, Line
from billing.reading.issued import visible_invoices
from billing.reading.tracing import trace
from billing.reading.wording import remark
from portal.pages.door import PageRequest, page
from tenants.models import Meter


def _invoice(request: PageRequest, invoice_id: int) -> Invoice:
    return get_object_or_404(visible_invoices(request.actor), pk=invoice_id)


def _line(request: PageRequest, line_id: int) -> Line:
    theirs = Line.objects.filter(invoice__in=visible_invoices(request.actor), use__isnull=False)
    return get_object_or_404(theirs.select_related("invoice"), pk=line_id)


@page("GET")
def detail(request: PageRequest, invoice_id: int) -> HttpResponse:
    invoice = _invoice(request, invoice_id)
    context = {
        "invoice": invoice,
        "lines": [(row, remark(row, invoice)) for row in invoice.lines.all()],
        "notes": visible_invoices(request.actor).filter(corrects=invoice),
    }
    return render(request, "pages/billing/invoice.html", context)


@page("GET")
def pdf(request: PageRequest, invoice_id: int) -> HttpResponse:
    return pdf_response(_invoice(request, invoice_id))


@page("GET")
def line(request: PageRequest, line_id: int) -> HttpResponse:
    row = _line(request, line_id)
    assert row.used is not None
    context = {
        "line": row,
        "remark": remark(row, row.invoice),
        "meter": Meter(row.used.meter).label,
        "runs": Paginator(trace(row, "first"), 50).get_page(request.GET.get("page")),
        "may_open": request.actor.projects().filter(slug=row.project).exists(),
    }
    return render(request, "pages/billing/line.html", context)


@page("GET")
def export_line(request: PageRequest, line_id: int) -> HttpResponseBase:
    return trace_response(_line(request, line_id))
