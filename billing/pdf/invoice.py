import io
from datetime import date
from decimal import Decimal
from typing import Any

from django.conf import settings
from reportlab.lib.colors import Color, HexColor
from reportlab.lib.pagesizes import A4
from reportlab.lib.units import mm
from reportlab.pdfgen.canvas import Canvas
from reportlab.platypus import Flowable, Image, KeepTogether, SimpleDocTemplate, Spacer, Table

from billing.models import Invoice
from billing.pdf.type import MUTED, REGULAR, RULE, register_fonts, text
from billing.rating.money import in_currency, spelled
from billing.reading.parties import seller
from billing.reading.wording import figure, remark, unit_price
from tenants.models import Brand

MARGIN = 18 * mm
WIDTH = A4[0] - 2 * MARGIN - 12  # less the frame's own padding
FLUSH: list[Any] = [
    ("VALIGN", (0, 0), (-1, -1), "TOP"),
    ("LEFTPADDING", (0, 0), (0, -1), 0),
    ("RIGHTPADDING", (-1, 0), (-1, -1), 0),
]


def _day(day: date) -> str:
    return f"{day.day} {day:%B %Y}"


def _logo(png: bytes, height: float) -> list[Flowable]:
    return (
        [Image(io.BytesIO(png), 45 * mm, height, kind="proportional", hAlign="LEFT"), Spacer(0, 2 * mm)]
        if png
        else []
    )


def _party(label: str, party: dict[str, str], logo: bytes = b"") -> list[Flowable]:
    lines = [party["address"], party["tax_id"] and f"Tax number {party['tax_id']}", party.get("email", "")]
    return [
        text(label, 8, color=MUTED),
        *_logo(logo, 8 * mm),
        text(party["name"], 10, bold=True),
        *map(text, filter(None, lines)),
    ]


def _facts(invoice: Invoice) -> Table:
    facts = {
        "Period": f"{invoice.month:%B %Y}, {settings.BILLING_ZONE}",
        "Issued": invoice.issued_on and _day(invoice.issued_on),
        "Due": invoice.due_on and _day(invoice.due_on),
        "Order": invoice.purchase_order,
        "Corrects": invoice.corrects and invoice.corrects.number,
    }
    rows = [[text(name, color=MUTED), text(value, right=True)] for name, value in facts.items() if value]
    tight = [("TOPPADDING", (0, 0), (-1, -1), 0), ("BOTTOMPADDING", (0, 0), (-1, -1), 1)]
    return Table(rows, [WIDTH * 0.1, WIDTH * 0.26 - 6], style=[*FLUSH, *tight])


def _lines(invoice: Invoice, accent: Color) -> Table:
    currency = invoice.currency
    heads = ["Quantity", f"Price, {currency}", f"Amount, {currency}"]
    rows: list[list[Any]] = [
        [text("Description", 8, color=MUTED), *(text(h, 8, color=MUTED, right=True) for h in heads)]
    ]
    for line in invoice.lines.all():
        what = [text(line.description), text(remark(line, invoice), 7.5, color=MUTED)]
        quantity = [text(figure(line.quantity), right=True), text(line.unit, 7.5, color=MUTED, right=True)]
        figures = (unit_price(line, currency), f"{in_currency(line.amount, currency):,f}")
        rows.append([what, quantity if line.unit else "", *(text(value, right=True) for value in figures)])
    if len(rows) == 1:
        rows.append([text("Nothing was used, and nothing is charged."), "", "", ""])
    rules = [("LINEBELOW", (0, 0), (-1, 0), 1, accent), ("LINEBELOW", (0, 1), (-1, -1), 0.5, RULE)]
    padded = [(side, (0, 0), (-1, -1), 5) for side in ("TOPPADDING", "BOTTOMPADDING")]
    return Table(
        rows,
        [WIDTH * part for part in (0.52, 0.18, 0.13, 0.17)],
        repeatRows=1,
        splitInRow=1,
        style=[*FLUSH, *rules, *padded],
    )


def _totals(invoice: Invoice, accent: Color) -> Table:
    def row(name: str, amount: Decimal, size: float = 9, bold: bool = False) -> list[Flowable]:
        return [
            text(name, size, bold=bold),
            text(spelled(amount, invoice.currency), size, bold=bold, right=True),
        ]

    rows = [
        row("Before tax", invoice.subtotal),
        row(f"Tax at {figure(invoice.tax_percent)}%", invoice.tax),
        row("Total", invoice.total, 12, True),
    ]
    style = [*FLUSH, ("LINEABOVE", (0, -1), (-1, -1), 1, accent)]
    return Table(rows, [WIDTH * 0.18, WIDTH * 0.3], style=style, hAlign="RIGHT")


def draw_invoice(invoice: Invoice) -> bytes:
    """Under the operator's logo and colour, or the tenant's colour where the operator has none."""
    register_fonts()
    operator, brand = seller(), Brand.objects.filter(tenant=invoice.tenant_id).first() or Brand()
    accent, number = HexColor(operator.color or brand.color), invoice.number or "Draft, not to be paid"

    def frame(canvas: Canvas, _: object) -> None:
        canvas.setFillColor(accent)
        canvas.rect(0, A4[1] - 5 * mm, A4[0], 5 * mm, stroke=0, fill=1)
        canvas.setFillColor(MUTED)
        canvas.setFont(REGULAR, 7.5)
        canvas.drawString(MARGIN + 6, 11 * mm, number)
        canvas.drawRightString(A4[0] - MARGIN - 6, 11 * mm, f"Page {canvas.getPageNumber()}")

    mark = _logo(bytes(operator.logo), 16 * mm) or [text(invoice.seller["name"], 15, bold=True)]
    title = [text(invoice.title, 22, bold=True, right=True), text(number, 10, color=MUTED, right=True)]
    parties = [
        _party("From", invoice.seller),
        _party("To", invoice.buyer, bytes(brand.logo)),
        _facts(invoice),
    ]
    notes = {
        "Tax": invoice.buyer["tax_note"],
        "How to pay": invoice.seller["payment"] if invoice.total > 0 else "",
    }
    story: list[Flowable] = [
        Table([[mark, title]], [WIDTH * 0.6, WIDTH * 0.4], style=FLUSH),
        Spacer(0, 9 * mm),
        Table([parties], [WIDTH * 0.32, WIDTH * 0.32, WIDTH * 0.36], style=FLUSH, splitInRow=1),
        Spacer(0, 8 * mm),
        _lines(invoice, accent),
        KeepTogether([Spacer(0, 4 * mm), _totals(invoice, accent)]),
    ]
    story += [
        KeepTogether([Spacer(0, 5 * mm), text(name, 8, color=MUTED), text(note)])
        for name, note in notes.items()
        if note
    ]
    content = io.BytesIO()
    document = SimpleDocTemplate(
        content,
        pagesize=A4,
        leftMargin=MARGIN,
        rightMargin=MARGIN,
        topMargin=MARGIN,
        bottomMargin=MARGIN,
        title=f"{invoice.title} {number}",
        author=invoice.seller["name"],
        lang="en",
    )
    document.build(story, onFirstPage=frame, onLaterPages=frame)
    return content.getvalue()
