"""The commands of `moorage hardware` for racks and sites."""

from collections.abc import Mapping

import click

from portal.cli.client import Client
from portal.cli.machines import body_of
from portal.cli.output import json_option, show_row, show_rows

RACK = ("site", "name", "units", "budget_watts")

budget = click.option("--budget-watts", metavar="WATTS|none")


def _existing(client: Client, kind: str, key: Mapping[str, str]) -> str | None:
    for row in client.all(f"{kind}s/"):
        if all(row[name].lower() == value.lower() for name, value in key.items()):
            return f"{kind}s/{row['id']}/"
    return None


def _put(kind: str, key: Mapping[str, str], options: Mapping[str, object], as_json: bool) -> None:
    client, body = Client(), body_of(options)
    path = _existing(client, kind, key)
    row = client.call("PATCH", path, body) if path else client.post(f"{kind}s/", {**key, **body})
    show_row(row, [name for name in RACK if name in row], as_json)


def _delete(kind: str, key: Mapping[str, str], as_json: bool) -> None:
    client = Client()
    if (path := _existing(client, kind, key)) is None:
        raise click.ClickException(f"There is no such {kind}. See `moorage hardware {kind} list`.")
    client.call("DELETE", path)
    show_row({"removed": key["name"]}, ["removed"], as_json)


@click.group()
def site() -> None:
    """Rooms or buildings, each with one supply of power."""


@site.command("list")
@json_option
def list_sites(as_json: bool) -> None:
    """Every site, with its power budget."""
    show_rows(Client().all("sites/"), ("name", "budget_watts"), as_json)


@site.command("set")
@click.argument("name")
@budget
@json_option
def set_site(name: str, as_json: bool, **options: object) -> None:
    """Add or change a site."""
    _put("site", {"name": name}, options, as_json)


@site.command("remove")
@click.argument("name")
@json_option
def remove_site(as_json: bool, **key: str) -> None:
    """Remove a site that has no racks."""
    _delete("site", key, as_json)


@click.group()
def rack() -> None:
    """Racks."""


@rack.command("list")
@json_option
def list_racks(as_json: bool) -> None:
    """Every rack, with its size and power budget."""
    show_rows(Client().all("racks/"), RACK, as_json)


@rack.command("set")
@click.argument("site")
@click.argument("name")
@click.option("--units", type=int)
@budget
@json_option
def set_rack(site: str, name: str, as_json: bool, **options: object) -> None:
    """Add or change a rack."""
    _put("rack", {"site": site, "name": name}, options, as_json)


@rack.command("remove")
@click.argument("site")
@click.argument("name")
@json_option
def remove_rack(as_json: bool, **key: str) -> None:
    """Remove an empty rack."""
    _delete("rack", key, as_json)
