"""Signals, incidents and playbooks, with the test in the part of the site workers."""

from datetime import timedelta

import pytest
from django.db.models import F
from django.utils import timezone

from federation.actions.holds import change_for, set_holds, wanted_reasons
from federation.actions.lifecycle import enlist_nodes, set_lifecycle
from federation.hardware.records import GpuReading
from federation.models import BmcOperation, Cluster, Machine, Node, NodeHold
from scheduling.actions.contracts import sellable_gpus
from scheduling.actions.covering import check_cover
from scheduling.actions.health_rules import add_rule, change_rule, remove_rule
from scheduling.actions.incidents import dismiss_incident, force_incident
from scheduling.actions.remedying import advance_incidents
from scheduling.actions.sharing import share_out
from scheduling.actions.signalling import read_signals
from scheduling.models import Cause, HealthRule, Incident, Reservation, Share
from scheduling.remediation.signals import Signal, Vitals, find
from scheduling.site.commanding import command_bmcs
from tenants.actions.requests import approve_request, reject_request
from tenants.admin.cells import list_url, page_url
from tenants.admin.operations import digest_of
from tenants.errors import Conflict, Refused
from tenants.models import AuditEntry, ChangeRequest, Letter
from tests.support.rows import end, fresh, run

pytestmark = pytest.mark.usefixtures("unscoped")
NODE = "hq-h100-1"


@pytest.fixture
def rule(world, settings):
    settings.POLL_SECONDS = 0
    enlist_nodes()
    Machine.objects.update(bmc_url="https://bmc.invalid", health="ok", power="on")
    HealthRule.objects.all().delete()
    return add_rule(world.staff, name="Fault", signal="bmc_critical", remedy="power_cycle", lasting_seconds=0)


def says(name=NODE, **reading):
    Machine.objects.filter(name=name).update(**reading)
    turn()


def turn():
    """Slurm takes the holds, the clusters and BMCs are polled, and the playbooks go on."""
    for _ in range(3):
        for cluster in Cluster.objects.all():
            wanted = wanted_reasons(cluster)
            for node in cluster.nodes.all():
                if (reason := change_for(node.state, node.reason, wanted.get(node.name, ""))) is not None:
                    Node.objects.filter(pk=node.pk).update(
                        state="draining" if reason else "up", reason=reason
                    )
        now = timezone.now()
        Cluster.objects.update(last_seen_at=now)
        Machine.objects.update(bmc_seen_at=now, gpus_seen_at=now)
        read_signals()
        advance_incidents()


def passes(**how_long):
    ago = timedelta(**how_long)
    Incident.objects.update(since=F("since") - ago, changed_at=F("changed_at") - ago)
    turn()


def stage(name=NODE):
    return Incident.objects.filter(machine__name=name).first().stage


def node(name=NODE):
    return Node.objects.get(name=name).state


def subjects():
    return list(Letter.objects.filter(tenant=None).order_by("pk").values_list("subject", flat=True))


def cycled(**reading):
    BmcOperation.objects.update(sent_at=timezone.now())
    ChangeRequest.objects.filter(kind="bmc", state="approved").update(state="applied")
    says(**reading)


def checked(cause=""):
    assert node() == "draining"
    Reservation.objects.update(in_slurm=True)
    turn()
    assert node() == "up"
    job = Incident.objects.first().check_job
    assert (job.gpus, job.reservation.nodes, job.project.tenant.house) == (8, [NODE], True)
    run(job)
    end(job, cause)
    turn()


def test_a_fault_drains_waits_for_the_job_is_cycled_on_approval_checked_and_resumed(world, rule):
    job = run(world.customer("acme").submit(cluster="hq", gpu_model="h100"))
    says(health="critical", faults=["PSU 2 has failed."])
    passes(days=2)
    assert (stage(), node(), BmcOperation.objects.count()) == ("evacuating", "draining", 0)
    end(job)
    turn()
    request = BmcOperation.objects.get(action="cycle").request
    assert (stage(), request.state, "PSU 2 has failed." in request.reason) == ("approval", "pending", True)
    approve_request(world.staff, request)
    cycled(health="unknown", power="off")
    assert stage() == "recovering"
    says(health="ok", power="on")
    checked()
    assert (stage(), node(), Reservation.objects.get().state) == ("resolved", "up", "cancelled")
    told = f"Fault on {NODE}"
    assert subjects() == [told, f"Approval needed: {told}", f"Resolved: {told}"]


