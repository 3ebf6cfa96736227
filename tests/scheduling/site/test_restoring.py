"""The database goes back in time, by a rollback, and real Slurm does not."""

import time

from django.db import transaction
from django.db.models import Sum
from django.utils import timezone

from portal.safekeeping.restoring import mark_restored
from scheduling.actions.stopping import cancel_workload
from scheduling.models import Restoration, Workload
from scheduling.site.applying import apply_requests
from scheduling.site.catching_up import HELD, catching_up
from tenants.models import ChangeRequest, UsageRow


def test_after_a_restore_every_job_runs_once_and_is_metered_once(lab, monkeypatch):
    monkeypatch.setattr("portal.safekeeping.restoring.SKIPPED_IDS", 1)  # no rollback takes them back
    acme = lab.customer(burst=16)
    gate = lab.daemons["lab"].access["work_root"] + f"/gate-{acme.slug}"
    waits = f"until [ -e {gate} ]; do sleep 0.2; done"
    running = lab.reach(acme.submit(command=waits, gpus=2, cluster="lab"), "running")
    lab.until(UsageRow.objects.filter(workload=running.pk).exists, "a part of it to be metered")
    quick = acme.submit(command="sleep 1", cluster="lab")
    slow = acme.submit(command=waits, gpus=3, cluster="lab")
    unsent = acme.submit(command="sleep 1", cluster="lab")

    with transaction.atomic():
        taken_at = timezone.now()
        cancel_workload(acme.member, unsent)
        lab.reach(quick, "succeeded")
        lab.reach(slow, "running")
        unknown = lab.reach(acme.submit(command="sleep 1", gpus=4, cluster="lab"), "succeeded")
        transaction.set_rollback(True)
    time.sleep(1)  # Slurm's times are whole seconds
    mark_restored(lab.staff, taken_at)

    apply_requests(lab.cluster, ChangeRequest.Kind.SUBMIT)
    unsent.refresh_from_db()
    assert (unsent.reason, catching_up()) == (HELD, Restoration.objects.get())
    lab.reach(slow, "queued", "It goes on as")
    lab.run("touch", gate)
    for workload in (running, unsent):
        lab.reach(workload, "succeeded")
    for workload in (quick, slow):
        lab.reach(workload, "succeeded", "It ran as")
    lab.until(lambda: not Workload.objects.filter(ended_at=None).exists(), "all to end")
    assert unknown.pk in Workload.objects.get(slurm_job_id=unknown.slurm_job_id).notes[0]

    # Moorage learns of an end from the controller, which tells accounting a little later.
    sacct = "sacct", "-aXDnP", "-S", "2020-01-01", "-A", acme.account, "-o"
    lab.until(lambda: lab.run(*sacct, "State").count("COMPLETED") >= 5, "accounting to catch up")
    jobs = lab.run(*sacct, "JobIDRaw,ElapsedRaw,AllocTRES")
    in_slurm = {
        int(job): int(seconds) * int(dict(part.split("=") for part in tres.split(","))["gres/gpu"])
        for job, seconds, tres in (line.split("|") for line in jobs.splitlines())
    }
    assert len(in_slurm) == 5
    assert dict(UsageRow.objects.values_list("slurm_job_id").annotate(Sum("quantity")).order_by()) == in_slurm
