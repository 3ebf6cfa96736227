from datetime import timedelta
from decimal import Decimal

import pytest
from django.utils import timezone

from billing.actions.allowances import remove_allowance, set_cap, set_grant, set_prepayment
from billing.actions.holdings import meter_holdings
from billing.reading.outlook import outlooks
from billing.tasks.spending import tick
from federation.actions.folders import set_storage_quota
from federation.actions.logins import open_projects
from federation.actions.volumes import create_volume, set_volume_grants
from federation.models import ProjectFolder
from scheduling import tasks
from scheduling.actions.reserving import book_reservation
from scheduling.models import Reservation, Workload
from tenants.actions.members import set_role
from tenants.actions.projects import create_project
from tenants.errors import Forbidden, Refused
from tenants.ledger import totals_between
from tenants.models import Letter, UsageRow
from tenants.standing import standing
from tests.support import rows
from tests.support.money import PRICES, at, used
from tests.support.world import FAR_OFF, LONG_AGO

pytestmark = pytest.mark.usefixtures("unscoped")
HOUR = timedelta(hours=1)


@pytest.fixture
def acme(world):
    return world.customer("acme", **PRICES)


def spend(customer, gpu_hours, **fields):
    used(customer, timezone.now(), 0, quantity=3600 * gpu_hours, **fields)
    tick()


def warnings():
    return list(
        Letter.objects.filter(subject__contains="has used").order_by("id").values_list("subject", flat=True)
    )


def halted(customer, moment=None):
    moment = moment or timezone.now()
    return standing(customer.tenant, moment).of_project(customer.project, moment).halted_because


def test_a_cap_warns_once_then_stops_new_work_and_nothing_that_runs(world, acme):
    other = create_project(world.staff, acme.tenant, "other", "Other")
    set_role(world.staff, other, acme.member.user.email, "member")
    running = rows.run(acme.submit())
    cap = set_cap(acme.billing, acme.project, Decimal(300))
    spend(acme, 500, project="other")
    for gpu_hours in (79, 1, 1):
        spend(acme, gpu_hours)
    assert (warnings(), halted(acme)) == (["Project main has used 80% of its monthly spending cap"], "")
    spend(acme, 19)
    tick()
    tasks.sweep()
    assert warnings()[1:] == ["Project main has used all of its monthly spending cap"]
    with pytest.raises(Refused, match="The project has used up its monthly spending cap"):
        acme.submit()
    with pytest.raises(Refused, match="can't be booked now"):
        book_reservation(acme.admin, acme.project, gpus=8, gpu_model="a100", ends=timezone.now() + HOUR)
    assert (rows.fresh(running).state, running.cancelled_by) == ("running", "")
    assert acme.project in open_projects(acme.member.user)
    acme.submit(project=other)
    assert not halted(acme, timezone.now() + timedelta(days=32))

    set_cap(acme.billing, acme.project, Decimal(1000))
    acme.submit()
    operators = set_cap(world.staff, acme.tenant, Decimal(1))
    assert halted(acme).startswith("The tenant")
    for actor, row in ((acme.owner, operators), (acme.admin, cap)):
        with pytest.raises(Forbidden):
            remove_allowance(actor, row)
    remove_allowance(world.staff, operators)
    assert not halted(acme)


def test_a_cap_holds_in_slurm_for_a_plain_sbatch_and_the_running_job_goes_on(lab):
    acme = lab.customer(**PRICES)
    job = lab.sbatch(acme, "--gres=gpu:h100:1", command="sleep 600")
    running = lab.until(Workload.objects.filter(slurm_job_id=job, state="running").first, "the job")
    cap = set_cap(acme.owner, acme.project, Decimal(0))
    lab.step()
    with pytest.raises(AssertionError, match="AssocGrpSubmitJobsLimit"):
        lab.sbatch(acme, "--gres=gpu:h100:1", command="true")
    assert lab.run("squeue", "-ho%T", "-j", str(running.slurm_job_id)).strip() == "RUNNING"
    remove_allowance(acme.owner, cap)
    lab.step()
    assert lab.sbatch(acme, "--gres=gpu:h100:1", command="true") > job


