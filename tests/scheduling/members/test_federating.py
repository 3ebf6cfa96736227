"""Work crosses from one Moorage to another. The test plays the member's Slurm."""

import pytest
from django.utils import timezone

from billing.actions.history_checks import ask_for_checks
from federation.actions.clusters import drain_cluster, update_cluster
from federation.actions.machines import save_machine
from federation.actions.members import own_identity
from federation.actions.volumes import create_volume
from federation.models import Cluster, Machine, Node
from federation.slurm.logs import LogPiece
from scheduling import queues, tasks
from scheduling.actions.contracts import sign_contract
from scheduling.actions.evicting import CLEARING_QUOTA, evict
from scheduling.actions.membership import remove_cluster
from scheduling.actions.policy import set_tier_times
from scheduling.actions.stopping import cancel_workload
from scheduling.files.places import find_place
from scheduling.models import Quota, Share
from scheduling.output import read_output
from scheduling.reading.diary import Diary
from scheduling.reading.fleet import Fleet
from scheduling.submission import Submission
from tenants.errors import Refused
from tenants.models import Tenant, UsageRow
from tenants.tiers import Tier
from tests.scheduling.members.crossing import ledger, member, meter, sent, taken
from tests.support import rows
from tests.support.pages import body, signed_in, visitor
from tests.support.rows import fresh, where
from tests.support.world import terms


def test_a_member_offers_one_contract_and_has_no_nodes_here(home, partner):
    shown = home.world.api(home.staff).get("/api/v1/clusters/partner/").json()
    assert (shown["kind"], shown["state"], shown["gpu_models"]) == ("moorage", "online", {"h100": 10})
    assert not Node.objects.filter(cluster=member()).exists()
    assert member().gpu_models.get().card.memory_gb == 80

    with partner:
        rows.run(partner.guest.submit(gpus=4, tier="flexible"))
        rows.run(partner.world.customer("other").submit(gpus=8))
    home.step()
    (pool,) = member().offer["pools"]
    # The contract has 6 left, and the fleet has 4 idle; the guarantee could also preempt.
    assert (pool["gpus"], pool["free"], pool["idle"], pool["reserved"], pool["burst"]) == (10, 6, 4, 4, 6)
    page = body(visitor("localhost", home.staff.user).get(f"/admin/federation/cluster/{member().pk}/change/"))
    assert "guest/main, with 10 GPUs at once" in page
    assert "Another Moorage" in body(visitor("localhost", home.staff.user).get("/admin/fleet/"))
    assert "H100" in body(visitor(home.guest.host, home.guest.member.user).get("/workloads/new/"))


def test_work_runs_there_and_is_once_in_each_ledger(home, partner, acme):
    ours, theirs = sent(home, partner, acme, gpus=2, environment={"A": "b"})
    assert (theirs.tier, theirs.gpus, theirs.submission["environment"]["A"]) == ("guaranteed", 2, "b")
    with partner:
        rows.run(theirs)
    meter(partner, theirs, 100)
    home.step(2)
    assert (fresh(ours).state, ours.cluster.name) == ("running", "partner")
    assert ledger() == [("acme", "partner", "gpu_seconds", 200)]

    with partner:
        rows.end(theirs)
    home.step()
    assert fresh(ours).state == "succeeded"
    meter(partner, theirs, 130, ended=True)  # its accounting came late
    home.step(2)
    assert ledger() == [("acme", "partner", "gpu_seconds", 260)]
    assert set(UsageRow.objects.values_list("tier", "workload")) == {("flexible", ours.pk)}
    with partner:
        assert ledger() == [("guest", "partner-hall", "gpu_seconds", 260)]


def test_work_with_no_gpus_is_metered_by_its_cpus(home, partner, acme):
    _, theirs = sent(home, partner, acme, gpus=0, cpus=3, gpu_model="", cluster="partner")
    with partner:
        rows.run(theirs)
    meter(partner, theirs, 50, ended=True, cpus=3)
    home.step()
    assert ledger() == [("acme", "partner", "cpu_seconds", 150)]


def test_placement_fills_the_offer_and_no_more(home, partner, acme):
    workloads = [acme.submit(gpus=gpus, gpu_model="h100") for gpus in (4, 4, 4)]
    home.step(3)
    assert [where(workload) for workload in workloads] == [("partner", "h100")] * 2 + [None]
    assert sorted(workload.tier for workload in taken(partner)) == ["flexible", "guaranteed"]
    with partner:
        for theirs in taken(partner):
            rows.run(theirs)
    home.step(2)
    assert "4 h100 GPUs to come free on partner" in fresh(workloads[2]).reason
    with partner:
        rows.end(taken(partner)[0])
    home.step(3)
    assert len(taken(partner)) == 3


