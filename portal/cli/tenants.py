"""Tenants, projects, members and tokens."""

from base64 import b64encode
from typing import BinaryIO

import click

from portal.cli.client import Client, segment
from portal.cli.output import json_option, print_json, print_table, show_row, show_rows

TENANT_FIELDS = ("slug", "name", "state", "portal_url")
MOST_UPLOAD_BYTES = 6_000_000  # enough for the server to see that it is too big
tenant_option = click.option("--tenant", "tenant_slug", help="Tells like-named projects apart, for staff.")


@click.group()
def tenant() -> None:
    """Tenants."""


@tenant.command("list")
@json_option
def list_tenants(as_json: bool) -> None:
    """Those that you can see."""
    show_rows(Client().all("tenants/"), TENANT_FIELDS, as_json)


def _state_command(verb: str, summary: str) -> click.Command:
    @tenant.command(verb, help=summary)
    @click.argument("slug")
    @click.option("--reason", required=True, help="For the audit log.")
    @json_option
    def command(slug: str, reason: str, as_json: bool) -> None:
        show_row(
            Client().post(f"tenants/{segment(slug)}/{verb}/", {"reason": reason}), TENANT_FIELDS, as_json
        )

    return command


_state_command("suspend", "Start no new work; what runs finishes (staff).")
_state_command("resume", "End a suspension (staff).")
_state_command("offboard", "For good: cancel all work, and end contracts and access (staff).")


def _project(name: str, tenant_slug: str | None) -> tuple[str, str | None]:
    """The path of a project that is named SLUG or TENANT/SLUG, and its tenant."""
    prefix, _, slug = name.rpartition("/")
    return f"projects/{segment(slug)}/", prefix or tenant_slug


@click.group()
def project() -> None:
    """Projects."""


@project.command("list")
@tenant_option
@json_option
def list_projects(tenant_slug: str | None, as_json: bool) -> None:
    """Those that you can see."""
    show_rows(
        Client().all("projects/", tenant=tenant_slug), ("tenant", "slug", "name", "slurm_account"), as_json
    )


@project.command()
@click.argument("slug")
@tenant_option
@json_option
def show(slug: str, tenant_slug: str | None, as_json: bool) -> None:
    """A project, its Slurm account and its members."""
    path, tenant_slug = _project(slug, tenant_slug)
    row = Client().get(path, tenant=tenant_slug)
    show_row(row, ("slug", "tenant", "name", "description", "slurm_account"), as_json)
    if not as_json:
        click.echo()
        print_table(row["members"], ("email", "role"))


@click.group()
def member() -> None:
    """A project's members."""


@member.command("add")
@click.argument("email")
@click.option("--project", "slug", required=True)
@click.option("--role", type=click.Choice(["admin", "member", "viewer"]), default="member", show_default=True)
@tenant_option
@json_option
def add_member(email: str, slug: str, role: str, tenant_slug: str | None, as_json: bool) -> None:
    """Give someone a role, or change theirs."""
    path, tenant_slug = _project(slug, tenant_slug)
    rows = Client().post(f"{path}members/", {"email": email, "role": role}, tenant=tenant_slug)
    show_rows(rows, ("email", "role"), as_json)


@member.command("import")
@click.argument("file", type=click.File("rb"))
@click.option("--project", "slug", required=True)
@click.option("--dry-run", is_flag=True, help="Show what would change.")
@tenant_option
@json_option
def import_members(file: BinaryIO, slug: str, dry_run: bool, tenant_slug: str | None, as_json: bool) -> None:
    """Give a role to everyone in a CSV or Excel file, or, if a row is bad, to nobody."""
    path, tenant_slug = _project(slug, tenant_slug)
    body = {"file": b64encode(file.read(MOST_UPLOAD_BYTES)).decode(), "dry_run": dry_run}
    rows = Client().post(f"{path}import/", body, tenant=tenant_slug)
    show_rows(rows, ("row", "email", "name", "role", "change"), as_json)


@member.command("remove")
@click.argument("email")
@click.option("--project", "slug", required=True)
@tenant_option
@json_option
def remove_member(email: str, slug: str, tenant_slug: str | None, as_json: bool) -> None:
    """Their waiting work is cancelled, and their running work finishes."""
    client, (path, tenant_slug) = Client(), _project(slug, tenant_slug)
    client.call("DELETE", f"{path}members/{segment(email)}/", tenant=tenant_slug)
    show_rows(client.get(f"{path}members/", tenant=tenant_slug), ("email", "role"), as_json)


@click.group()
def token() -> None:
    """API tokens."""


@token.command()
@click.option("--user", help="Whose token it is (staff). By default, yours.")
@click.option("--tenant", help="Where it acts (staff). Without it, staff get a staff token.")
@click.option("--name", help="What it is for.")
@click.option("--days", type=int, help="How long it lasts. By default, 90.")
@json_option
def create(as_json: bool, **fields: object) -> None:
    """Print a new token. It can't be shown again."""
    row = Client().post("tokens/", {name: value for name, value in fields.items() if value is not None})
    if as_json:
        print_json(row)
    else:
        click.echo(row["token"])


@token.command("list")
@json_option
def list_tokens(as_json: bool) -> None:
    """Yours, or everyone's for staff."""
    show_rows(
        Client().all("tokens/"), ("id", "hint", "name", "user", "tenant", "expires_at", "revoked_at"), as_json
    )


@token.command()
@click.argument("number", type=int)
@json_option
def revoke(number: int, as_json: bool) -> None:
    """It stops working at once."""
    Client().call("DELETE", f"tokens/{number}/")
    show_row({"id": number, "revoked": True}, ("id", "revoked"), as_json)
