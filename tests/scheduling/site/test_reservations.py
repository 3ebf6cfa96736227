"""Bookings and maintenance on real Slurm."""

from datetime import timedelta

from django.utils import timezone

from scheduling.actions.reserving import (
    book_maintenance,
    book_reservation,
    cancel_maintenance,
    cancel_reservation,
)
from scheduling.models import Workload
from tenants import slurm_names
from tenants.models import UsageRow
from tests.support.rows import fresh

A100 = "--partition=mg_a100", "--gres=gpu:1"


def hours(count):
    return timezone.now() + timedelta(hours=count)


def test_a_booking_keeps_others_out_lends_itself_to_reclaimable_work_and_takes_it_back(lab):
    globex = lab.customer("globex", agree=False)
    acme = lab.customer()
    booking = book_reservation(acme.admin, acme.project, gpus=8, gpu_model="a100", ends=hours(1))
    lab.agree()
    inside = f"--reservation={booking.slurm_name}"
    assert (fresh(booking).state, lab.agree()) == ("active", [])
    intruder = lab.try_sbatch(globex, *A100, inside)
    if lab.driver.version < (23, 11):
        assert "Access denied" in intruder.stderr
    elif not intruder.returncode:  # later releases let Slurm's own user, which this is, into any reservation
        lab.until(lambda: lab.job(int(intruder.stdout)).startswith("CANCELLED"), "it to be thrown out")
    outsider = lab.sbatch(globex, *A100)

    borrower = lab.reach(globex.submit(gpus=4, gpu_model="a100", tier="reclaimable"), "running")
    squatter = lab.sbatch(globex, *A100, inside)
    lab.until(lambda: lab.job(squatter).startswith("CANCELLED"), "the squatter to be thrown out")
    own = lab.reach(acme.submit(gpus=8, reservation=booking.pk, command="sleep 2"), "succeeded")
    assert borrower.attempts.first().state == "preempted"
    assert {row.reservation for row in UsageRow.objects.filter(workload=own.pk)} == {booking.pk}
    assert not UsageRow.objects.filter(tenant=globex.tenant).exclude(reservation="").exists()

    direct = lab.sbatch(acme, *A100, inside, f"--qos={slurm_names.booked_qos('lab', acme.slug)}")
    lab.job_when(direct, "RUNNING")
    lab.reach(borrower, "running")
    assert Workload.objects.get(slurm_job_id=direct).attempts.get().evicted == ""
    assert lab.job(outsider).startswith("PENDING")

    cancel_reservation(acme.admin, booking)
    lab.until(lambda: "No reservations" in lab.run("scontrol", "show", "res"), "the reservation to go")
    lab.job_when(outsider, "RUNNING")
    assert lab.job(direct).startswith("CANCELLED")
    assert lab.reach(borrower, "running").attempts.last().reservation == ""


def test_windows_to_come_hold_back_only_jobs_that_would_overlap_and_drift_is_repaired(lab):
    acme = lab.customer(burst=16)
    term = {"starts": hours(2), "ends": hours(3)}
    lab.run(
        "scontrol", "create", "res=site", "start=now+1hour", "duration=600", "nodes=lab-h100-2", "users=root"
    )
    try:
        lab.agree()
        booking = book_reservation(acme.admin, acme.project, gpus=8, gpu_model="h100", **term)
        assert booking.nodes == ["lab-h100-1"], "The site's own reservation has the other"
        (node,) = lab.cluster.nodes.filter(gpu_model="a100")
        window = book_maintenance(lab.staff, lab.cluster, nodes=node.name, reason="Firmware", **term)
        lab.agree()
        long, short = (lab.sbatch(acme, *A100, f"--time={minutes}") for minutes in (150, 60))
        lab.job_when(short, "RUNNING")
        assert lab.job(long).startswith("PENDING")
        lab.reach(acme.submit(reservation=booking.pk), "queued", "reservation to begin")

        lab.run(
            "scontrol",
            "update",
            f"res={booking.slurm_name}",
            "start=now+5hours",
            "end=now+9hours",
            "accounts=root",
        )
        lab.run("scontrol", "delete", f"res={window.slurm_name}")
        assert [change.split()[0] for change in lab.agree()] == ["Add", "Set"]
        assert lab.agree() == []

        cancel_maintenance(lab.staff, window)
        lab.until(lambda: lab.job(long).startswith("RUNNING"), "the long job to start")
    finally:
        lab.run("scontrol", "delete", "res=site")
