from collections.abc import Mapping, Sequence
from typing import Any

import click

from portal.cli.client import Client, given
from portal.cli.output import json_option, print_json, print_table, show_rows

INDICATORS = ("start_time", "gpu_availability", "endpoint_availability", "endpoint_latency")
TERMS = ("id", "tenant", "contract", "indicator", "subject", "objective")
RESULT = ("attainment", "budget_used", "health")
tenant_option = click.option("--tenant", help="For staff. By default, all.")


def _print(rows: Sequence[Mapping[str, Any]]) -> None:
    print_table(({**row, **(row["result"] or dict.fromkeys(RESULT))} for row in rows), TERMS + RESULT)


@click.group("service-level")
def service_level() -> None:
    """What contracts promise of each month, and how that stands."""


@service_level.command("list")
@click.option("--month", metavar="YYYY-MM", help="By default, this one.")
@tenant_option
@json_option
def list_levels(as_json: bool, **query: str | None) -> None:
    """Each level's attainment and error budget, in percent."""
    (print_json if as_json else _print)(Client().all("service-levels/", **query))


@service_level.command("set")
@click.argument("indicator", type=click.Choice(INDICATORS))
@click.option("--tenant", required=True)
@click.option("--contract", required=True, help="Its reference.")
@click.option("--subject", default="", help="A GPU model, or a model's name. By default, all.")
@click.option("--objective", metavar="PERCENT")
@click.option("--threshold-seconds", metavar="SECONDS", help="For start_time and endpoint_latency.")
@click.option("--credit-percent", metavar="PERCENT")
@json_option
def set_level(
    indicator: str, tenant: str, contract: str, subject: str, as_json: bool, **terms: str | None
) -> None:
    """Add a level, or change it, from this month on (staff)."""
    client, which = Client(), {"tenant": tenant, "contract": contract, "indicator": indicator}
    rows = client.all("service-levels/", **which)
    same = [row for row in rows if row["subject"] == subject and which.items() <= row.items()]
    if same:
        row = client.call("PATCH", f"service-levels/{same[0]['id']}/", given(terms))
    else:
        row = client.post("service-levels/", {**which, "subject": subject, **given(terms)})
    if as_json:
        print_json(row)
    else:
        _print([row])


@service_level.command()
@click.argument("level_id", metavar="ID", type=click.IntRange(1, 10**17))
@json_option
def remove(level_id: int, as_json: bool) -> None:
    """Remove a level from this month on (staff)."""
    Client().call("DELETE", f"service-levels/{level_id}/")
    if as_json:
        print_json({"removed": level_id})
    else:
        click.echo(f"Service level {level_id} is removed.")


@service_level.command()
@tenant_option
@json_option
def outages(as_json: bool, tenant: str | None) -> None:
    """When reserved GPUs were missing."""
    columns = ("tenant", "contract", "cluster", "gpu_model", "gpus", "since", "until")
    show_rows(Client().all("outages/", tenant=tenant), columns, as_json)


@service_level.command()
@tenant_option
@click.option("--workload")
@json_option
def waits(as_json: bool, **query: str | None) -> None:
    """How long guaranteed work waited once it could have started."""
    columns = ("tenant", "workload", "gpu_model", "since", "until", "started")
    show_rows(Client().all("waits/", **query), columns, as_json)