@pytest.mark.parametrize("why", ["rejected", "still there", "did not come back", "did not succeed", "no BMC"])
def test_a_node_that_is_not_mended_is_quarantined_until_staff_return_it(world, rule, why):
    change_rule(world.staff, rule, automatic=why != "rejected")
    says(health="critical", **{"bmc_url": ""} if why == "no BMC" else {})
    if why == "rejected":
        reject_request(world.staff, BmcOperation.objects.get().request)
    elif why == "did not succeed":
        cycled(health="ok")
        checked(Cause.ERROR)
    elif why != "no BMC":
        cycled(power="on" if why == "still there" else "off")
    passes(hours=1)
    machine = Machine.objects.get(name=NODE)
    assert (stage(), node(), machine.lifecycle) == ("quarantined", "draining", "repair")
    assert why in Incident.objects.get().note
    assert not Reservation.objects.filter(cancelled_at=None).exists()
    says(health="ok")
    set_lifecycle(world.staff, machine, "in_service", "A new PSU")
    turn()
    assert (stage(), node()) == ("resolved", "up")


def test_a_node_that_keeps_failing_is_not_cycled_for_ever(world, rule):
    change_rule(world.staff, rule, automatic=True)
    for _ in range(2):
        says(health="critical")
        cycled(health="ok")
        checked()
    says(health="critical")
    assert (stage(), BmcOperation.objects.count()) == ("quarantined", 2)


def test_a_blip_is_forgotten_and_a_flapping_signal_is_one_incident(world, rule):
    change_rule(world.staff, rule, lasting_seconds=60, remedy="alert")
    says(health="critical")
    says(health="ok")
    passes(hours=1)
    assert not Incident.objects.exists()
    for _ in range(6):
        says(health="critical")
        says(health="ok")
    assert (stage(), Incident.objects.get().appearances, len(subjects())) == ("open", 6, 1)
    passes(hours=1)
    assert (stage(), node()) == ("resolved", "up")


def test_no_reading_neither_raises_nor_clears(world, rule):
    change_rule(world.staff, rule, remedy="drain")
    says(health="critical")
    says(health="unknown")
    passes(days=1)
    assert (stage(), Incident.objects.count()) == ("recovering", 1)
    for signal in (Signal.BMC_CRITICAL, Signal.INLET_CELSIUS, Signal.GPU_CELSIUS, Signal.GPU_ECC):
        assert find(signal, 1, (), Vitals(gpus=[GpuReading(index=0)], expected_gpus=8)) is None


def test_one_bad_rule_cannot_empty_a_cluster(world, rule):
    Cluster.objects.update(most_nodes_out=10)
    Cluster.objects.filter(name="hq").update(most_nodes_out=1)
    Machine.objects.update(health="critical")
    turn()
    assert list(Node.objects.filter(state="draining").values_list("cluster__name", flat=True)) == [
        "hq",
        "campus",
    ]
    waiting = Incident.objects.filter(stage="open", machine__cluster__name="hq").first()
    assert waiting.note == "hq allows 1 out at once, so the node stays in service for now."
    force_incident(world.staff, waiting)
    turn()
    assert Node.objects.filter(state="draining").count() == 3


@pytest.mark.parametrize("first", [True, False])
def test_a_node_that_a_person_drained_is_never_commanded_or_resumed(rule, first):
    if not first:
        says(health="critical")
    Node.objects.filter(name=NODE).update(state="draining", reason="swapping a cable")
    says(health="critical")
    assert not ChangeRequest.objects.filter(kind="bmc", state__in=ChangeRequest.OPEN).exists()
    says(health="ok")
    passes(hours=1)
    assert (stage(), Node.objects.get(name=NODE).reason) == ("resolved", "swapping a cable")


@pytest.mark.parametrize(
    ("reason", "change"),
    [
        ("Not responding", "moorage: Fault"),
        ("Not responding : Node unexpectedly rebooted", "moorage: Fault"),
        ("Not responding to ssh, ticket 41", None),
    ],
)
def test_a_persons_reason_is_not_mistaken_for_slurms(reason, change):
    assert change_for("down", reason, "moorage: Fault") == change


def test_a_mended_node_is_checked_after_a_power_emergency_and_not_quarantined_in_it(world, rule):
    change_rule(world.staff, rule, automatic=True)
    says(health="critical")
    set_holds(NodeHold.EMERGENCY, {Machine.objects.get(name=NODE).pk: "emergency at hall"})
    cycled(health="ok")
    passes(hours=2)
    assert stage() == "recovering"
    set_holds(NodeHold.EMERGENCY, {})
    turn()
    checked()
    assert (stage(), node()) == ("resolved", "up")


def test_a_command_is_withdrawn_if_work_got_onto_the_node_while_it_waited(world, rule):
    job = world.customer("acme").submit(cluster="hq", gpu_model="h100")
    says(health="critical")
    run(job)
    turn()
    assert (stage(), BmcOperation.objects.get().request.state) == ("evacuating", "rejected")


def test_the_site_worker_does_not_cycle_a_node_that_was_resumed_after_the_approval(world, rule):
    change_rule(world.staff, rule, automatic=True)
    says(health="critical")
    Node.objects.update(state="up", reason="")
    command_bmcs(Cluster.objects.get(name="hq"))
    operation = BmcOperation.objects.get()
    assert (operation.sent_at, operation.request.result) == (None, "Its node is no longer drained and empty.")
    advance_incidents()
    assert (stage(), fresh(operation.request).state) == ("draining", "rejected")


