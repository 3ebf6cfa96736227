from datetime import timedelta

import pytest
from django.db.models import F

from federation.models import Cluster, Node
from inference import tasks
from inference.actions.endpoints import create_model, retire_endpoint, update_model
from inference.actions.inspecting import inspect_on_hub
from inference.actions.scaling import scale
from inference.actions.services import create_service, update_service
from inference.counters import redis
from inference.gateway import names
from inference.models import CachedWeights, Endpoint, Replica
from inference.reading.recipes import weights_name
from scheduling.actions.placing import place_waiting
from scheduling.actions.quotas import set_quota
from scheduling.actions.submitting import resubmit_workload
from scheduling.models import Attempt
from scheduling.site.sending import launch_of
from scheduling.waits import BEING_PREEMPTED
from tenants.actions.members import remove_member, set_role
from tenants.actions.tenants import resume_tenant, suspend_tenant
from tenants.errors import Refused
from tests.support import configs, rows
from tests.support.hub import running_hub
from tests.support.serving import live, make_ready, report

pytestmark = pytest.mark.usefixtures("unscoped")
SMALL = {"source": "org/small", "config": configs.SMOLLM2}


def scaled(endpoint):
    scale()
    endpoint.refresh_from_db()
    return [replica.state for replica in live(endpoint)]


def loaded(endpoint):
    report(endpoint, waiting=1)
    scale()
    report(endpoint)
    return make_ready(live(endpoint)[-1])


def later(seconds):
    """As if that long had passed."""
    for row, columns in [
        (Endpoint, ("scaled_at", "used_at", "needed_at", "retry_at")),
        (Replica, ("created_at", "ready_at", "drained_at")),
    ]:
        row.objects.update(**{name: F(name) - timedelta(seconds=seconds) for name in columns})
    redis().delete(names.LAST_USED)


def test_the_tick_costs_one_query_without_endpoints(world, django_assert_num_queries):
    with django_assert_num_queries(1):
        tasks.tick()


def test_a_model_loads_on_the_smallest_card_and_unloads_once_it_has_answered(world):
    model = create_model(world.staff, "small", **SMALL)
    assert (scaled(model), model.state) == ([], "unloaded")
    report(model, waiting=100, longest_wait=20)
    assert scaled(model) == scaled(model) == ["pending"]
    assert (model.state, model.reason) == ("loading", "Waiting for GPUs.")
    (replica,) = live(model)
    workload, attempt = replica.workload, replica.workload.attempts.get()
    assert (workload.kind, workload.tier, workload.project.tenant.house) == ("replica", "reclaimable", True)
    assert (workload.restart, workload.failover) == ("nobody", "never")
    assert (attempt.gpu_model, attempt.units) == ("a100", 1000)
    launch = launch_of(attempt, attempt.cluster)
    assert "--signal=B:USR1@120" in launch.options
    assert launch.secret not in str(workload.submission)
    with pytest.raises(Refused, match="Moorage made"):
        resubmit_workload(world.staff, workload)
    with pytest.raises(Refused, match="no kind 'replica'"):
        world.customer("acme").submit(kind="replica")

    make_ready(replica)
    report(model)
    assert (scaled(model), model.state, model.ready_replicas) == (["ready"], "ready", 1)
    later(301)
    redis().flushdb()
    assert scaled(model) == ["ready"]
    report()
    assert (scaled(model), model.state) == (["draining"], "unloaded")
    later(5)
    redis().hset(names.LOAD, replica.pk, 1)
    scale()
    assert not rows.fresh(workload).cancelled_by
    redis().delete(names.LOAD)
    scale()
    assert rows.fresh(workload).cancelled_by == "rule: the autoscaler"
    rows.end(workload, "cancelled")
    assert (scaled(model), model.failures) == ([], 0)


def test_a_replica_goes_beside_its_weights_and_takes_the_size_of_group_that_has_room(world):
    small = create_model(world.staff, "small", serving="always-on", **SMALL)
    campus = Cluster.objects.get(name="campus")
    CachedWeights.objects.create(cluster=campus, user=small.user, name=weights_name(small), size=1)
    scale()
    workload = live(small)[0].workload
    assert (workload.tier, rows.where(workload)) == ("flexible", ("campus", "l40s"))
    make_ready(live(small)[0])

    Node.objects.filter(gpu_model__in=["h100", "l40s"]).update(state="down")
    large = create_model(world.staff, "70b", source="org/70b", config=configs.LLAMA_70B, min_replicas=1)
    scale()
    workload = live(large)[0].workload
    assert (workload.gpus, rows.where(workload)) == (8, ("hq", "a100"))