def test_a_scripts_header_crosses_without_what_names_things_here(home, partner, acme):
    parent = acme.submit()
    assert where(parent) == ("home-hall", "a100")  # our own come first
    rows.run(parent)
    rows.end(parent)
    script = (
        "#!/bin/sh\n#SBATCH --gres=gpu:h100:2 --mem=9G --no-requeue --export=X=1 -M partner\n"
        f"#SBATCH -d afterok:{parent} -o 'a b\\#\\\\c.log' --signal=B:USR1@30\necho it\n"
    )
    ours, theirs = sent(home, partner, acme, script=script, gpu_model="")
    here, there = (Submission(**workload.submission).spec() for workload in (ours, theirs))
    assert (there.shape, set(there.options), there.stdout) == (here.shape, set(here.options), "a b#\\c.log")
    assert (there.dependencies, there.policy, theirs.restart, theirs.notes) == ((), (), "nobody", [])
    assert theirs.submission["environment"]["X"] == "1"
    assert there.script.endswith("echo it\n")


def test_output_is_read_through_both_site_workers(home, partner, acme, monkeypatch):
    ours, theirs = sent(home, partner, acme)
    with partner:
        rows.run(theirs)
        theirs.attempts.update(stdout="/work/output.log")
    home.step()
    log = b"caf\xc3\xa9 \xff\0 done\n"

    class Slurm:
        def read_log(self, user, path, offset, limit):
            return LogPiece(log[offset : offset + limit], offset, len(log))

    monkeypatch.setattr(tasks, "connect", lambda cluster: Slurm())
    monkeypatch.setattr(queues, "send", lambda task, queue, given, _: tasks.read_output(*given) or True)
    first = read_output(fresh(ours), limit=4)
    rest = read_output(ours, offset=first.next_offset)
    assert (first.text, rest.text) == ("caf", "é \ufffd\0 done\n")
    assert (rest.next_offset, rest.complete) == (len(log), False)
    with pytest.raises(Refused, match="are on partner, which is another Moorage"):
        find_place(acme.member, workload=ours.pk)
    assert fresh(ours).started_at
    assert "its-files" not in body(signed_in(acme.member).get(f"/workloads/{ours.pk}/"))


def test_cancelling_ends_it_only_once_the_member_has(home, partner, acme):
    ours, theirs = sent(home, partner, acme)
    with partner:
        rows.run(theirs)
    cancel_workload(acme.member, ours)
    home.step()
    assert not fresh(ours).finished
    with partner:
        assert fresh(theirs).cancelled_by
        rows.end(theirs, "cancelled")
    home.step()
    assert (fresh(ours).state, ours.reason) == ("cancelled", f"Cancelled by {acme.member}.")


def test_evicted_work_runs_again(home, partner, acme):
    ours, theirs = sent(home, partner, acme, script="#!/bin/sh\n#SBATCH -G 1 --requeue\ntrue")
    with partner:
        rows.run(theirs)
    home.step()
    evict(CLEARING_QUOTA, {ours.attempts.get().pk: 1}, "It made room.")
    home.step()
    with partner:
        assert fresh(theirs).cancelled_by
        rows.end(theirs, "cancelled")
    home.step(3)
    assert [attempt.state for attempt in ours.attempts.all()] == ["preempted", "queued"]
    assert len(taken(partner)) == 2


def test_work_that_waits_there_is_taken_back_from_a_member_that_leaves(home, partner, acme):
    blocker = rows.run(acme.submit(gpus=8, gpu_model="a100"))
    ours, _ = sent(home, partner, acme, gpu_model="")
    rows.end(blocker)
    drain_cluster(home.staff, member(), "The contract ends")
    home.step(3)
    assert where(ours) == ("home-hall", "a100")
    assert taken(partner)[0].state == "cancelled"
    remove_cluster(home.staff, member(), "The contract has ended")
    home.step()
    assert not Cluster.objects.filter(name="partner").exists()


def test_a_quota_holds_for_work_that_names_the_member(home, partner, acme):
    Quota.objects.create(tenant=acme.tenant, project=acme.project, amount=3)
    first, second = (acme.submit(gpus=2, cluster="partner") for _ in range(2))
    home.step()
    Share.objects.exclude(cluster=member()).delete()  # as the cluster's own site worker would confirm
    home.step(4)
    (theirs,) = taken(partner)
    assert first.attempts.get().remote_id == theirs.pk
    assert "quota" in fresh(second).reason
    with partner:
        rows.run(theirs)
        rows.end(theirs)
    home.step(4)
    assert len(taken(partner)) == 2