def test_work_that_outstays_the_rules_patience_is_evicted(world, rule):
    change_rule(world.staff, rule, patience_seconds=600)
    job = run(world.customer("acme").submit(cluster="hq", gpu_model="h100"))
    says(health="critical")
    assert not job.attempts.get().evicted
    passes(minutes=11)
    assert job.attempts.get().evicted == f"It was stopped because {NODE} has a fault."


def test_an_applications_xid_goes_to_its_owner_and_a_failing_card_takes_the_node_out(world, rule):
    add_rule(world.staff, name="App", signal="gpu_xid", xids=[31], remedy="tell_owner", lasting_seconds=0)
    add_rule(world.staff, name="Card", signal="gpu_xid", xids=[79], remedy="reset", lasting_seconds=0)
    acme = world.customer("acme")
    bystander, culprit = (run(acme.submit(cluster="hq", gpu_model="h100")) for _ in range(2))
    says(gpus=[{"index": 0, "xid": 0}, {"index": 1, "xid": 31}])
    assert ("Xid 31" in fresh(culprit).notes[-1], fresh(bystander).notes) == (True, [])
    assert (node(), subjects(), Letter.objects.filter(tenant=acme.tenant).count()) == ("up", [], 1)
    says(gpus=[{"index": 0, "xid": 79}])
    assert node() == "draining"


@pytest.mark.parametrize("how", ["dismissed", "switched off"])
def test_staff_can_stop_a_playbook(world, rule, how):
    says(health="critical")
    if how == "dismissed":
        dismiss_incident(world.staff, Incident.objects.get(), "A known false alarm")
    else:
        change_rule(world.staff, rule, enabled=False)
    turn()
    assert (node(), BmcOperation.objects.get().request.state, Incident.objects.count()) == (
        "up",
        "rejected",
        1,
    )
    with pytest.raises(Conflict, match="Switch it off instead"):
        remove_rule(world.staff, rule)


def test_lost_gpus_are_not_sold_give_up_their_share_and_alert_once_for_a_commitment(world, rule):
    world.customer("acme", reserved={"h100": 16}, burst=40)
    share_out()
    before = Share.objects.get(cluster__name="hq").granted
    says(health="critical")
    check_cover()
    check_cover()
    assert sellable_gpus("h100") == {"hq": 8, "campus": 8}
    assert subjects().count("Commitments on hq are no longer covered") == 1
    with pytest.raises(Conflict, match="8 more are on nodes that are out of service"):
        world.customer("other", reserved={"h100": 9})
    Share.objects.update(changed_at=timezone.now() - timedelta(hours=1))
    share_out()
    assert Share.objects.get(cluster__name="hq").granted < before

    dismiss_incident(world.staff, Incident.objects.get(), "Fine")
    turn()
    check_cover()
    assert AuditEntry.objects.filter(action="commitment.covered").count() == 1


@pytest.mark.parametrize(
    "values",
    [
        {"signal": "gpu_celsius"},
        {"signal": "gpu_celsius", "threshold": float("nan")},
        {"signal": "gpu_xid"},
        {"signal": "gpu_xid", "xids": [0]},
        {"signal": "node_down", "threshold": 3},
        {"signal": "node_down", "automatic": True},
        {"signal": "smoke"},
    ],
    ids=str,
)
def test_a_rule_that_could_not_work_is_refused(world, values):
    with pytest.raises(Refused):
        add_rule(world.staff, name="New", **values)


def test_staff_edit_rules_and_approve_in_the_admin(world, rule, client):
    client.force_login(world.staff.user)
    client.defaults["HTTP_HOST"] = "localhost"
    form = {"name": "Card", "signal": "gpu_xid", "xids": "48, 79", "remedy": "reset"}
    client.post(f"{list_url(HealthRule)}add/", form | {"lasting_seconds": 0, "quiet_seconds": 5})
    assert 'value="48, 79"' in client.get(page_url(HealthRule.objects.get(xids=[48, 79]))).text
    says(health="critical")
    url = page_url(Incident.objects.get()).replace("change/", "approve/")
    client.post(url, {"seen": digest_of([f"Power-cycle: {NODE}"])})
    assert BmcOperation.objects.get().request.approver == world.staff.user


def test_the_command_sets_rules_and_follows_incidents(world, rule, command_of):
    staff = command_of(world.staff)
    assert staff("health-rule set Card --signal gpu_xid --xid 79 --remedy reset --json")["xids"] == [79]
    assert staff("health-rule set Card --automatic --json")["automatic"]
    assert not staff("health-rule set Card --with-approval --json")["automatic"]
    says(health="critical")
    (incident,) = staff("incident list --json")
    assert [each["stage"] for each in incident["course"]] == ["open", "draining", "evacuating", "approval"]
    assert staff(f"incident dismiss {incident['id']} --reason Known --json")["note"] == "Dismissed: Known"
