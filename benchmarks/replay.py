"""The ledger against the engine, over a trace of requests: python -m benchmarks.replay CSV...

It reads the Azure LLM inference traces of 2023: TIMESTAMP, ContextTokens, GeneratedTokens.
"""

import asyncio
import csv
import time
from datetime import datetime
from pathlib import Path

import click
import uvloop

from benchmarks.front import Front, front
from benchmarks.paced import paced_engine, send, totals_of

TOKEN_SECONDS = 0.03
LEDGER = """
    SELECT sum(quantity) FILTER (WHERE meter = 'input_tokens'),
        sum(quantity) FILTER (WHERE meter = 'output_tokens'),
        count(*) FILTER (WHERE estimated)
    FROM tenants_usagerow
"""


def _requests(path: Path) -> list[tuple[float, int, int]]:
    with path.open(newline="") as file:
        return [
            (datetime.fromisoformat(at).timestamp(), int(read), int(written))
            for at, read, written in list(csv.reader(file))[1:]
        ]


async def _replay(gateway: Front, requests: list[tuple[float, int, int]], speed: float) -> None:
    async def ask(read: int, written: int, stream: bool) -> None:
        reader, writer = await send(gateway, read, written, TOKEN_SECONDS / speed, stream=stream)
        if (await reader.read()).count(b" word") != written:
            raise RuntimeError("An answer was cut short.")
        writer.close()

    began = time.monotonic()
    async with asyncio.TaskGroup() as asking:
        for number, (at, read, written) in enumerate(requests):
            await asyncio.sleep(began + (at - requests[0][0]) / speed - time.monotonic())
            asking.create_task(ask(read, written, stream=number % 2 == 0))


@click.command()
@click.argument("traces", nargs=-1, required=True, type=click.Path(exists=True, path_type=Path))
@click.option("--speed", default=30.0, show_default=True, help="How many times faster than it was recorded.")
def main(traces: tuple[Path, ...], speed: float) -> None:
    requests = sorted(request for path in traces for request in _requests(path))
    with paced_engine() as engine, front(engine) as gateway:
        uvloop.run(_replay(gateway, requests, speed))
        gateway.booked(len(requests))
        theirs, (read, written, estimated) = totals_of(engine), gateway.ask(LEDGER)
    click.echo(f"Engine: {theirs['requests']:,} requests, {theirs['input']:,} in, {theirs['output']:,} out")
    click.echo(f"Ledger: {read:,} in, {written:,} out, {estimated} rows estimated")
    if (read, written) != (theirs["input"], theirs["output"]):
        raise click.ClickException("They differ.")


if __name__ == "__main__":
    main()
