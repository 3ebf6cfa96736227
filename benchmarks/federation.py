"""Four policies on one trace, with clusters of 64, 32 and 32 GPUs: python -m benchmarks.federation TRACE"""

import math
from pathlib import Path

import click

from portal.cli.output import print_table
from scheduling.simulation.fleet import Fleet, Node
from scheduling.simulation.read import read_trace
from scheduling.simulation.replay import TICK_SECONDS, Policy, replay
from scheduling.simulation.study import Outcome, outcome_of, prepare
from scheduling.simulation.trace import OVERESTIMATE

FLEET = Fleet(clusters={"a": [Node(8)] * 8, "b": [Node(8)] * 4, "c": [Node(8)] * 4})
LEAST_IDLE_SAVED = 0.7
MOST_EXTRA_WAIT = 0.1


def _row(outcome: Outcome) -> dict[str, str]:
    row = {
        "policy": str(outcome.policy),
        "idle while waiting": f"{outcome.idle_gpu_hours:,.0f} GPU-h, {outcome.idle_share:.1%}",
        "mean wait": f"{outcome.mean_wait_seconds:,.0f} s",
        "95%": f"{outcome.p95_wait_seconds:,.0f} s",
    }
    for gpus, waits in outcome.by_gpus.items():
        if gpus >= 8 and waits.jobs >= 10:
            mean, longest = waits.mean_wait_seconds, waits.longest_wait_seconds
            row[f"{gpus} gpus: mean, longest"] = f"{mean:,.0f} s, {longest:,.0f} s"
    return row


def _verdicts(outcomes: dict[Policy, Outcome]) -> list[tuple[str, bool]]:
    ours = outcomes[Policy.MOORAGE]
    idle = ours.idle_gpu_hours / (outcomes[Policy.SEPARATE].idle_gpu_hours or math.nan) - 1
    wait = ours.mean_wait_seconds / (outcomes[Policy.MERGED].mean_wait_seconds or math.nan) - 1
    return [
        (f"Idle GPU time is {idle:+.1%} against separate clusters", idle <= -LEAST_IDLE_SAVED),
        (f"The mean wait is {wait:+.1%} against the merged cluster", wait <= MOST_EXTRA_WAIT),
    ]


@click.command()
@click.argument("trace", type=click.Path(exists=True, path_type=Path))
@click.option("--load", "loads", type=float, multiple=True, default=(0.7, 0.9), show_default=True)
@click.option("--overestimate", type=float, default=OVERESTIMATE, show_default=True)
@click.option("--tick", type=float, default=TICK_SECONDS, show_default=True)
def main(trace: Path, loads: tuple[float, ...], overestimate: float, tick: float) -> None:
    """TRACE is a CSV file, or a folder that holds one. Exits with 1 if a target is missed."""
    jobs, met = read_trace(min(trace.glob("*.csv"), default=trace).read_bytes()), True
    for load in loads:
        study = prepare(jobs, FLEET, load, overestimate)
        click.echo(" ".join([f"\nLoad {load}: {len(study.jobs):,} jobs.", *study.notes]))
        outcomes = {policy: outcome_of(replay(study.jobs, FLEET, policy, tick)) for policy in Policy}
        rows = list(map(_row, outcomes.values()))
        print_table(rows, list(rows[0]))
        for words, holds in _verdicts(outcomes):
            click.echo(f"{words}: {'met' if holds else 'MISSED'}.")
            met &= holds
    raise SystemExit(not met)


if __name__ == "__main__":
    main()
