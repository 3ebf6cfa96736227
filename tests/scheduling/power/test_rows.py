"""Budgets, emergencies and sleep, on a fleet that exists only as rows."""

from datetime import timedelta

import pytest
from django.utils import timezone
from rest_framework.test import APIClient

from billing.levels.outages import record_outages
from billing.models.levels import Outage
from federation.actions.holds import being_emptied, hold_node, working
from federation.models import Cluster, Machine, Node, NodeHold, Rack
from scheduling.actions import emergencies
from scheduling.actions.emergencies import clear_emergency, declare_emergency, issue_signal
from scheduling.actions.parking import park_nodes, set_sleep
from scheduling.actions.reserving import book_reservation
from scheduling.models import Attempt, Cause, Reservation
from scheduling.models.power import Emergency, PowerCap, PowerSignal, Sleep
from tenants.admin.cells import list_url, page_url
from tenants.models import AuditEntry, ChangeRequest, Letter
from tests.support.power import WITH_A_BMC, commands, drained, rack_of, turn
from tests.support.rows import end, fresh, run, where

HQ = ["hq-a100-1", "hq-h100-1", "hq-h100-2"]
A100, H1, H2 = HQ


@pytest.fixture
def acme(world, unscoped):
    Cluster.objects.filter(name="campus").update(membership="cordoned")
    return world.customer("acme", burst=32, reserved={"h100": 8})


def evicted():
    return sorted(Attempt.objects.exclude(evicted="").values_list("workload__tier", flat=True))


def events():
    return list(
        AuditEntry.objects.filter(action__startswith="power.").order_by("pk").values_list("action", flat=True)
    )


def test_a_fleet_without_budgets_or_sleep_is_left_alone(acme, django_assert_max_num_queries):
    rack_of("hall", HQ)
    with django_assert_max_num_queries(5):
        park_nodes()
    assert not NodeHold.objects.exists()


def test_work_waits_under_a_budget_which_follows_demand(acme):
    rack_of("hall", HQ, 9000)
    turn()
    assert drained() == [H1, H2]
    job = acme.submit(gpus=8, gpu_model="h100")
    assert (where(job), job.reason) == (None, "Waiting for room under a power budget on hq.")
    turn()
    assert drained() == HQ
    turn(3)
    assert (drained(), where(job)) == ([A100, H2], ("hq", "h100"))

    run(job)
    second = acme.submit(gpus=8, gpu_model="h100")
    turn(3)
    assert (where(second), "power budget" in fresh(second).reason) == (None, True)
    Rack.objects.update(budget_watts=None)
    turn()
    assert (drained(), where(second)) == ([], ("hq", "h100"))


def test_weaker_work_gives_up_its_power_to_guaranteed_work(acme):
    rack_of("hall", HQ, 9000)
    turn()
    weaker = run(acme.submit(gpus=4, gpu_model="a100", tier="reclaimable"))
    owed = acme.submit(gpus=8, tier="guaranteed")
    turn(3)
    assert (evicted(), drained()) == (["reclaimable"], HQ)
    assert fresh(owed).reason == "Waiting for room under a power budget on hq."
    end(weaker, Cause.CANCELLED)
    turn(3)
    assert (drained(), fresh(weaker).state) == ([A100, H2], "queued")


@pytest.fixture
def hall(acme):
    """Each of its three nodes is full with one tier's work."""
    site = rack_of("hall", HQ, **WITH_A_BMC).site
    Machine.objects.filter(name=H1).update(cap_watts=6500)
    tiers = {"guaranteed": "h100", "flexible": "h100", "reclaimable": "a100"}
    site.work = {tier: run(acme.submit(gpus=8, gpu_model=model, tier=tier)) for tier, model in tiers.items()}
    turn()
    return site


def test_an_emergency_sheds_in_order_and_clearing_restores_everything(world, acme, hall):
    Cluster.objects.update(policy_approval="manual")
    declare_emergency(world.staff, hall, 15000)
    assert ChangeRequest.objects.filter(kind="nodes").latest("pk").state == "approved"
    turn(3)
    assert (drained(), evicted(), commands()) == (HQ, ["reclaimable"], [])
    assert not Node.objects.filter(being_emptied()).exists()
    assert Node.objects.filter(working()).count() == 5
    end(hall.work["reclaimable"], Cause.CANCELLED)

    declare_emergency(world.staff, hall, 12000)
    turn(4)
    assert (evicted(), [name for name, *_ in commands()]) == (["reclaimable"], [H1, H2])
    assert Emergency.objects.get().note == "The target is met."
    assert fresh(hall.work["reclaimable"]).reason == "Waiting for a power emergency to end on hq."

    declare_emergency(world.staff, hall, 2000)
    turn(2)
    end(hall.work["flexible"], Cause.CANCELLED)
    turn(4)
    assert evicted() == ["flexible", "reclaimable"]
    assert events().count("power.target_missed") == 1

    clear_emergency(world.staff, hall)
    turn(3)
    assert dict(Machine.objects.values_list("name", "cap_watts")) == {A100: None, H1: 6500, H2: None}
    assert (drained(), PowerCap.objects.count()) == ([], 0)
    assert all(where(workload) for workload in hall.work.values())
    assert Letter.objects.filter(subject="The power emergency at hall is over").count() == 1


