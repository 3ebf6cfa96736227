"""The control plane's periodic duties at the usual size and at the largest, or for long at one size."""

import cProfile
import multiprocessing
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path
from statistics import median
from typing import TYPE_CHECKING, Any, NamedTuple

import click

from benchmarks.ledger import database
from benchmarks.scale_gauges import Cost, cost_of, holdings, peak_mb
from portal.cli.output import print_table

if TYPE_CHECKING:
    from benchmarks.scale_site import Site


class Size(NamedTuple):
    clusters: int
    gpus: int
    tenants: int


SIZES = {"usual": Size(4, 256, 20), "large": Size(16, 4096, 200)}
# A duty's work goes with the GPUs, and so with the jobs and the nodes, but for these.
BY_TENANTS = ("policy writing", "policy comparison", "serving tick", "other ticks")
THE_SAME = ("submission",)
ROUND_SECONDS = 5
Ask = Callable[..., Any]


@contextmanager
def site_of(size: Size, port: int) -> Iterator["Site"]:
    with database(port):
        from benchmarks.scale_site import Site

        yield Site(*size)


def _costs(site: "Site") -> dict[str, Cost]:
    return {name: cost_of(duty) for name, duty in site.round()}


def _peaks(site: "Site") -> dict[str, float]:
    return {name: peak_mb(duty) for name, duty in site.round()}


def _census(site: "Site") -> dict[str, float]:
    return {**site.census(), "resident MB": round(holdings()["resident MB"])}


def _profile(folder: Path, site: "Site") -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for name, duty in site.round():
        with cProfile.Profile() as profile:
            duty()
        profile.dump_stats(folder / f"{name.replace(' ', '-')}.prof")


def _serve(size: Size, port: int, pipe: Connection) -> None:
    with site_of(size, port) as site, suppress(EOFError):
        while True:
            pipe.send(pipe.recv()(site))


@contextmanager
def apart(size: Size, port: int) -> Iterator[Ask]:
    """A site in a process of its own, with its own stores. Yields a way to call a function on it."""
    context = multiprocessing.get_context("spawn")
    near, far = context.Pipe()
    process = context.Process(target=_serve, args=(size, port, far))
    process.start()
    far.close()

    def ask(function: Callable[["Site"], object]) -> Any:
        near.send(function)
        return near.recv()

    try:
        ask(_costs)  # a round to warm up
        yield ask
    finally:
        near.close()
        process.join()


def _work_ratio(duty: str) -> float:
    usual, large = SIZES.values()
    return (
        1
        if duty in THE_SAME
        else large.tenants / usual.tenants
        if duty in BY_TENANTS
        else large.gpus / usual.gpus
    )


def _pair(figures: Sequence[float], digits: int) -> str:
    usual, large = figures
    return f"{usual:,.{digits}f} and {large:,.{digits}f}: {large / usual:.1f}"


def compare(rounds: int, port: int, profiles: Path | None) -> None:
    with ExitStack() as stack:
        sites = [stack.enter_context(apart(size, port + 2 * n)) for n, size in enumerate(SIZES.values())]
        # The sizes take turns, so that a busy moment falls on both.
        costs = list(zip(*([ask(_costs) for ask in sites] for _ in range(rounds)), strict=True))
        counts = [{"size": name} | ask(_census) for name, ask in zip(SIZES, sites, strict=True)]
        peaks = [ask(_peaks) for ask in sites]
        rows = []
        for duty in peaks[0]:
            taken: list[list[Cost]] = [[one[duty] for one in size] for size in costs]
            cpu = [median(1000 * cost.cpu_seconds for cost in size) for size in taken]
            stores = median(cost.stores_seconds / cost.cpu_seconds for cost in taken[-1])
            rows.append(
                {
                    "duty": duty,
                    "work": f"{_work_ratio(duty):g}",
                    "cpu ms": _pair(cpu, 0),
                    "in the stores": f"{stores:.0%}",
                    "queries": _pair([median(cost.queries for cost in size) for size in taken], 0),
                    "peak MB": _pair([size[duty] for size in peaks], 2),
                }
            )
        for table in (counts, rows):
            print_table(table, list(table[0]))
        if profiles:
            sites[-1](partial(_profile, profiles))


def _soak_round(site: "Site") -> dict[str, float]:
    costs = _costs(site)
    return {
        **holdings(),
        "queries a round": sum(cost.queries for cost in costs.values()),
        "CPU ms a round": sum(1000 * cost.cpu_seconds for cost in costs.values()),
        **{f"  {name}": 1000 * cost.cpu_seconds for name, cost in costs.items()},
        "  billing ticks, in the stores": 1000 * costs["billing ticks"].stores_seconds,
    }


def soak(minutes: float, size: Size, port: int) -> None:
    rounds: list[tuple[float, ...]] = []
    with site_of(size, port) as site:
        began = time.monotonic()
        while (now := time.monotonic()) < began + 60 * minutes or len(rounds) < 5:
            rounds.append(tuple((figures := _soak_round(site)).values()))
            time.sleep(max(0, now + ROUND_SECONDS - time.monotonic()))
        click.echo(f"{len(rounds)} rounds in {(now - began) / 60:.1f} minutes: {site.census()}")
    rows = []
    for name, values in zip(figures, zip(*rounds, strict=True), strict=True):
        fifths = [median(values[n * len(values) // 5 : (n + 1) * len(values) // 5]) for n in range(5)]
        shown = {f"fifth {n}": f"{value:,.1f}" for n, value in enumerate(fifths, 1)}
        # Caches fill in the first fifth.
        rows.append({"median": name, **shown, "since the second": f"{fifths[-1] / fifths[1] - 1:+.1%}"})
    print_table(rows, list(rows[0]))


@click.command()
@click.option("--rounds", default=5, show_default=True, type=click.IntRange(1))
@click.option("--profiles", type=click.Path(path_type=Path), help="A folder for a profile of each duty.")
@click.option(
    "--soak", "minutes", type=click.FloatRange(0), metavar="MINUTES", help="Churn, and report growth."
)
@click.option("--size", default="usual", show_default=True, type=click.Choice([*SIZES]), help="Of the soak.")
@click.option("--port", default=18700, show_default=True, help="The first of four.")
def main(rounds: int, profiles: Path | None, minutes: float | None, size: str, port: int) -> None:
    if minutes is None:
        compare(rounds, port, profiles)
    else:
        soak(minutes, SIZES[size], port)


if __name__ == "__main__":
    main()