def test_work_waits_while_the_contract_there_is_suspended(home, partner, acme):
    ours = acme.submit(cluster="partner")
    with partner:
        Tenant.objects.update(state="suspended")
    home.step(3)
    assert (fresh(ours).state, taken(partner)) == ("queued", [])
    assert "suspended" in ours.reason
    with partner:
        Tenant.objects.update(state="active")
    home.step(2)
    assert len(taken(partner)) == 1


def test_a_member_keeps_work_in_the_region_that_it_is_counted_in(home, partner, acme):
    update_cluster(home.staff, member(), region="eu")
    home.step()
    assert member().offer["pools"] == []
    with partner:
        Cluster.objects.update(region="eu")
    home.step()
    assert sent(home, partner, acme)[1].demands["region"] == "eu"


def test_what_cannot_cross_is_refused_with_the_reason(home, partner):
    acme, globex = home.world.customer("acme", burst=32, reserved={"a100": 2}), home.world.customer("globex")
    create_volume(home.staff, "data", kind="nfs", path="/data", public=True, clusters=["home-hall"])
    update_cluster(home.staff, member(), open_to="acme")
    with partner:
        set_tier_times(partner.staff, Tier.FLEXIBLE, max_minutes=3000)
    home.step()
    for fields, why in [
        ({"tier": "guaranteed"}, "guaranteed work can't"),
        ({"movable": "checkpoint"}, "movable work can't"),
        ({"kind": "notebook"}, "a notebook"),
        ({"volumes": ["data"]}, "needs a volume"),
        ({"directory": "/home/me"}, "or a folder"),
        ({"array": "0-3"}, "an array"),
        ({"script": "#SBATCH -G 1 --begin=now+1hour\ntrue"}, "--begin"),
        ({"script": "#SBATCH -G 1 -C fast\ntrue"}, "chooses its nodes"),
        ({"gpus": 7}, "at most 6 are on offer"),
        ({"time": "3001"}, "at most 3000 minutes"),
        ({"by": globex.member, "project": globex.project}, "have not opened"),
    ]:
        with pytest.raises(Refused, match=why):
            acme.submit(cluster="partner", **fields)
    rows.run(acme.submit(gpus=8, gpu_model="a100"))
    assert where(acme.submit(movable="checkpoint")) is None

    for action in (
        lambda: create_volume(home.staff, "far", kind="nfs", path="/far", clusters=["partner"]),
        lambda: save_machine(home.staff, Machine(cluster=member(), name="n1")),
        lambda: sign_contract(home.staff, globex.tenant, terms("C-2", reserved={"h100": 1})),
        lambda: update_cluster(home.staff, member(), policy_approval="manual"),
        lambda: ask_for_checks(home.staff, "partner"),
    ):
        with pytest.raises(Refused, match="another Moorage"):
            action()
    assert [pool.place.cluster for pool in Diary(Fleet(timezone.now())).pools_for(None)] == ["home-hall"]


def test_what_the_member_refuses_fails_with_its_reason(home, partner, acme):
    ours = acme.submit(cluster="partner", gpus=1, cpus=60, memory="1G", tier="reclaimable")
    with partner:
        Node.objects.update(cpus=16)
    home.step(2)
    assert (fresh(ours).state, ours.cause) == ("failed", "rejected")
    assert "partner refused the job: This can never run" in ours.reason


def test_work_goes_down_a_chain_of_federations(network, home, partner, acme):
    far = network.site("far", {"l40s": 1})
    partner.take_in(far)
    home.step()
    ours, _ = sent(home, partner, acme, gpu_model="l40s")
    partner.step(3)
    (last,) = taken(far)
    assert last.submission["environment"]["MOORAGE_FROM_WORKLOAD"] == ours.pk
    with far:
        rows.run(last)
        rows.end(last)
    meter(far, last, 60, ended=True)
    partner.step()
    home.step()
    assert fresh(ours).state == "succeeded"
    assert ledger() == [("acme", "partner", "gpu_seconds", 60)]


def test_an_offer_and_its_work_are_only_for_whoever_may_submit(home, partner, acme):
    sent(home, partner, acme)
    asked = {"project": "main", "prefix": own_identity()}
    with partner:
        api, guest = partner.world.api, partner.guest
        assert len(api(guest.member).post("/api/v1/offer/work/", asked).json()["workloads"]) == 1
        assert api(guest.admin).post("/api/v1/offer/work/", asked).json()["workloads"] == []
        assert api(guest.viewer).post("/api/v1/offer/work/", asked).status_code == 403
        assert api(guest.viewer).get("/api/v1/offer/?project=main").status_code == 403
        assert api(partner.staff).get("/api/v1/offer/").status_code == 400
    assert home.world.api(acme.owner).post("/api/v1/clusters/", {"name": "mine"}).status_code == 403
