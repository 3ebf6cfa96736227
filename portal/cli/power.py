"""Emergencies of power, and the sleep of idle nodes."""

import click

from portal.cli.client import Client, given, segment
from portal.cli.output import json_option, print_json, show_row, show_rows

EMERGENCY = ("id", "site", "target_watts", "watts", "declared_at", "cleared_at", "note")
SLEEP = ("cluster", "idle_minutes", "keep_awake", "boot_seconds", "machines")


@click.group()
def power() -> None:
    """Emergencies of power, and the sleep of idle nodes (staff)."""


@power.command()
@click.argument("site")
@click.option(
    "--target", "target_watts", type=int, metavar="WATTS", help="Without it, all that may be shed is."
)
@click.option("--reason")
@json_option
def emergency(as_json: bool, **options: object) -> None:
    """Hold new starts at a site, and shed its load."""
    show_row(Client().call("POST", "emergencies/", given(options)), EMERGENCY, as_json)


@power.command()
@click.argument("site")
@json_option
def clear(site: str, as_json: bool) -> None:
    """End a site's emergency."""
    show_row(Client().call("POST", "emergencies/clear/", {"site": site}), ("site", "emergency"), as_json)


@power.command("list")
@json_option
def list_emergencies(as_json: bool) -> None:
    """Emergencies, the latest first."""
    show_rows(Client().all("emergencies/"), EMERGENCY, as_json)


@power.command()
@click.argument("site")
@click.option("--revoke", is_flag=True, help="Leave the site without one.")
@json_option
def secret(site: str, revoke: bool, as_json: bool) -> None:
    """Make the secret for a site's UPS or building system. An earlier one stops working."""
    made = Client().call("POST", f"emergencies/{'revoke-' * revoke}secret/", {"site": site})
    if as_json:
        print_json({"site": site, "secret": None} if revoke else made)
    else:
        click.echo("The secret is revoked." if revoke else made["secret"])


@power.command()
@click.argument("cluster", required=False)
@click.option(
    "--after", "idle_minutes", type=int, metavar="MINUTES", help="Power down what is idle for this long."
)
@click.option("--off", is_flag=True, help="Wake every node, and keep them on.")
@click.option("--keep-awake", type=int, metavar="NODES", help="Idle nodes of each GPU model that stay on.")
@click.option("--boot-seconds", type=int, help="The longest from power on until slurmd answers.")
@json_option
def sleep(cluster: str | None, off: bool, as_json: bool, **options: object) -> None:
    """Show or set when idle nodes are powered down."""
    if off and options["idle_minutes"] is not None:
        raise click.UsageError("Give --after or --off, and not both.")
    body, client = given(options) | ({"idle_minutes": None} if off else {}), Client()
    if body and not cluster:
        raise click.UsageError("Name a cluster.")
    if cluster:
        rows = [client.call("PATCH" if body else "GET", f"sleep/{segment(cluster)}/", body or None)]
    else:
        rows = client.all("sleep/")
    for row in () if as_json else rows:
        row["machines"] = ", ".join(f"{count} {stage}" for stage, count in row["machines"].items())
    if cluster:
        show_row(rows[0], SLEEP, as_json)
    else:
        show_rows(rows, SLEEP, as_json)
