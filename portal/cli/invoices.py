from pathlib import Path
from typing import Any

import click

from portal.cli.client import Client, given
from portal.cli.output import json_option, print_json, print_notes, print_table, show_row, show_rows

FIELDS = ("id", "number", "tenant", "month", "state", "total", "currency")
LINES = ("id", "month", "project", "description", "quantity", "unit", "unit_price", "amount")
TRACED = ("source", "workload", "user", "start", "end", "metered")


@click.group()
def invoice() -> None:
    """Closing a month, and its invoices and credit notes. Name one by its id or its number."""


def _path(client: Client, name: str) -> str:
    if name.isdecimal():
        return f"invoices/{name}/"
    if found := name.strip() and client.all("invoices/", number=name):
        return f"invoices/{found[0]['id']}/"
    raise click.ClickException(f"There is no invoice {name!r} that you can see.")


def _warnings(rows: list[dict[str, Any]]) -> None:
    print_notes(f"{row['tenant']}: {warning}" for row in rows for warning in row["warnings"])


@invoice.command()
@click.argument("month")
@click.option("--tenant", help="Without it, every tenant.")
@json_option
def close(as_json: bool, **options: Any) -> None:
    """Draft each tenant's invoice for a month such as 2026-03 (staff)."""
    closed = Client().post("invoices/close/", given(options))
    if as_json:
        print_json(closed)
    else:
        print_table(closed["drafts"], FIELDS)
        _warnings(closed["drafts"])
        print_notes(closed["skipped"])


@invoice.command("list")
@click.option("--month")
@click.option("--tenant")
@click.option("--state", type=click.Choice(["draft", "reviewed", "issued"]))
@json_option
def list_invoices(as_json: bool, **filters: Any) -> None:
    """A tenant sees those that are issued."""
    show_rows(Client().all("invoices/", **filters), FIELDS, as_json)


@invoice.command()
@click.argument("name")
@json_option
def show(name: str, as_json: bool) -> None:
    """With its lines."""
    client = Client()
    row = client.get(_path(client, name))
    show_row(row, (*FIELDS, "subtotal", "tax", "purchase_order", "issued_on", "due_on"), as_json)
    if not as_json:
        click.echo()
        print_table(row["lines"], LINES)
        _warnings([row])


@invoice.command()
@click.argument("line", type=int)
@json_option
def trace(line: int, as_json: bool) -> None:
    """The runs and requests behind a line, which `show` gives the id of."""
    show_rows(Client().all(f"invoice-lines/{line}/usage/"), TRACED, as_json)


def _advance(step: str, before: str, names: tuple[str, ...], month: str | None, as_json: bool) -> None:
    if bool(names) == bool(month):
        raise click.ClickException("Name some invoices, or give --month.")
    client = Client()
    names = names or tuple(str(row["id"]) for row in client.all("invoices/", month=month, state=before))
    show_rows([client.post(f"{_path(client, name)}{step}/") for name in names], FIELDS, as_json)
    if month and step == "issue":
        left = client.all("invoices/", month=month, state="draft")
        print_notes(
            f"{row['tenant']}: Draft {row['id']} was not issued, because it isn't reviewed." for row in left
        )


@invoice.command()
@click.argument("names", nargs=-1)
@click.option("--month", help="All of its drafts.")
@json_option
def review(names: tuple[str, ...], month: str | None, as_json: bool) -> None:
    """Record that you have checked drafts (staff)."""
    _advance("review", "draft", names, month, as_json)


@invoice.command()
@click.argument("names", nargs=-1)
@click.option("--month", help="All of its drafts that are reviewed.")
@json_option
def issue(names: tuple[str, ...], month: str | None, as_json: bool) -> None:
    """Number them and tell their tenants, for good (staff)."""
    _advance("issue", "reviewed", names, month, as_json)


@invoice.command()
@click.argument("name")
@json_option
def discard(name: str, as_json: bool) -> None:
    """Throw a draft away (staff)."""
    client = Client()
    client.call("DELETE", _path(client, name))
    if as_json:
        print_json({"id": int(name), "removed": True})


@invoice.command()
@click.argument("name")
@click.option("--reason", required=True)
@click.option("--amount", help="Before tax. Without it, all that is left.")
@json_option
def credit(name: str, as_json: bool, **options: Any) -> None:
    """Draft a credit note for an issued invoice (staff)."""
    client = Client()
    show_row(client.post(f"{_path(client, name)}credit/", given(options)), FIELDS, as_json)


@invoice.command()
@click.option("--tenant", required=True)
@click.option("--amount", required=True, help="Before tax. Below zero, it is a discount.")
@click.option("--description", required=True)
@click.option("--currency")
@json_option
def adjust(as_json: bool, **options: Any) -> None:
    """Put a line on a tenant's next invoice (staff)."""
    show_row(
        Client().post("adjustments/", given(options)),
        ("id", "tenant", "description", "amount", "currency"),
        as_json,
    )


@invoice.command()
@click.argument("name")
@click.option(
    "--output", "-o", type=click.Path(dir_okay=False, path_type=Path), help="By default, invoice-ID.pdf."
)
@json_option
def pdf(name: str, output: Path | None, as_json: bool) -> None:
    """Save it as a PDF."""
    client = Client()
    path = _path(client, name)
    content = b"".join(client.pieces(client.open("GET", f"{path}pdf/", {})))
    output = output or Path(f"invoice-{path.split('/')[1]}.pdf")
    try:
        output.write_bytes(content)
    except OSError as error:
        raise click.ClickException(f"{output} can't be written: {error.strerror}.") from None
    show_row({"file": str(output)}, ("file",), as_json)
