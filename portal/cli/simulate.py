import math
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

from portal.cli.output import json_option, plain, print_json, print_notes, print_table
from portal.fleetfile import read_fleet
from scheduling.simulation.canvas import FORMATS
from scheduling.simulation.fleet import Fleet
from scheduling.simulation.inventory import is_inventory, read_inventory
from scheduling.simulation.plot import plot, spell
from scheduling.simulation.read import read_trace
from scheduling.simulation.replay import TICK_SECONDS, Policy, replay
from scheduling.simulation.study import Outcome, outcome_of, prepare
from scheduling.simulation.table import decode
from scheduling.simulation.trace import OVERESTIMATE, Malformed, load_of
from tenants.errors import Refused

FILE = click.Path(exists=True, dir_okay=False, path_type=Path)


class Number(click.FloatRange):
    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> float:
        number = super().convert(value, param, ctx)
        return self.fail("it must be a number.", param, ctx) if math.isnan(number) else number


@contextmanager
def _blaming(path: Path) -> Iterator[None]:
    try:
        yield
    except (Malformed, Refused) as error:
        raise click.ClickException(plain(f"{path}: {error}")) from None
    except OSError as error:
        raise click.ClickException(plain(f"{path}: {error.strerror}.")) from None


def _fleet(path: Path) -> Fleet:
    data = path.read_bytes()
    if path.suffix.lower() not in (".yaml", ".yml") and is_inventory(text := decode(data)):
        return read_inventory(text)
    return read_fleet(data)


def _picture(_ctx: click.Context, _option: click.Parameter, path: Path | None) -> Path | None:
    """Checked first, because a replay may take minutes."""
    if path and path.suffix.lower() not in FORMATS:
        raise click.BadParameter(f"its name must end in {' or '.join(FORMATS)}.")
    if path and not path.parent.is_dir():
        raise click.BadParameter(f"there is no folder {path.parent}.")
    return path


def _print_policies(outcomes: list[Outcome]) -> None:
    rows = [
        {
            "policy": each.policy,
            "mean wait": spell(each.mean_wait_seconds),
            "median": spell(each.median_wait_seconds),
            "95%": spell(each.p95_wait_seconds),
            f"{each.large_job_gpus}+ gpus": spell(each.large_job_wait_seconds),
            "idle while waiting": f"{each.idle_gpu_hours:,.1f} GPU-h, {each.idle_share:.1%}",
            "used": f"{each.utilisation:.1%}",
            "preemptions": each.preemptions,
        }
        for each in outcomes
    ]
    print_table(rows, list(rows[0]))


def _print_tenants(outcomes: list[Outcome]) -> None:
    rows = [
        {"mean wait of": tenant, "jobs": waits.jobs}
        | {str(each.policy): spell(each.by_tenant[tenant].mean_wait_seconds) for each in outcomes}
        for tenant, waits in outcomes[0].by_tenant.items()
    ]
    click.echo()
    print_table(rows, list(rows[0]))


@click.command()
@click.argument("trace_file", metavar="TRACE", type=FILE)
@click.option("--fleet", "fleet_file", type=FILE, required=True, help="YAML, or a CSV inventory of nodes.")
@click.option("--load", type=Number(0.001, 100), help="Scale arrivals to ask for this share of the GPU time.")
@click.option(
    "--policy",
    "policies",
    type=click.Choice([policy.value for policy in Policy]),
    multiple=True,
    help="Replay only this one. May be repeated.",
)
@click.option(
    "--overestimate",
    type=Number(1, 1000),
    default=OVERESTIMATE,
    show_default=True,
    help="A missing time limit is up to this many times the run time.",
)
@click.option(
    "--tick", type=Number(0, 3600), default=TICK_SECONDS, show_default=True, help="Seconds between cycles."
)
@click.option("--columns", default="", help="For sacct's output without a header: its --format.")
@click.option(
    "--plot",
    "picture",
    type=click.Path(dir_okay=False, path_type=Path),
    callback=_picture,
    help="Draw the result in this SVG or PNG file.",
)
@json_option
def simulate(
    trace_file: Path,
    fleet_file: Path,
    load: float | None,
    policies: tuple[str, ...],
    overestimate: float,
    tick: float,
    columns: str,
    picture: Path | None,
    as_json: bool,
) -> None:
    """Replay a CSV trace or an sacct export on a fleet, under four policies. Needs no server."""
    with _blaming(fleet_file):
        fleet = _fleet(fleet_file)
    with _blaming(trace_file):
        trace = read_trace(trace_file.read_bytes(), re.findall(r"[^,|]+", columns))
        study = prepare(trace, fleet, load, overestimate)
    print_notes(study.notes)
    replays = [replay(study.jobs, fleet, p, tick) for p in Policy if not policies or p in policies]
    outcomes, load = list(map(outcome_of, replays)), load_of(study.jobs, fleet.gpus)
    sizes = f"{len(study.jobs):,} job{'s' * (len(study.jobs) > 1)} on {fleet.gpus:,} GPUs"
    title = f"{sizes}, at a load of {load:.2f}" if load else sizes
    if picture:
        with _blaming(picture):
            picture.write_bytes(FORMATS[picture.suffix.lower()](plot(title, replays)))
    if as_json:
        shared = {"skipped": sum(trace.skipped.values()), "unplaced": study.unplaced}
        print_json([asdict(each) | shared | {"load": load and round(load, 4)} for each in outcomes])
        return
    click.echo(f"{title}\n")
    _print_policies(outcomes)
    if fleet.contracts:
        _print_tenants(outcomes)