def test_flexible_work_goes_when_bmcs_refuse_their_caps(world, hall):
    declare_emergency(world.staff, hall, 12000)
    turn()
    end(hall.work["reclaimable"], Cause.CANCELLED)
    assert evicted() == ["reclaimable"]
    turn(3, refusing=HQ)
    assert (evicted(), len(commands())) == (["flexible", "reclaimable"], 2)


def test_earlier_caps_survive_a_second_emergency_a_dying_worker_and_a_refusal(world, hall, monkeypatch):
    declare_emergency(world.staff, hall)
    with monkeypatch.context() as patch:
        patch.setattr(emergencies, "request_operation", lambda *_, **__: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            turn()
    turn(2)
    assert (len(commands()), ChangeRequest.objects.filter(kind="evict").count()) == (2, 2)
    clear_emergency(world.staff, hall)
    turn()
    declare_emergency(world.staff, hall)
    turn(3)
    assert Machine.objects.get(name=H1).cap_watts == 3400
    clear_emergency(world.staff, hall)
    turn(3, refusing=[H1])
    assert PowerCap.objects.get().machine.name == H1
    ChangeRequest.objects.filter(state="failed").update(finished_at=timezone.now() - timedelta(hours=1))
    turn(3)
    assert (Machine.objects.get(name=H1).cap_watts, PowerCap.objects.count()) == (6500, 0)


def test_an_earlier_cap_beyond_any_that_can_be_set_does_not_stop_the_restoring(world, hall):
    declare_emergency(world.staff, hall)
    turn(3)
    PowerCap.objects.update(earlier_watts=2**31 - 1)
    clear_emergency(world.staff, hall)
    turn(3)
    assert (Machine.objects.get(name=H1).cap_watts, PowerCap.objects.count()) == (1_000_000, 0)


def test_a_node_with_a_fault_is_still_emptied_in_an_emergency(world, hall):
    declare_emergency(world.staff, hall)
    turn()
    hold_node(Machine.objects.get(name=H1), "incident", "a fault")
    assert [node.name for node in Node.objects.filter(being_emptied())] == [H1]


def test_a_signal_acts_on_its_own_site_can_be_repeated_and_can_do_nothing_else(world, acme):
    site, _ = rack_of("hall", [H1]).site, rack_of("annex", [H2])
    _, secret = issue_signal(world.staff, site)
    ups = APIClient(headers={"Host": "localhost", "Authorization": f"Bearer {secret}"})
    url = "/api/v1/power-signal/"
    assert secret not in str(PowerSignal.objects.values().get())
    for bad in ({"target_watts": 0}, {"target_watts": "low"}, {"site": "annex"}, []):
        assert ups.post(url, bad, format="json").status_code == 400
    assert ups.get(url).json()["emergency"] is False
    for _ in range(2):
        assert ups.post(url).json() == {"site": "hall", "emergency": True, "target_watts": None}
    assert [hold.machine.name for hold in NodeHold.objects.all()] == [H1]
    for _ in range(2):
        assert ups.post(f"{url}clear/").json()["emergency"] is False
    assert events() == ["power.secret", "power.emergency", "power.cleared"]

    declare_emergency(world.staff, site, 5000)
    assert ups.post(url, {"target_watts": 9000}, format="json").json()["target_watts"] == 5000
    assert ups.post(f"{url}clear/").status_code == 409
    assert ups.get("/api/v1/emergencies/").status_code == 401
    assert world.api(world.staff).post(url).status_code == 401
    assert world.api(acme.owner).post("/api/v1/emergencies/", {"site": "annex"}).status_code == 403
    issue_signal(world.staff, site)
    assert ups.post(url).status_code == 401


def test_staff_declare_and_clear_in_the_admin_and_see_it_on_the_overview(world, unscoped, client):
    site = rack_of("hall", HQ).site
    client.force_login(world.staff.user)
    client.defaults["HTTP_HOST"] = "localhost"
    assert "mp_" in client.post(f"{list_url(PowerSignal)}add/", {"site": site.pk}).text
    client.post(f"{list_url(Emergency)}add/", {"site": site.pk, "target_watts": 5000})
    assert "Power emergency at hall" in client.get("/admin/").text
    client.post(page_url(Emergency.objects.get()).replace("change/", "retarget/"), {"target_watts": 4000})
    assert Emergency.objects.get().target_watts == 4000
    client.post(page_url(Emergency.objects.get()).replace("change/", "clear/"), {"seen": ""})
    assert (events()[-1], NodeHold.objects.count()) == ("power.cleared", 0)


def test_staff_do_it_all_with_the_command(command_of, world):
    rack_of("hall", HQ)
    moorage = command_of(world.staff)
    assert moorage("power secret hall").startswith("mp_")
    assert "revoked" in moorage("power secret hall --revoke")
    assert moorage("power emergency hall --target 9000 --json")["target_watts"] == 9000
    assert moorage("power clear hall --json")["emergency"] is False
    assert "hall" in moorage("power list")
    assert "no site" in moorage("power emergency nowhere", fails=True)
    assert moorage("power sleep hq --after 30 --json")["idle_minutes"] == 30
    assert moorage("power sleep hq --off --json")["idle_minutes"] is None
    assert "0" in moorage("power sleep hq --keep-awake -1", fails=True)
    assert "campus" in moorage("power sleep")


@pytest.fixture
def sleepy(world, acme):
    rack_of("hall", HQ, **WITH_A_BMC)
    set_sleep(world.staff, Cluster.objects.get(name="hq"), idle_minutes=0, keep_awake=0, boot_seconds=0)


def off():
    return list(Machine.objects.filter(power="off").values_list("name", flat=True))


def test_idle_nodes_sleep_stay_on_sale_and_wake_for_work(world, acme, sleepy):
    turn(5, slurm=False)
    assert commands() == []
    turn(5)
    assert (off(), Node.objects.filter(working()).count()) == (HQ, 5)
    Node.objects.filter(name__in=HQ).update(state="down")
    record_outages(timezone.now())
    assert not Outage.objects.exists()

    job = acme.submit(gpus=8, gpu_model="h100")
    assert job.reason == "Waiting for nodes to wake on hq."
    turn()
    assert (commands()[3:], drained()) == ([(H1, "on", "")], HQ)
    turn(4)
    assert (off(), drained(), where(job)) == ([A100, H2], [A100, H2], ("hq", "h100"))

    set_sleep(world.staff, Cluster.objects.get(name="hq"), idle_minutes=None)
    turn(5)
    assert (off(), drained(), Sleep.objects.count()) == ([], [], 0)


def test_a_node_that_took_a_job_or_that_a_person_drained_is_not_shut_down(acme, sleepy):
    Node.objects.filter(name=H2).update(state="draining", reason="Cabling")
    turn(2)
    Node.objects.filter(name=H1).update(busy=[0])
    Node.objects.filter(name=A100).update(reason="Mine now")
    turn(5)
    assert (commands(), drained()) == ([], [A100, H2])


def test_an_unsent_shutdown_is_withdrawn_from_a_node_that_was_resumed_or_taken(acme, sleepy):
    for _ in range(6):
        if not commands():
            turn()
    Node.objects.filter(name=H1).update(state="up", reason="", busy=[0])
    Node.objects.filter(name=H2).update(reason="Cabling")
    park_nodes()
    turn(3)
    assert (off(), drained()) == ([A100], [A100, H2])


def test_nodes_wake_ahead_of_a_reservation_but_not_in_an_emergency(world, acme, sleepy):
    turn(6)
    now, site = timezone.now(), Rack.objects.get().site
    day = {"starts": now + timedelta(days=1), "ends": now + timedelta(days=2)}
    book_reservation(acme.admin, acme.project, gpus=8, gpu_model="a100", **day)
    turn(2)
    declare_emergency(world.staff, site)
    Reservation.objects.update(starts=now + timedelta(minutes=5))
    turn(2)
    assert off() == HQ
    clear_emergency(world.staff, site)
    turn(8)
    assert (off(), drained()) == ([H1, H2], [H1, H2])


def test_a_node_that_does_not_wake_is_reported_and_lost_and_another_is_woken(acme, sleepy):
    turn(6)
    job = acme.submit(gpus=8, gpu_model="h100")
    turn(7, refusing=[H1])
    assert (where(job), off()) == (("hq", "h100"), [A100, H1])
    assert Letter.objects.filter(subject=f"{H1} on hq did not wake").count() == 1
    assert [node.name for node in Node.objects.exclude(working())] == [H1]
    Machine.objects.filter(name=H1).update(power="on")
    turn(2)
    assert H1 not in drained()
