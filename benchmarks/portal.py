"""Pages with all of the data and a tenth of it, and 1,000 sockets beside one: python -m benchmarks.portal"""

import asyncio
import gc
import os
import re
import resource
import statistics
import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit

import click
import django
from websockets.asyncio.client import connect

from benchmarks.rig import CLUSTER, Rig, moorage, rig
from portal.cli.output import print_table
from portal.sandbox import processes

SEARCHES = (
    "/workloads/?q=run-12",
    "/workloads/?state=failed",
    "/workloads/?sort=name",
    "/people/?q=p0-1",
    "/admin/find/?q=largest",
    "/admin/find/?q=nowhere",
)


@dataclass(frozen=True)
class Cost:
    ms: float
    queries: int


def _set_up_django(site: Rig) -> None:
    web = processes.recorded(next((site.folder / "sandbox/run").glob("web*")))
    assert web is not None
    os.environ.update({name: value for name, value in web.environ().items() if name.startswith("MOORAGE_")})
    os.environ["DJANGO_SETTINGS_MODULE"] = "portal.settings"
    django.setup()


def _client(host: str, email: str) -> Any:
    from django.test import Client

    from tenants.models import User

    client = Client(headers={"Host": host})
    client.force_login(User.objects.get(email=email))
    return client


def _slurm_calls(site: Rig) -> int:
    by_type = site.slurm("sdiag").partition("by message type")[2].partition("by user")[0]
    return sum(int(count) for count in re.findall(r"REQUEST_(?!STATS)\w+ .*?count:(\d+)", by_type))