def test_new_settings_the_time_limit_and_a_lost_cluster_each_bring_a_successor(world):
    model = create_model(world.staff, "small", **SMALL)
    old = loaded(model)
    update_model(world.staff, model, description="New words", output_cost=2)
    assert scaled(model) == ["ready"]

    def near_its_limit():
        Attempt.objects.filter(workload=old.workload).update(
            started_at=F("started_at") - timedelta(minutes=1425)
        )

    for change in (lambda: update_model(world.staff, model, concurrency=8), near_its_limit):
        change()
        assert scaled(model) == scaled(model) == ["ready", "pending"]
        new = make_ready(live(model)[1])
        assert (scaled(model), model.state, new.concurrency) == (["draining", "ready"], "ready", 8)
        rows.end(old.workload, "cancelled")
        old = new
    rows.lose("hq")
    assert scaled(model) == ["draining", "pending"]
    assert live(model)[1].workload.cluster.name == "campus"


def test_failed_starts_back_off_until_the_settings_change(world):
    model = create_model(world.staff, "small", serving="always-on", **SMALL)
    for failures in (1, 2):
        assert scaled(model) == ["pending"]
        rows.end(rows.run(live(model)[0].workload, ago=timedelta()), "error")
        assert (scaled(model), model.state, model.failures) == ([], "failing", failures)
        later(11)
    assert scaled(model) == []
    update_model(world.staff, model, tier="guaranteed")
    assert (scaled(model), model.state) == ([], "failing")
    assert "the contract reserves none" in model.failure
    assert "contract" not in model.reason


def test_a_service_stops_with_its_tenants_standing_its_users_role_or_its_retirement(world):
    acme = world.customer("acme")
    service = create_service(acme.admin, acme.project, "agent", command="serve")
    assert scaled(service) == ["pending"]
    suspend_tenant(world.staff, acme.tenant, "Unpaid")
    scale()
    assert (scaled(service), service.state, "suspended" in service.reason) == ([], "failing", True)
    resume_tenant(world.staff, acme.tenant, "Paid")
    assert scaled(service) == ["pending"]
    remove_member(world.staff, acme.project, acme.admin.user.email)
    scale()
    assert (scaled(service), "may no longer submit" in service.reason) == ([], True)
    set_role(world.staff, acme.project, acme.member.user.email, "admin")
    assert update_service(acme.member, service) == ["user"]
    assert scaled(service) == ["pending"]
    make_ready(live(service)[0])
    retire_endpoint(acme.member, service)
    assert scaled(service) == ["draining"]


@pytest.mark.parametrize("short_of", ["GPUs", "quota"])
def test_an_idle_model_makes_way_for_one_of_its_project_that_is_waited_for(world, short_of):
    acme = world.customer("acme")
    if short_of == "GPUs":
        Node.objects.filter(gpu_model="l40s").update(gpus=2)
    else:
        set_quota(world.staff, acme.project, 1)
    pinned = SMALL | {"gpu_model": "l40s"}
    shared = create_model(world.staff, "shared", **pinned)
    idle, wanted = (
        create_model(acme.admin, name, project=acme.project, **pinned) for name in ("idle", "wanted")
    )
    loaded(shared)
    victim = loaded(idle)
    report(wanted, waiting=1)
    assert scaled(wanted) == ["pending"]
    assert rows.where(live(wanted)[0].workload) is None
    later(30)
    assert (scaled(idle), scaled(shared)) == (["draining"], ["ready"])
    rows.end(victim.workload, "cancelled")
    place_waiting()
    assert (scaled(idle), rows.where(live(wanted)[0].workload)) == ([], ("campus", "l40s"))


def test_a_model_that_was_registered_while_the_hub_was_away_is_inspected_later(world, monkeypatch):
    with running_hub(monkeypatch) as hub:
        hub.add("org/small", {}, **{"config.json": configs.SMOLLM2})
        hub.add("org/huge", {}, **{"config.json": configs.LLAMA_405B})
        hub.down = True
        acme = world.customer("acme")
        small = create_model(world.staff, "small", source="org/small", serving="always-on")
        huge = create_model(acme.admin, "huge", project=acme.project, source="org/huge")
        inspect_on_hub()
        assert (scaled(small), small.state, small.reason) == ([], "inspecting", "The hub is not answering.")
        hub.down = False
        later(31)
        inspect_on_hub()
    assert (scaled(small), small.context) == (["pending"], 8192)
    assert (scaled(huge), huge.state, "8 x h100 is too small" in huge.reason) == ([], "failing", True)


def test_a_cluster_that_warns_of_no_preemption_still_gets_its_replica_replaced(world):
    model = create_model(world.staff, "small", **SMALL)
    victim = loaded(model)
    Attempt.objects.filter(workload=victim.workload).update(reason=BEING_PREEMPTED)
    assert scaled(model) == ["draining", "pending"]
    later(5)
    scale()
    assert not rows.fresh(victim.workload).cancelled_by  # so that it is recorded as preempted
