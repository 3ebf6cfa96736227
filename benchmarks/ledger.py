"""A database of its own, whose ledger holds one month of 20 tenants' jobs and calls."""

import os
import secrets
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from datetime import UTC, date, datetime
from decimal import Decimal
from pathlib import Path
from typing import Any

import django
import psutil
from django.core.management import call_command
from django.db import connection, transaction
from django_scopes import scopes_disabled

from portal.sandbox.postgres import Postgres
from portal.sandbox.redis import Redis

MONTH = date(2026, 3, 1)
START, END = datetime(2026, 3, 1, tzinfo=UTC), datetime(2026, 4, 1, tzinfo=UTC)
TENANTS = 20
SLICES = 10  # in which a run is recorded, five minutes each

# Two rows in five are slices of runs, and the rest are calls' two meters. They arrive mixed, as time passes.
FILL = """
    WITH event AS (
        SELECT n, n <= %(runs)s AS run, md5(n::text) AS hash, hashint4(n) & 2147483647 AS a,
            hashint4(-n) & 2147483647 AS b
        FROM generate_series(1, %(runs)s + %(calls)s) n
    ), drawn AS (
        SELECT *, (%(tenants)s::bigint[])[1 + a %% cardinality(%(tenants)s::bigint[])] AS tenant,
            a / 100 %% 25 AS person, 1 << (a / 10000 %% 4) AS gpus,
            %(start)s + (b %% (%(seconds)s - 300 * %(slices)s)) * interval '1 s'
                + CASE WHEN run THEN 0 ELSE a %% 1000000 END * interval '1 us' AS began
        FROM event
    ), made AS (
        SELECT tenant, person, 'slurm:hq:' || n || ':' || extract(epoch FROM began)::bigint AS source,
            slice::text AS part, left(hash, 12) AS workload, n AS job,
            (ARRAY['hq', 'campus', 'standby'])[1 + n %% 3] AS cluster,
            (ARRAY['guaranteed', 'flexible', 'reclaimable'])[1 + a / 1000000 %% 3] AS tier,
            (ARRAY['h100', 'a100', 'l40s'])[1 + n %% 3] AS gpu_model, '' AS model, 'gpu_seconds' AS meter,
            300 * gpus AS quantity, began + (slice - 1) * interval '5 min' AS start,
            began + slice * interval '5 min' AS "end"
        FROM drawn, generate_series(1, %(slices)s) slice WHERE run
        UNION ALL
        SELECT tenant, person, 'call:' || left(hash, 24), meter, '', NULL, '', '', '',
            (ARRAY['chat', 'code', 'embed'])[1 + n %% 3], meter, tokens, began, began
        FROM drawn, LATERAL (
            VALUES ('input_tokens', 20 + b %% 4000), ('output_tokens', 1 + a %% 900)
        ) m(meter, tokens)
        WHERE NOT run
    )
    INSERT INTO tenants_usagerow (
        key, source, tenant_id, project, "user", institution, workload, cluster, slurm_job_id, tier,
        gpu_model, reservation, model, meter, quantity, start, "end", retraction, recorded_at
    )
    SELECT source || ':' || part, source, tenant, 'project-' || person %% 5,
        'member-' || person || '@tenant-' || tenant || '.example', 'partner-' || person %% 3, workload,
        cluster, job, tier, gpu_model, '', model, meter, quantity, start, "end", false, "end"
    FROM made ORDER BY "end"
"""


@contextmanager
def database(port: int) -> Iterator[None]:
    """PostgreSQL and Redis on that port and the next, with Django set up on them and no scope in force."""
    with tempfile.TemporaryDirectory(prefix="moorage-bench-") as name, ExitStack() as stack:
        postgres = Postgres(Path(name), port, secrets.token_hex(16), durable=False)
        redis = Redis(Path(name), port + 1, secrets.token_hex(16))
        for server in (postgres, redis):
            stack.callback(server.stop)
            server.start()
        os.environ.update(
            DJANGO_SETTINGS_MODULE="portal.settings",
            MOORAGE_URL_BASE="http://localhost",
            MOORAGE_SECRET_KEY=secrets.token_hex(32),
            MOORAGE_DATABASE_URL=postgres.url,
            MOORAGE_REDIS_URL=redis.url,
        )
        django.setup()
        stack.callback(connection.close_pool)  # type: ignore[attr-defined]
        call_command("migrate", verbosity=0)
        with scopes_disabled():
            yield


def _tenants() -> list[int]:
    from tenants.access import Actor
    from tenants.actions.contracts import OtherRate, Rate, Reserve, Terms, write_terms
    from tenants.models import Tenant

    hourly = {"guaranteed": "2.10", "flexible": "2.95", "reclaimable": "0.85"}
    terms = Terms(
        reference="B",
        starts=datetime(2026, 1, 1, tzinfo=UTC),
        ends=datetime(2090, 1, 1, tzinfo=UTC),
        currency="EUR",
        burst=64,
        reserved=(Reserve("h100", 16),),
        prices=tuple(Rate("default", tier, Decimal(price)) for tier, price in hourly.items()),
        other_prices=(
            OtherRate("input_tokens", "default", Decimal("0.15")),
            OtherRate("output_tokens", "default", Decimal("0.60")),
            OtherRate("fee", "Support", Decimal(500)),
        ),
    )
    ids = []
    for slug in (f"tenant-{number}" for number in range(1, TENANTS + 1)):
        tenant, new = Tenant.objects.get_or_create(slug=slug, defaults={"name": slug.title()})
        if new:
            write_terms(Actor(rule="the benchmark"), tenant, terms, None)
        ids.append(tenant.pk)
    return ids


def fill(rows: int) -> None:
    """Replace the ledger with that many rows, all within MONTH. They are the same rows each time."""
    runs = rows * 2 // 5 // SLICES
    given: dict[str, Any] = {
        "runs": runs,
        "calls": (rows - runs * SLICES) // 2,
        "slices": SLICES,
        "start": START,
    }
    with transaction.atomic(), connection.cursor() as cursor:
        tenants = _tenants()
        cursor.execute("SET LOCAL session_replication_role = replica")  # past the append-only trigger
        cursor.execute("TRUNCATE tenants_usagerow")
        cursor.execute(FILL, given | {"tenants": tenants, "seconds": int((END - START).total_seconds())})
    with connection.cursor() as cursor:
        cursor.execute("VACUUM ANALYZE")


@dataclass(frozen=True, slots=True)
class Taken:
    seconds: float
    cpu_seconds: float  # of this process and of PostgreSQL, which other work on the machine affects less


def timed(work: Callable[[], object]) -> Taken:
    with connection.cursor() as cursor:
        cursor.execute("SELECT pg_backend_pid()")
        backend = psutil.Process(cursor.fetchone()[0])
    server = psutil.Process(backend.ppid())

    def cpu() -> float:
        ended = server.cpu_times()  # parallel workers count once they have ended
        return (
            time.process_time() + sum(backend.cpu_times()[:2]) + ended.children_user + ended.children_system
        )

    began, used = time.perf_counter(), cpu()
    work()
    return Taken(time.perf_counter() - began, cpu() - used)
