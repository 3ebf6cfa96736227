"""An invoice as a file, for the portal, the API and the admin."""

from fractions import Fraction

from django.http import HttpResponse, StreamingHttpResponse
from django.utils.http import content_disposition_header

from billing.actions.invoices import pdf_of
from billing.exports.export import Export
from billing.exports.formats import ROWS_A_PIECE, Dialect, Format, written
from billing.exports.response import ExportResponse
from billing.models import Invoice, Line
from billing.rating.money import rounded
from billing.reading.tracing import NAMED, trace


def pdf_response(invoice: Invoice) -> HttpResponse:
    name = invoice.number or f"draft-{invoice.tenant.slug}-{invoice.month:%Y-%m}"
    headers = {"Content-Disposition": content_disposition_header(True, f"{name}.pdf")}
    return HttpResponse(pdf_of(invoice), content_type="application/pdf", headers=headers)


def trace_response(line: Line) -> StreamingHttpResponse:
    """`source` names the run or the request. The quantities sum to the line's, in the ledger's unit."""
    rows = (
        {name: None if row[name] is None else str(row[name]) for name in NAMED}
        | {
            "quantity": rounded(Fraction(row["metered"])).normalize(),
            "start": row["first"],
            "end": row["last"],
        }
        for row in trace(line, "first").iterator(ROWS_A_PIECE)
    )
    pieces = written([*NAMED, "quantity", "start", "end"], rows, Format.CSV, Dialect.EXCEL)
    return ExportResponse(Export(Format.CSV, pieces))
