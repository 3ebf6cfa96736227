"""An invoice as a file, for the portal, the API and the admin."""

from django.http import HttpResponse, StreamingHttpResponse
from django.utils.http import content_disposition_header

from billing.actions.invoices import pdf_of
from billing.exports.export import Export
from billing.exports.formats import Dialect, Format
from billing.exports.response import ExportResponse
from billing.exports.runs import runs_written
from billing.models import Invoice, Line
from billing.reading.tracing import rows_behind


def pdf_response(invoice: Invoice) -> HttpResponse:
    name = invoice.number or f"draft-{invoice.tenant.slug}-{invoice.month:%Y-%m}"
    headers = {"Content-Disposition": content_disposition_header(True, f"{name}.pdf")}
    return HttpResponse(pdf_of(invoice), content_type="application/pdf", headers=headers)


def trace_response(line: Line) -> StreamingHttpResponse:
    pieces = runs_written(rows_behind(line), line.starts, line.ends, Format.CSV, Dialect.EXCEL)
    return ExportResponse(Export(Format.CSV, pieces))
