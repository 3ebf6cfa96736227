"""An invoice as a file, for the portal, the API and the admin."""

from django.http import HttpResponse, StreamingHttpResponse
from django.utils.http import content_disposition_header

from billing.actions.invoices import pdf_of
from billing.exports.usage import export_response
from billing.models import Invoice, Line
from billing.reading.tracing import rows_behind
from tenants.ledger import usage_between


def pdf_response(invoice: Invoice) -> HttpResponse:
    name = invoice.number or f"draft-{invoice.tenant.slug}-{invoice.month:%Y-%m}"
    headers = {"Content-Disposition": content_disposition_header(True, f"{name}.pdf")}
    return HttpResponse(pdf_of(invoice), content_type="application/pdf", headers=headers)


def trace_response(line: Line) -> StreamingHttpResponse:
    return export_response(usage_between(rows_behind(line), line.starts, line.ends), "csv")
