from typing import Any

import click

from portal.cli.client import Client, given
from portal.cli.output import json_option, show_row, show_rows

INCIDENT = ("id", "cluster", "machine", "rule", "stage", "request", "note")
RULE = ("name", "enabled", "signal", "threshold", "xids", "lasting_seconds", "remedy", "automatic")
incident_id = click.argument("pk", metavar="ID", type=click.IntRange(1, 10**17))


@click.group()
def incident() -> None:
    """Faults of nodes, and what is being done about them (staff)."""


@incident.command("list")
@click.option("--all", "everything", is_flag=True, help="Those that are over too.")
@click.option("--cluster")
@click.option("--machine")
@json_option
def list_incidents(everything: bool, as_json: bool, **query: str | None) -> None:
    """A command to a BMC is approved with `moorage request approve`."""
    show_rows(Client().all("incidents/", open=None if everything else "true", **query), INCIDENT, as_json)


@incident.command()
@incident_id
@json_option
def show(pk: int, as_json: bool) -> None:
    show_row(Client().call("GET", f"incidents/{pk}/"), (*INCIDENT, "finding", "check_job"), as_json)


@incident.command()
@incident_id
@json_option
def force(pk: int, as_json: bool) -> None:
    """Let its playbook begin, however many nodes are out."""
    show_row(Client().call("POST", f"incidents/{pk}/force/"), INCIDENT, as_json)


@incident.command()
@incident_id
@click.option("--reason", required=True)
@json_option
def dismiss(pk: int, reason: str, as_json: bool) -> None:
    """Stop its playbook, and return its node to service unchecked."""
    show_row(Client().post(f"incidents/{pk}/dismiss/", {"reason": reason}), INCIDENT, as_json)


@click.group("health-rule")
def health_rule() -> None:
    """What turns a signal from the hardware into an incident (staff)."""


@health_rule.command("list")
@json_option
def list_rules(as_json: bool) -> None:
    show_rows(Client().all("health-rules/"), RULE, as_json)


@health_rule.command("set")
@click.argument("name")
@click.option("--signal", help="Such as bmc_critical, gpu_celsius or gpu_xid.")
@click.option("--threshold", type=float)
@click.option("--xid", "xids", type=int, multiple=True)
@click.option("--lasting-seconds", type=int)
@click.option("--quiet-seconds", type=int)
@click.option("--remedy", help="tell_owner, alert, drain, reset, power_cycle or quarantine.")
@click.option("--automatic/--with-approval", default=None)
@click.option("--patience-seconds", type=int, help="Then work that can't move is stopped.")
@click.option("--check-script", help="For bash, on the whole node.")
@click.option("--cluster")
@click.option("--enabled/--disabled", default=None)
@json_option
def set_rule(name: str, xids: tuple[int, ...], as_json: bool, **values: Any) -> None:
    """Add a rule, or change it."""
    client, fields = Client(), given(values | {"xids": list(xids) or None})
    if same := client.all("health-rules/", name=name):
        show_row(client.call("PATCH", f"health-rules/{same[0]['id']}/", fields), RULE, as_json)
    else:
        show_row(client.post("health-rules/", {"name": name, **fields}), RULE, as_json)