async def _calls_with(site: Rig, cookie: str, sockets: int, seconds: int) -> tuple[int, int]:
    """Slurm's calls, and the updates that arrived, while a short job is submitted every five seconds."""
    port, heard = urlsplit(site.member["MOORAGE_URL"]).port, [0] * sockets
    headers = {"Cookie": cookie, "Origin": f"http://bench.localhost:{port}"}

    async def listen(n: int) -> None:
        url = f"ws://bench.localhost:{port}/live/{'' if n % 10 else 'map/'}"
        options: dict[str, Any] = {
            "host": "127.0.0.1",
            "open_timeout": 120,
            "ping_interval": None,
            "proxy": None,
        }
        async with connect(url, additional_headers=headers, **options) as opened:
            async for _ in opened:
                heard[n] += 1
        raise RuntimeError("A socket was closed.")

    async with asyncio.TaskGroup() as group:
        listeners = []
        for n in range(sockets):
            listeners.append(group.create_task(listen(n)))
            await asyncio.sleep(0.01)
        while not all(heard):
            await asyncio.sleep(0.2)
        calls, updates, began = await asyncio.to_thread(_slurm_calls, site), sum(heard), time.monotonic()
        for turn in range(1, seconds // 5 + 1):
            job = {"project": "main", "command": "sleep 2", "gpus": 1, "cluster": CLUSTER}
            (await asyncio.to_thread(site.api.post, "workloads/", json=job)).raise_for_status()
            await asyncio.sleep(began + 5 * turn - time.monotonic())
        counted = await asyncio.to_thread(_slurm_calls, site) - calls, sum(heard) - updates
        for listener in listeners:
            listener.cancel()
    return counted


def _sockets(site: Rig, many: int, seconds: int) -> None:
    cookie = _client("bench.localhost", "member@bench.example").cookies.output(attrs=[], header="").strip()
    for sockets in (1, many):
        calls, updates = asyncio.run(_calls_with(site, cookie, sockets, seconds))
        click.echo(f"{sockets:,} open: {calls} calls to Slurm and {updates:,} updates in {seconds} s")


def _plain_paths(patterns: Any, prefix: str = "/") -> Iterator[str]:
    for entry in patterns:
        path = prefix + str(entry.pattern).strip("^$")
        if hasattr(entry, "url_patterns"):
            yield from _plain_paths(entry.url_patterns, path)
        elif path.endswith("/") and not re.search("[<(]|^/accounts/|/logout/|/schema/", path):
            yield path


def _visits() -> list[tuple[str, Any]]:
    """Every page and list that has no parameter, some searches, and some rows' own pages."""
    from django.urls import get_resolver

    from benchmarks import crowd
    from scheduling.models import Workload
    from tenants.actions.tokens import create_token
    from tenants.models import Tenant, User

    tenant = Tenant.objects.get(slug=crowd.LARGEST)
    token = create_token(crowd.RULE, User.objects.get(email=crowd.OWNER), tenant)[1]
    workload = Workload.objects.filter(project__slug="p0-0").earliest("pk").pk
    own = ["/projects/p0-0/", f"/workloads/{workload}/", f"/admin/tenants/tenant/{tenant.pk}/change/"]
    owner, staff = _client("largest.localhost", crowd.OWNER), _client("localhost", "staff@moorage.example")
    owner.defaults["HTTP_AUTHORIZATION"] = f"Bearer {token}"
    paths = [*_plain_paths(get_resolver().url_patterns), *SEARCHES, *own]
    return [(path, staff if path.startswith("/admin/") else owner) for path in paths]


def _copy_database() -> list[Any]:
    """Connections to a copy of the database as it stands, and to the database itself."""
    from django.db import connections

    real: Any = connections["default"]
    real.close()
    real.close_pool()
    plain = real.settings_dict | {"OPTIONS": real.settings_dict["OPTIONS"] | {"pool": False}}
    outside, *both = (type(real)(plain | {"NAME": name}) for name in ("template1", "tenth", plain["NAME"]))
    with outside.cursor() as cursor:
        cursor.execute(f'CREATE DATABASE tenth TEMPLATE "{plain["NAME"]}"')
    outside.close()
    connections["default"] = both[1]
    return both


def _costs(path: str, client: Any, databases: list[Any], rounds: int) -> list[Cost]:
    """From each database in turn, so that both meet the same machine."""
    from django.db import connections
    from django.test.utils import CaptureQueriesContext

    times: list[list[float]] = [[] for _ in databases]
    queries = []
    for turn in range(-1, rounds):
        for database, taken in zip(databases, times, strict=True):
            connections["default"], began = database, time.perf_counter()
            if turn >= 0:
                client.get(path)
                taken.append(1000 * (time.perf_counter() - began))
                continue
            client.get(path)
            with CaptureQueriesContext(database) as captured:
                response = client.get(path)
            if response.status_code != 200 or response.streaming:
                return []
            queries.append(len(captured))
    return [Cost(statistics.median(taken), count) for taken, count in zip(times, queries, strict=True)]


def _pages(tenants: int, workloads: int, rounds: int) -> None:
    from benchmarks import crowd

    with crowd.RULE.scope():
        crowd.add_a_tenth(0, tenants, workloads)
        visits = _visits()
        crowd.settle()
        databases = _copy_database()
        for number in range(1, 10):
            crowd.add_a_tenth(number, tenants, workloads)
        crowd.settle()
    gc.freeze()
    measured = {path: costs for path, client in visits if (costs := _costs(path, client, databases, rounds))}
    small, large = ({path: costs[size] for path, costs in measured.items()} for size in (0, 1))
    ratios = {path: large[path].ms / small[path].ms for path in small}
    rows = [
        {
            "page": path,
            "ms": f"{small[path].ms:.1f} -> {large[path].ms:.1f}",
            "ratio": f"{ratios[path]:.2f}",
            "queries": f"{small[path].queries} -> {large[path].queries}",
        }
        for path in sorted(ratios, key=ratios.__getitem__)
    ]
    print_table(rows, ("page", "ms", "ratio", "queries"))
    grown = [path for path in small if large[path].queries > small[path].queries]
    click.echo(
        f"{len(ratios)} pages, median ratio {statistics.median(ratios.values()):.2f}. More queries: {grown}"
    )


@click.command()
@click.option("--tenants", default=200, show_default=True)
@click.option("--workloads", default=100_000, show_default=True)
@click.option("--rounds", default=7, show_default=True)
@click.option("--sockets", default=1000, show_default=True, help="0 leaves that part out.")
@click.option("--seconds", default=60, show_default=True)
@click.option("--port", default=8700, show_default=True)
def main(tenants: int, workloads: int, rounds: int, sockets: int, seconds: int, port: int) -> None:
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    with rig(port) as site:
        _set_up_django(site)
        if sockets:
            _sockets(site, sockets, seconds)
        for part in ("workers", "gateway", "hub", "web"):
            moorage("sandbox", "stop", part, "--dir", str(site.folder / "sandbox"))
        _pages(tenants, workloads, rounds)


if __name__ == "__main__":
    main()
