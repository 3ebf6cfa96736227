"""A sweep of many nodes' GPUs, each held by a workload of its own, and the room that their history takes."""

import json
import tempfile
import threading
import time
from datetime import timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from statistics import median

import click
from django.conf import settings
from django.db import connection
from django.utils import timezone

from benchmarks.ledger import database

# As many metrics as the exporter has by default.
METRICS = ("GPU_UTIL", "POWER_USAGE", "GPU_TEMP", "FB_USED", "FB_FREE", *(f"OTHER_{n}" for n in range(20)))
LABELS = 'gpu="{0}",UUID="GPU-{0:036}",device="nvidia{0}",modelName="NVIDIA H100 80GB HBM3",Hostname="node"'
BODY = "".join(f"DCGM_FI_DEV_{m}{{{LABELS.format(gpu)}}} 60\n" for m in METRICS for gpu in range(8)).encode()


class Exporter(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        time.sleep(0.2)
        self.send_response(200)
        self.end_headers()
        self.wfile.write(BODY)

    def log_message(self, *args: object) -> None:
        pass


class Exporters(ThreadingHTTPServer):
    request_queue_size = 512


def _fill(nodes: int, url: str) -> None:
    from federation.models import Cluster, Machine, Node
    from scheduling.models import Attempt, Workload
    from tenants.models import Project, Tenant

    cluster = Cluster.objects.create(name="hq", secret="hq", state="online")
    names = [f"node-{number}" for number in range(nodes)]
    Node.objects.bulk_create(Node(cluster=cluster, name=n, cpus=64, memory_mb=1, gpus=8) for n in names)
    Machine.objects.bulk_create(Machine(cluster=cluster, name=name, metrics_url=url) for name in names)
    project = Project.objects.create(tenant=Tenant.objects.create(slug="bench", name="Bench"), slug="main")
    held = [{name: [index]} for name in names for index in range(8)]
    workloads = Workload.objects.bulk_create(Workload(project=project, name="job") for _ in held)
    running = {
        "number": 1,
        "cluster": cluster,
        "state": "running",
        "started_at": timezone.now(),
        "gpus_held": 1,
    }
    Attempt.objects.bulk_create(
        Attempt(workload=workload, held=gpus, **running)
        for workload, gpus in zip(workloads, held, strict=True)
    )


def _full_history() -> tuple[int, float]:
    """Its rows and megabytes, had every workload run for as long as it is kept."""
    from federation.actions.sampling import HOURLY_AFTER, KEPT_FOR
    from federation.models.samples import MachineSample
    from scheduling.models.telemetry import AttemptSample

    copies, rows, size = (KEPT_FOR - HOURLY_AFTER) // timedelta(hours=1) + 48, 0, 0
    with connection.cursor() as cursor:
        for model in (MachineSample, AttemptSample):
            table, names = model._meta.db_table, ", ".join((model.SUBJECT, *model.MEANS, *model.PEAKS))
            cursor.execute(
                f"INSERT INTO {table} (at, seconds, readings, {names}) "
                f"SELECT at - n * interval '1 hour', 3600, 120, {names} FROM generate_series(1, {copies}) n, "
                f"(SELECT DISTINCT ON ({model.SUBJECT}) * FROM {table}) s"
            )
            cursor.execute(f"SELECT count(*), pg_total_relation_size('{table}') FROM {table}")
            count, taken = cursor.fetchone()
            rows, size = rows + count, size + taken
    return rows, size / 1e6


@click.command()
@click.option("--nodes", default=512, show_default=True)
@click.option("--rounds", default=5, show_default=True)
@click.option("--port", default=18700, show_default=True)
def main(nodes: int, rounds: int, port: int) -> None:
    with (
        database(port),
        Exporters(("127.0.0.1", 0), Exporter) as server,
        tempfile.TemporaryDirectory() as keys,
    ):
        from federation.models import Cluster
        from scheduling.models.telemetry import GpuUse
        from scheduling.site.sampling import sweep_gpus

        threading.Thread(target=server.serve_forever, daemon=True).start()
        Path(keys, "hq.json").write_text(json.dumps({"partitions_file": "/nowhere", "work_root": "/nowhere"}))
        settings.SECRETS_DIR = keys
        _fill(nodes, f"http://127.0.0.1:{server.server_port}/metrics")
        times = []
        for _ in range(rounds):
            began, used = time.monotonic(), time.thread_time()
            sweep_gpus(Cluster.objects.get())
            times.append((time.monotonic() - began, time.thread_time() - used))
        server.shutdown()
        assert GpuUse.objects.exclude(gpus=[]).count() == 8 * nodes
        wall, cpu = map(median, zip(*times, strict=True))
        rows, megabytes = _full_history()
        click.echo(
            f"{8 * nodes:,} GPUs: a sweep takes {wall:.1f} s, and {cpu:.1f} s of the site worker's CPU"
        )
        click.echo(f"A full history has {rows:,} rows, in {megabytes:.0f} MB")


if __name__ == "__main__":
    main()
