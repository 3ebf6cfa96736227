from typing import Any

import click

from portal.cli.client import Client, given
from portal.cli.output import json_option, plain, print_json, print_table, show_row, show_rows

FIELDS = ("id", "tenant", "slug", "name", "kind", "enabled", "issuer")
DETAILS = (
    *FIELDS,
    "client_id",
    "admits",
    "domains",
    "redirect_uris",
    "webhook_url",
    "reconciled_at",
    "problem",
)
RULE_FIELDS = ("id", "claim", "value", "project", "role", "institution")
IDENTITY_FIELDS = ("id", "tenant", "provider", "user", "subject", "state", "signed_in_at")

tenant_option = click.option("--tenant", help="Tells like-named providers apart, for staff.")


def _find(slug: str, tenant: str | None) -> dict[str, Any]:
    found = [row for row in Client().all("providers/", slug=slug, tenant=tenant) if row["slug"] == slug]
    if not found:
        raise click.ClickException(f"There is no provider {slug!r} that you can see.")
    if len(found) > 1:
        raise click.ClickException(f"Several tenants have a provider {slug!r}. Name one with --tenant.")
    return found[0]


@click.group()
def provider() -> None:
    """Sign-in providers. Staff set them up in a site file, or in the admin."""


@provider.command("list")
@click.option("--tenant")
@json_option
def list_providers(tenant: str | None, as_json: bool) -> None:
    """A tenant's, for its owners."""
    show_rows(Client().all("providers/", tenant=tenant), FIELDS, as_json)


@provider.command()
@click.argument("slug")
@tenant_option
@json_option
def show(slug: str, tenant: str | None, as_json: bool) -> None:
    """Its settings and its rules."""
    row = _find(slug, tenant)
    if as_json:
        print_json(row)
        return
    show_row(row | {name: ", ".join(row[name]) for name in ("domains", "redirect_uris")}, DETAILS, False)
    if row["rules"]:
        click.echo()
        print_table(row["rules"], RULE_FIELDS)


@provider.command()
@click.argument("slug")
@tenant_option
@json_option
def check(slug: str, tenant: str | None, as_json: bool) -> None:
    """Ask it for its endpoints and keys."""
    answer = Client().post(f"providers/{_find(slug, tenant)['id']}/check/")
    if as_json:
        print_json(answer)
    else:
        click.echo(plain(answer["message"]))


@provider.command()
@click.argument("slug")
@click.option("--remove-missing", is_flag=True, help="Carry out the removals that are held back. Staff only.")
@tenant_option
@json_option
def reconcile(slug: str, remove_missing: bool, tenant: str | None, as_json: bool) -> None:
    """Have its people read now."""
    Client().post(f"providers/{_find(slug, tenant)['id']}/reconcile/", {"remove_missing": remove_missing})
    if as_json:
        print_json({"slug": slug, "requested": True})


@provider.command("add-rule")
@click.argument("slug")
@click.option("--value", required=True, help="Such as a group's name. * matches any.")
@click.option("--claim", help="By default, the provider's groups claim.")
@click.option("--project")
@click.option("--role", help="In the project, or else in the tenant.")
@click.option("--institution")
@tenant_option
@json_option
def add_rule(slug: str, tenant: str | None, as_json: bool, **fields: str | None) -> None:
    """Give a role or an institution to whoever has a value in a claim."""
    rule = Client().post(f"providers/{_find(slug, tenant)['id']}/rules/", given(fields))
    show_row(rule, RULE_FIELDS, as_json)


@provider.command("remove-rule")
@click.argument("slug")
@click.argument("number", type=click.IntRange(1, 10**18 - 1))
@tenant_option
@json_option
def remove_rule(slug: str, number: int, tenant: str | None, as_json: bool) -> None:
    """What only this rule gave is taken away at once."""
    Client().call("DELETE", f"providers/{_find(slug, tenant)['id']}/rules/{number}/")
    if as_json:
        print_json({"id": number, "removed": True})


@click.group()
def identity() -> None:
    """Who signs in through a provider."""


@identity.command("list")
@click.option("--tenant")
@click.option("--provider")
@click.option("--user")
@click.option("--state", type=click.Choice(["active", "removed", "blocked"]))
@json_option
def list_identities(as_json: bool, **filters: object) -> None:
    """All of a tenant's for its owners, and your own otherwise."""
    show_rows(Client().all("identities/", **filters), IDENTITY_FIELDS, as_json)


@identity.command()
@click.argument("number", type=int)
@json_option
def block(number: int, as_json: bool) -> None:
    """They lose every role in the tenant, and none of its providers signs them in."""
    show_row(Client().post(f"identities/{number}/block/"), IDENTITY_FIELDS, as_json)


@identity.command()
@click.argument("number", type=int)
@json_option
def unblock(number: int, as_json: bool) -> None:
    """They may sign in again."""
    show_row(Client().post(f"identities/{number}/unblock/"), IDENTITY_FIELDS, as_json)


@identity.command()
@click.argument("number", type=int)
@json_option
def unlink(number: int, as_json: bool) -> None:
    """Its logins end, and the roles that its claims gave go."""
    Client().call("DELETE", f"identities/{number}/")
    if as_json:
        print_json({"id": number, "unlinked": True})
