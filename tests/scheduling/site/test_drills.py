"""Clusters that are lost and come back, on real Slurm. No work is lost, and none runs twice unless it may."""

from datetime import timedelta
from pathlib import Path

import pytest
from django.db.models import Sum
from django.utils import timezone

from federation.actions.clusters import cordon_cluster, reopen_cluster
from federation.actions.volumes import create_volume
from federation.models import Cluster
from scheduling.actions.tuning import set_weights
from scheduling.models import Run, Workload
from scheduling.site.applying import apply_requests
from tenants.models import UsageRow
from tests.support.waiting import until

FENCED = """#!/bin/bash
#SBATCH --gres=gpu:h100:2
cd "$MOORAGE_STATE_DIR"
echo "start $MOORAGE_FENCE_TOKEN on $SLURM_CLUSTER_NAME" >> history
while [ "$(cat "$MOORAGE_FENCE_FILE")" = "$MOORAGE_FENCE_TOKEN" ]; do sleep 0.2; done
echo "fenced $MOORAGE_FENCE_TOKEN" >> history
sleep 600
"""


@pytest.fixture
def acme(lab):
    """Its work goes to `twin` until `lab` is reopened."""
    lab.twin, volume = lab.join("twin"), str(lab.daemons["lab"].state_root)
    mounted = {"path": volume, "state_path": volume, "clusters": ["lab", "twin"]}
    create_volume(lab.staff, "shared", kind="nfs", public=True, **mounted)
    cordon_cluster(lab.staff, lab.cluster, "So that everything goes to the other")
    return lab.customer(burst=32)


def history(lab, workload):
    return (Path(lab.daemons["lab"].state_root) / workload.pk / "history").read_text().splitlines()


def give_up_twin(lab, settings):
    reopen_cluster(lab.staff, lab.cluster, "Ready")
    Cluster.objects.update(heard_since=timezone.now() - timedelta(hours=1))
    settings.LOST_SECONDS = 4

    def given_up():
        Cluster.objects.update(heard_since=timezone.now() - timedelta(hours=1))
        return Cluster.objects.filter(given_up_at__isnull=False).exists()

    lab.until(given_up, "twin to be given up")
    settings.LOST_SECONDS = 300


def test_a_site_worker_is_cut_off_while_its_jobs_keep_running(lab, acme, settings):
    finish = Path(lab.daemons["lab"].state_root) / f"finish-{acme.slug}"
    moved = lab.reach(acme.submit(script=FENCED), "running")
    once = lab.reach(
        acme.submit(command=f"until [ -e {finish} ]; do sleep 0.2; done", failover="never"), "running"
    )
    unanswered = acme.submit(script=FENCED)
    apply_requests(lab.twin, "submit")
    unanswered.attempts.update(slurm_job_id=None)
    until(lambda: len(lab.run("squeue", "-h", "-t", "RUNNING", on="twin").splitlines()) == 3, "all to run")
    lab.set_access("twin", path="/nowhere")
    cut_off = timezone.now()
    give_up_twin(lab, settings)

    lab.reach(once, "unknown", "may not run twice")
    finish.touch()
    for workload in (moved, unanswered):
        assert lab.reach(workload, "running").cluster == lab.cluster
        until(lambda workload=workload: len(history(lab, workload)) == 3, "the fence")
        assert sorted(history(lab, workload)) == ["fenced 1", "start 1 on twin", "start 2 on lab"]

    lab.set_access("twin")
    lab.until(lambda: not lab.run("squeue", "-h", on="twin"), "the superseded jobs to be cancelled")
    assert lab.reach(once, "succeeded").attempts.count() == 1
    old = moved.attempts.first()
    lab.until(lambda: Run.objects.filter(attempt=old, ended_at__isnull=False).exists(), "its accounting")
    sums = UsageRow.objects.filter(workload=moved.pk, cluster="twin").values_list("meter").order_by("meter")
    billed = dict(sums.annotate(Sum("quantity")))
    elapsed = lab.run("sacct", "-nXj", str(old.slurm_job_id), "-o", "ElapsedRaw", on="twin")
    assert sum(billed.values()) == 2 * int(elapsed)
    paid_until = old.started_at + timedelta(seconds=int(billed.get("gpu_seconds", 0)) / 2)
    assert old.billed_until - timedelta(seconds=1) < paid_until <= cut_off
    assert (Workload.objects.count(), lab.reach(moved, "running").attempts.count()) == (3, 2)


def test_a_controller_is_killed(lab, acme, settings):
    set_weights(lab.staff, patience_seconds=0)
    running = lab.reach(acme.submit(gpus=8, gpu_model="h100"), "running")
    queued = lab.reach(acme.submit(command="true", gpu_model="h100"), "queued", "to come free")
    controller = lab.daemons["twin"].controller
    until(
        lambda: (
            Path(controller.conf.folder, "state/job_state").stat().st_mtime > queued.created_at.timestamp()
        ),
        "a save",
    )
    controller.stop(kill=True)
    try:
        settings.SLURM_TIMEOUT = 1
        lab.set_access("twin")
        until(lambda: lab.step() or Cluster.objects.get(name="twin").state != "online", "twin to go silent")
        settings.SLURM_TIMEOUT = 15
        lab.set_access("twin", path="/nowhere")  # so that each step doesn't wait for the time-out again
        give_up_twin(lab, settings)
        assert lab.reach(running, "running").cluster == lab.reach(queued, "succeeded").cluster == lab.cluster
    finally:
        controller.start()
    lab.set_access("twin")
    lab.until(lambda: not lab.run("squeue", "-h", on="twin"), "the superseded jobs to be cancelled")
    assert [a.state for a in running.attempts.all()] == ["superseded", "running"]
    assert Workload.objects.count() == 2


def test_a_committed_job_is_pulled_back_when_another_cluster_has_room(lab, acme):
    set_weights(lab.staff, patience_seconds=0)
    lab.reach(acme.submit(gpus=8, gpu_model="h100"), "running")
    late = lab.reach(acme.submit(gpus=8, gpu_model="h100"), "queued", "to come free")
    set_weights(lab.staff, patience_seconds=600)
    reopen_cluster(lab.staff, lab.cluster, "Ready")
    lab.reach(late, "running")
    assert [(a.cluster.name, a.state) for a in late.attempts.all()] == [
        ("twin", "cancelled"),
        ("lab", "running"),
    ]
