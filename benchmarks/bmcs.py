"""The site worker's sweep of 500 slow BMCs, a tenth of them dead, beside that of one dead and one live."""

import asyncio
import json
import logging
import multiprocessing
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from multiprocessing.connection import Connection
from pathlib import Path
from statistics import median
from typing import Any

import click
from django.conf import settings

from benchmarks.ledger import database

ROOT = "/redfish/v1"
SYSTEM, CHASSIS, MANAGER = f"{ROOT}/Systems/1", f"{ROOT}/Chassis/1", f"{ROOT}/Managers/1"
DELAY_SECONDS = 0.2
TIMEOUT_SECONDS = 5


def _tree() -> dict[str, dict[str, Any]]:
    """A machine with 8 GPUs, 40 temperatures, 12 fans, 6 power supplies and 20 entries in its log."""

    def to(path: str) -> dict[str, str]:
        return {"@odata.id": path}

    def several(name: str, count: int, **fields: object) -> list[dict[str, object]]:
        return [{"Id": str(n), "Name": f"{name} {n}", **well, **fields} for n in range(count)]

    well = {"Status": {"State": "Enabled", "Health": "OK"}}
    gpus, log = [f"{SYSTEM}/Processors/GPU{n}" for n in range(8)], f"{SYSTEM}/LogServices/Sel"
    return {
        ROOT: {"Systems": to(f"{ROOT}/Systems"), "Links": {"Sessions": to(f"{ROOT}/Sessions")}},
        f"{ROOT}/Systems": {"Members": [to(SYSTEM)]},
        SYSTEM: {
            "PowerState": "On",
            "Processors": to(f"{SYSTEM}/Processors"),
            "LogServices": to(f"{SYSTEM}/LogServices"),
            "Links": {"Chassis": [to(CHASSIS)], "ManagedBy": [to(MANAGER)]},
            **well,
        },
        f"{SYSTEM}/Processors": {"Members": [to(gpu) for gpu in gpus]},
        **{gpu: {"ProcessorType": "GPU", **well} for gpu in gpus},
        f"{SYSTEM}/LogServices": {"Members": [to(log)]},
        log: {"Entries": to(f"{log}/Entries")},
        f"{log}/Entries": {
            "Members": several("Entry", 20, Message="All is well", Created="2026-03-01T10:00Z")
        },
        CHASSIS: {"Power": to(f"{CHASSIS}/Power"), "Thermal": to(f"{CHASSIS}/Thermal"), **well},
        f"{CHASSIS}/Power": {
            "PowerControl": [{"PowerConsumedWatts": 6000}],
            "PowerSupplies": several("PSU", 6, PowerInputWatts=1000),
        },
        f"{CHASSIS}/Thermal": {
            "Temperatures": several("Inlet", 40, ReadingCelsius=24),
            "Fans": several("Fan", 12, Reading=9000),
        },
        MANAGER: {"FirmwareVersion": "1.0", **well},
    }


async def _serve(count: int, pipe: Connection) -> None:
    bodies = {path.encode(): json.dumps(document).encode() for path, document in _tree().items()}

    async def live(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with suppress(EOFError, OSError):
            while head := await reader.readuntil(b"\r\n\r\n"):
                method, path = head.split()[:2]
                if method == b"POST":
                    await reader.readuntil(b"}")
                await asyncio.sleep(DELAY_SECONDS)
                body = bodies[path.rstrip(b"/")] if method == b"GET" else b""
                writer.write(
                    b"HTTP/1.1 200 OK\r\nX-Auth-Token: t0ken\r\nContent-Length: %d\r\n\r\n%b"
                    % (len(body), body)
                )
        writer.close()

    async def dead(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        await reader.read()
        writer.close()

    servers = [await asyncio.start_server(live if n % 10 else dead, "127.0.0.1", 0) for n in range(count)]
    pipe.send([server.sockets[0].getsockname()[1] for server in servers])
    await asyncio.Event().wait()


@contextmanager
def _emulated(count: int) -> Iterator[list[int]]:
    """Their ports. Every tenth is dead, from the first."""
    ours, theirs = multiprocessing.Pipe()
    process = multiprocessing.get_context("fork").Process(target=lambda: asyncio.run(_serve(count, theirs)))
    process.start()
    theirs.close()
    try:
        yield ours.recv()
    finally:
        process.kill()
        process.join()


def _sweeps(ports: list[int]) -> tuple[float, float]:
    """The first, which logs in and finds what each has, and the next."""
    from django.utils import timezone

    from federation.bmcs import close_bmcs
    from federation.models import Cluster, Machine
    from scheduling.site.polling import sweep_bmcs

    cluster = Cluster.objects.get_or_create(name="hq")[0]
    Machine.objects.all().delete()
    Machine.objects.bulk_create(
        Machine(cluster=cluster, name=f"n{port}", bmc_url=f"http://127.0.0.1:{port}", bmc_secret="all")
        for port in ports
    )

    def sweep(count: int) -> float:
        Machine.objects.update(bmc_due_at=None)
        since, began = timezone.now(), time.perf_counter()
        while Machine.objects.exclude(bmc_seen_at__gte=since).filter(bmc_failures__lt=count).exists():
            sweep_bmcs(cluster)
        took = time.perf_counter() - began
        assert Machine.objects.filter(health="ok", watts=6000).count() == len(ports) - len(ports[::10])
        return took

    taken = sweep(1), sweep(2)
    close_bmcs()
    return taken


@click.command()
@click.option("--bmcs", default=500, show_default=True, type=click.IntRange(2))
@click.option("--rounds", default=3, show_default=True, type=click.IntRange(1))
@click.option("--port", default=18700, show_default=True)
def main(bmcs: int, rounds: int, port: int) -> None:
    with _emulated(bmcs) as ports, database(port), tempfile.TemporaryDirectory() as secrets:
        logging.getLogger("scheduling.site.polling").setLevel(logging.ERROR)
        Path(secrets, "bmc").mkdir()
        Path(secrets, "bmc/all.json").write_text('{"user": "admin", "password": "any", "allow_http": true}')
        settings.SECRETS_DIR, settings.BMC_TIMEOUT, settings.BMC_SECONDS = secrets, TIMEOUT_SECONDS, 3600
        figures = [(*_sweeps(ports[:2]), *_sweeps(ports)) for _ in range(rounds)]
    pair_first, pair_next, first, following = map(median, zip(*figures, strict=True))
    for name, pair, whole in ("First", pair_first, first), ("Next", pair_next, following):
        click.echo(f"{name} sweep: 2 BMCs {pair:.1f} s, {bmcs} BMCs {whole:.1f} s, {whole / pair:.1f} times")


if __name__ == "__main__":
    main()
