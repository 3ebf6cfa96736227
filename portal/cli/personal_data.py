import click

from portal.cli.client import Client, given, segment
from portal.cli.output import json_option, print_json, show_row, show_rows


def _path(slug: str) -> str:
    return f"tenants/{segment(slug)}/personal-data/"


@click.group("personal-data")
def personal_data() -> None:
    """Export or erase what a tenant holds about people (staff)."""


@personal_data.command("list")
@click.argument("tenant")
@json_option
def list_people(tenant: str, as_json: bool) -> None:
    """Its members and former members."""
    show_rows([{"email": email} for email in Client().get(_path(tenant))["people"]], ("email",), as_json)


@personal_data.command()
@click.argument("tenant")
@click.option("--user", help="One person's address. By default, everyone.")
@json_option
def export(tenant: str, user: str | None, as_json: bool) -> None:
    """Print a JSON array, with one object for each person."""
    client = Client()
    people = client.get(_path(tenant))["people"] if user is None else [user]
    print_json([client.post(f"{_path(tenant)}export/", {"email": email}) for email in people])


@personal_data.command()
@click.argument("tenant")
@click.option("--user", help="One person's address.")
@click.option("--everyone", is_flag=True, help="Of a tenant that is offboarded.")
@click.option("--reason", required=True, help="For the audit log.")
@json_option
def erase(tenant: str, user: str | None, everyone: bool, reason: str, as_json: bool) -> None:
    """For good. Invoices and every quantity in the ledger stay."""
    body = given({"email": user, "everyone": everyone, "reason": reason})
    show_row(Client(timeout=3600).post(f"{_path(tenant)}erase/", body), ("erased",), as_json)
