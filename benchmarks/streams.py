"""What open streams and stalled readers cost one gateway: python -m benchmarks.streams"""

import asyncio
import socket

import click
import psutil
import uvloop

from benchmarks.front import Front, front
from benchmarks.paced import paced_engine, send, totals_of

PROMPT_TOKENS = 1000
TOKENS, PAUSE = 100, 0.2
STALLED = 100


async def _hold_open(gateway: Front, count: int) -> None:
    process, open_now, most_open = psutil.Process(gateway.pid), 0, 0
    click.echo(f"Idle: {process.memory_info().rss / 1e6:.0f} MB")

    async def stream(number: int) -> int:
        nonlocal open_now, most_open
        await asyncio.sleep(2 * number / count)
        reader, writer = await send(gateway, PROMPT_TOKENS, TOKENS, PAUSE)
        open_now += 1
        most_open = max(most_open, open_now)
        tokens = (await reader.read()).count(b" word")
        open_now -= 1
        writer.close()
        return tokens

    cpu, peak = sum(process.cpu_times()[:2]), 0
    streams = asyncio.gather(*map(stream, range(count)))
    while not streams.done():
        peak = max(peak, process.memory_info().rss)
        await asyncio.sleep(0.2)
    cpu, tokens = sum(process.cpu_times()[:2]) - cpu, sum(streams.result())
    click.echo(f"{most_open:,} streams open at once: {peak / 1e6:.0f} MB (target under 300)")
    click.echo(f"{tokens:,} of {count * TOKENS:,} chunks arrived, at {tokens / cpu:,.0f} a second of its CPU")


async def _stall(gateway: Front, engine: int) -> None:
    process = psutil.Process(gateway.pid)
    before, written = process.memory_info().rss, -1
    stalled = [await send(gateway, 10, 1_000_000, 0) for _ in range(STALLED)]
    for _, writer in stalled:
        writer.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
    while written != (written := totals_of(engine)["output"]):
        await asyncio.sleep(1)
    grown = (process.memory_info().rss - before) / 1e6
    click.echo(
        f"{STALLED} readers that stall on endless streams: {grown:.0f} MB more once the engine is held"
    )
    for _, writer in stalled:
        writer.transport.abort()


@click.command()
@click.option("--streams", default=2000, show_default=True)
def main(streams: int) -> None:
    with paced_engine() as engine, front(engine) as gateway:
        uvloop.run(_hold_open(gateway, streams))
        uvloop.run(_stall(gateway, engine))


if __name__ == "__main__":
    main()