def test_grants_add_up_count_slices_as_fractions_and_leave_out_lost_time(world):
    lab = world.customer("uni")
    soon = timezone.now() + timedelta(days=9)
    first = set_grant(world.staff, lab.project, "G-1", Decimal(10), starts=LONG_AGO, ends=soon)
    second = set_grant(world.staff, lab.project, "G-2", Decimal(10), starts=LONG_AGO, ends=FAR_OFF)
    spend(lab, 28, gpu_model="a100_3g.20gb")
    spend(lab, 1, meter="refunded_gpu_seconds")
    assert [rows.fresh(grant).used for grant in (first, second)] == [10, 1]
    spend(lab, 9, tier="guaranteed")
    assert "grant of GPU-hours" in halted(lab)
    assert "admin@uni.example" in Letter.objects.get(subject__contains="used all").recipients
    set_grant(world.staff, lab.project, "G-3", Decimal(10), starts=soon, ends=FAR_OFF)
    assert (bool(halted(lab)), halted(lab, soon)) == (True, "")


def test_prepaid_credit_counts_months_that_are_not_invoiced_yet(world, acme):
    used(acme, at(1, 10), 20)
    credit = set_prepayment(world.staff, acme.tenant, "P-1", Decimal(90), starts=at(1, 1))
    assert credit.used == 60
    spend(acme, 10)
    assert (warnings(), halted(acme)) == (["Acme Inc has used all of its prepaid credit"], "")
    set_prepayment(world.staff, acme.tenant, "P-1", Decimal(90), stops_work=True)
    assert "prepaid credit" in halted(acme)
    set_prepayment(world.staff, acme.tenant, "P-2", Decimal(90))
    assert not halted(acme)


def test_the_forecast_has_reserved_gpus_bookings_and_the_last_weeks_pace(world):
    acme = world.customer("acme", reserved={"h100": 1}, **PRICES)
    used(acme, at(1, 29), 7 * 24)  # three days of it in January
    booking = book_reservation(acme.admin, acme.project, gpus=8, gpu_model="a100", ends=timezone.now() + HOUR)
    Reservation.objects.filter(pk=booking.pk).update(starts=at(2, 20), ends=at(2, 20, 10))
    (outlook,) = outlooks(acme.tenant, at(2, 5))
    assert (outlook.so_far, outlook.forecast) == (4 * 24 * (2 + 3), 29 * 24 * (2 + 3) + 8 * 10 * 3)
    assert [(row.description, row.amount) for row in outlook.subtotals] == [
        ("Burst use: h100", 288),
        ("1 reserved GPU: h100", 192),
    ]


def test_reservations_and_folders_reach_the_ledger_once(world, acme):
    now = timezone.now().replace(microsecond=0)
    booking = book_reservation(acme.admin, acme.project, gpus=8, gpu_model="a100", ends=now + HOUR)
    Reservation.objects.update(starts=at(1, 31), ends=at(2, 5))
    volume = create_volume(world.staff, "home", kind="nfs", path="/home", clusters=["hq"], home="hq")
    set_volume_grants(world.staff, volume, [acme.project])
    set_storage_quota(world.staff, acme.project, volume, 500)
    ProjectFolder.objects.update(used_bytes=100 * 10**9)
    meter_holdings(at(1, 31, 1))  # Slurm hasn't confirmed it, so that hour isn't charged
    Reservation.objects.update(in_slurm=True)
    meter_holdings(at(1, 31, 12))
    ProjectFolder.objects.update(used_bytes=300 * 10**9)
    meter_holdings(at(1, 31, 20))
    Reservation.objects.update(cancelled_at=at(2, 1, 6))
    for moment in (at(2, 1, 10), at(2, 1, 10), at(2, 1, 11)):
        meter_holdings(moment)
    ledger = UsageRow.objects.all()
    assert totals_between(ledger, at(1, 1), at(2, 1), "meter") == {
        ("booked_gpu_seconds",): 8 * 23 * 3600,
        ("storage_gb_hours",): 19 * 100 + 4 * 300,
    }
    assert totals_between(ledger, at(2, 1), at(3, 1), "reservation") == {
        (booking.pk,): 8 * 6 * 3600,
        ("",): 10 * 300,
    }


def test_a_reservation_that_slurm_never_had_is_not_charged_even_if_no_worker_saw_it_run(world, acme):
    book_reservation(acme.admin, acme.project, gpus=8, gpu_model="a100", ends=timezone.now() + HOUR)
    Reservation.objects.update(starts=at(1, 10), ends=at(1, 12))
    for _ in range(2):
        meter_holdings(at(1, 13))
    assert not UsageRow.objects.exists()
