"""The gateway beside LiteLLM's proxy and plain nginx, in one run: python -m benchmarks.gateway"""

import http.client
import json
import statistics
import subprocess
import tempfile
import time
from collections import defaultdict
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

import click

from benchmarks import peers
from benchmarks.front import Front, front
from portal.sandbox.ports import HOST

PATH = "/v1/chat/completions"
CONNECTIONS = 64
SCRIPT = """
wrk.method, wrk.body = "POST", [[%s]]
wrk.headers["Content-Type"], wrk.headers["Authorization"] = "application/json", "Bearer %s"
function done(summary, latency)
    local errors = summary.errors
    print(string.format("[%%d, %%d, %%d, %%d, %%d]", summary.requests, summary.duration,
        latency:percentile(50), latency:percentile(99), errors.status + errors.read + errors.timeout))
end
"""
DIRECT, NGINX, MOORAGE, LITELLM = "no proxy", "nginx", "Moorage", "LiteLLM"


class Way(NamedTuple):
    port: int
    key: str = "none"


class Load(NamedTuple):
    requests: int
    rate: float
    median_ms: float
    p99_ms: float


def _load(way: Way, folder: Path, connections: int, seconds: int, *, stream: bool = False) -> Load:
    script = folder / "load.lua"
    script.write_text(SCRIPT % (peers.request_body(stream=stream), way.key))
    options = ["-t1", f"-c{connections}", f"-d{seconds}s", "--timeout=60s", "-s", str(script)]
    output = subprocess.check_output(
        [peers.program("wrk", "wrk"), *options, f"http://{HOST}:{way.port}{PATH}"]
    )
    requests, microseconds, median, p99, failures = json.loads(output.splitlines()[-1])
    if failures or not requests:
        raise click.ClickException(f"Of {requests} requests to port {way.port}, {failures} failed.")
    return Load(requests, requests / microseconds * 1e6, median / 1000, p99 / 1000)


def _first_tokens_ms(way: Way, seconds: float) -> list[float]:
    """At least one, which also waits out whatever a load has left behind."""
    connection, until = http.client.HTTPConnection(HOST, way.port), time.monotonic() + seconds
    times: list[float] = []
    headers = {"Content-Type": "application/json", "Authorization": f"Bearer {way.key}"}
    body = peers.request_body(stream=True).encode()
    while not times or time.monotonic() < until:
        began = time.perf_counter()
        connection.request("POST", PATH, body, headers)
        response = connection.getresponse()
        first = response.readline()
        times.append(1000 * (time.perf_counter() - began))
        if (first + response.read()).count(b" word") != peers.CHUNKS:
            raise click.ClickException(f"Port {way.port} did not pass the whole stream on.")
    connection.close()
    return times


def _round(way: Way, folder: Path, seconds: int) -> tuple[dict[str, float], int]:
    """The figures, and how many requests were answered for them."""
    first_tokens = _first_tokens_ms(way, seconds / 4)
    alone = _load(way, folder, 1, seconds // 2)
    crowd = _load(way, folder, CONNECTIONS, seconds)
    _first_tokens_ms(way, 0)
    streams = _load(way, folder, CONNECTIONS // 4, seconds // 2, stream=True)
    _first_tokens_ms(way, 0)
    figures = {
        "requests a second": crowd.rate,
        "p99 under that load, ms": crowd.p99_ms,
        "median alone, ms": alone.median_ms,
        "p99 alone, ms": alone.p99_ms,
        "first token, ms": statistics.median(first_tokens),
        "chunks a second": streams.rate * peers.CHUNKS,
    }
    return figures, len(first_tokens) + 2 + alone.requests + crowd.requests + streams.requests


def _measure(ways: dict[str, Way], gateway: Front, rounds: int, seconds: int) -> dict[str, dict[str, float]]:
    taken: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    _first_tokens_ms(ways[LITELLM], 1)  # it imports much at its first request
    served = 0
    for _ in range(rounds):
        for name, way in ways.items():
            figures, answered = _round(way, gateway.folder, seconds)
            for figure, value in figures.items():
                taken[figure][name].append(value)
            if name == MOORAGE:
                served, ended = served + answered, time.monotonic()
                gateway.booked(served)
                click.echo(f"The ledger had all {served:,} calls {time.monotonic() - ended:.1f} s later.")
    return {figure: {n: statistics.median(v) for n, v in values.items()} for figure, values in taken.items()}


@click.command()
@click.option("--rounds", default=3, show_default=True)
@click.option("--seconds", default=10, show_default=True, type=click.IntRange(2))
@click.option("--litellm", "venv", type=Path, default=Path.home() / ".cache/moorage/litellm")
def main(rounds: int, seconds: int, venv: Path) -> None:
    with ExitStack() as running:
        folder = Path(running.enter_context(tempfile.TemporaryDirectory(prefix="moorage-bench-")))
        engine = running.enter_context(peers.fixed_engine(folder))
        gateway = running.enter_context(front(engine))
        ways = {
            DIRECT: Way(engine),
            NGINX: Way(running.enter_context(peers.plain_proxy(folder, engine))),
            MOORAGE: Way(gateway.port, gateway.key),
            LITELLM: Way(running.enter_context(peers.litellm(folder, engine, venv)), peers.LITELLM_KEY),
        }
        table = _measure(ways, gateway, rounds, seconds)
    click.echo(f"{'':26}" + "".join(f"{name:>14}" for name in ways))
    for figure, values in table.items():
        click.echo(f"{figure:26}" + "".join(f"{v:>14,.{2 if v < 100 else 0}f}" for v in values.values()))
    rate, median = table["requests a second"], table["median alone, ms"]
    added = (median[LITELLM] - median[DIRECT]) / (median[MOORAGE] - median[DIRECT])
    click.echo(f"Requests a second: {rate[MOORAGE] / rate[LITELLM]:.0f} times LiteLLM's (target 50),")
    click.echo(f"  and {rate[MOORAGE] / rate[NGINX]:.0%} of nginx's")
    click.echo(f"Added median latency: 1/{added:.0f} of LiteLLM's (target 1/20)")


if __name__ == "__main__":
    main()
