"""Moorage beside plain sbatch, on one cluster in one run: python -m benchmarks.dispatch"""

import random
import statistics
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import click

from benchmarks.rig import CLUSTER, Rig, moorage, rig, wait_for

ACCOUNT = "--account=mg_bench_main"
Submit = Callable[[Path, str], object]


def _ways(site: Rig) -> dict[str, Submit]:
    def sbatch(script: Path, tier: str) -> object:
        qos = f"mg_{CLUSTER}_bench_{tier}" + ("_a100" if tier == "guaranteed" else "")
        return site.slurm("sbatch", ACCOUNT, f"--qos={qos}", "--partition=mg_a100", "--gpus=8", str(script))

    def api(script: Path, tier: str) -> object:
        body = {"project": "main", "script": script.read_text(), "tier": tier, "gpus": 8, "gpu_model": "a100"}
        return site.api.post("workloads/", json=body).raise_for_status()

    def command(script: Path, tier: str) -> object:
        options = ("--project=main", f"--tier={tier}", "--gpus=8", "--gpu-model=a100")
        return moorage("submit", str(script), *options, env=site.member)

    return {"sbatch": sbatch, "REST API": api, "moorage submit": command}


def _fill_with_reclaimable_work(site: Rig) -> None:
    spare = ("--account=mg_spare_main", f"--qos=mg_{CLUSTER}_reclaimable", "--partition=mg_a100")
    for _ in range(2 - len(site.slurm("squeue", "-h", "--states=RUNNING").splitlines())):
        site.slurm("sbatch", *spare, "--gpus=8", "--no-requeue", "--wrap=exec sleep 3000")
    wait_for(lambda: site.slurm("squeue", "-h", "-o", "%T").split() == ["RUNNING"] * 2, pause=0.1)


def seconds_to_start(site: Rig, rounds: int, *, preempt: bool) -> dict[str, float]:
    """From just before submitting to the job's first line, which reads the same clock."""
    ways = _ways(site)
    times: dict[str, list[float]] = {name: [] for name in ways}
    script, mark = site.folder / "job.sh", site.folder / "started"
    script.write_text(f"#!/bin/sh\ndate +%s.%N > {mark}.new; mv {mark}.new {mark}\n")
    # Slurm schedules once a second. Each way submits at the same, evenly spread, moments of the second.
    phases = random.Random(1).sample([(index + 0.5) / rounds for index in range(rounds)], rounds)
    for phase in phases:
        for name, submit in ways.items():
            if preempt:
                _fill_with_reclaimable_work(site)
            mark.unlink(missing_ok=True)
            time.sleep(0.5 + (phase - time.time() - 0.5) % 1)
            began = time.time()
            submit(script, "guaranteed" if preempt else "flexible")
            wait_for(mark.exists)
            times[name].append(float(mark.read_text()) - began)
            wait_for(lambda: not site.slurm("squeue", "-h", ACCOUNT), pause=0.1)
    site.slurm("scancel", "--account=mg_spare_main")
    return {name: statistics.median(values) for name, values in times.items()}


def _jobs_submitted(site: Rig) -> int:
    """The controller's own count. Listing the queue this often would slow what is being measured."""
    return int(site.slurm("sdiag").partition("Jobs submitted:")[2].split()[0])


def _has_received(site: Rig, goal: int) -> bool:
    return _jobs_submitted(site) >= goal


def jobs_a_second(site: Rig, count: int) -> dict[str, float]:
    """Until the controller has them all. They don't start, so that starting them takes no one's time."""
    script = site.folder / "later.sh"
    script.write_text("#!/bin/sh\n#SBATCH --gpus=1 --begin=now+1days\ntrue\n")
    loop = f'for _ in $(seq {count}); do sbatch {ACCOUNT} --partition=mg_h100 "$0"; done'
    job = {"project": "main", "script": script.read_text(), "cluster": CLUSTER, "gpu_model": "h100"}
    ways: dict[str, Callable[[], object]] = {
        "sbatch": lambda: site.slurm("sh", "-c", loop, str(script)),
        "REST API": lambda: site.api.post(
            "workloads/bulk/", json={"workloads": [job] * count}
        ).raise_for_status(),
    }
    rates = {}
    for name, send in ways.items():
        wait_for(lambda: not site.slurm("squeue", "-h", "--states=all"), pause=1)
        time.sleep(3)
        began, goal = time.monotonic(), _jobs_submitted(site) + count
        send()
        wait_for(partial(_has_received, site, goal), pause=0.1)
        rates[name] = count / (time.monotonic() - began)
        if len(site.slurm("squeue", "-h", "-o", "%i", ACCOUNT).split()) != count:
            raise RuntimeError(f"Not exactly {count} jobs are queued.")
        site.slurm("scancel", ACCOUNT)
    return rates


def _report(title: str, figures: dict[str, float], unit: str) -> None:
    click.echo(title)
    for name, value in figures.items():
        click.echo(f"  {name:<16}{value:8.2f} {unit:<7}{value / figures['sbatch']:5.2f} times sbatch's")


@click.command()
@click.option("--rounds", default=21, show_default=True)
@click.option("--jobs", default=1000, show_default=True)
@click.option("--port", default=8700, show_default=True)
def main(rounds: int, jobs: int, port: int) -> None:
    with rig(port) as site:
        click.echo(f"The sandbox started in {site.start_seconds:.1f} s, and uses {site.memory_mb():.0f} MB")
        _report("Median from submission to start", seconds_to_start(site, rounds, preempt=False), "s")
        _report("The same, having to preempt", seconds_to_start(site, rounds, preempt=True), "s")
        _report(f"{jobs} jobs in bulk", jobs_a_second(site, jobs), "jobs/s")


if __name__ == "__main__":
    main()
