"""A cycle and the shares read little of the work that simply runs, and decide as if they had read it all."""

from collections import Counter
from contextlib import contextmanager

import pytest
from django.db.models.signals import post_init
from django.utils import timezone

from scheduling.actions.moving import move_workload
from scheduling.actions.quotas import set_quota
from scheduling.actions.sharing import share_out
from scheduling.models import Attempt, Share
from scheduling.placement.cycle import decide
from scheduling.reading import queue as reading
from scheduling.reading.fleet import Fleet
from scheduling.reading.queue import Queue
from tenants.actions.members import set_role
from tenants.actions.projects import create_project
from tests.support.move_rows import Sides, running_on_hq
from tests.support.moves import join_up
from tests.support.rows import end, fresh, lose, only_on, run, send

pytestmark = pytest.mark.usefixtures("unscoped")


@pytest.fixture
def acme(world):
    return world.customer("acme", burst=64)


@contextmanager
def models_built():
    built = Counter()

    def note(sender, **_):
        built[sender.__name__] += 1

    post_init.connect(note)
    try:
        yield built
    finally:
        post_init.disconnect(note)


def cycle(now, projects=(), **how):
    snapshot = Queue(Fleet(now), projects, **how).snapshot()
    running = Counter(
        (r.owner.tenant, r.owner.project, r.tier, r.place, r.gpus, r.ends) for r in snapshot.running
    )
    decisions = [
        (
            d.job.id,
            d.step,
            d.chosen and d.chosen.pool.place,
            d.nodes,
            [limit and limit.name for limit in d.blockers],
            d.starts,
        )
        for d in decide(snapshot, now.timestamp())
    ]
    return decisions, running


def assert_the_same_but_for(idle_tenant):
    now = timezone.now()
    (decisions, running), (from_less, fewer) = cycle(now), cycle(now, one_cycle=True)
    assert from_less == decisions != []
    assert fewer == {job: count for job, count in running.items() if job[0] != idle_tenant} != running


def test_a_cycle_decides_the_same_through_a_move_and_the_loss_of_a_cluster(world, acme):
    join_up()
    rival, quiet = world.customer("rival", burst=4), world.customer("quiet", burst=8)
    other = create_project(world.staff, acme.tenant, "other", "Other")
    set_role(world.staff, other, acme.member.user.email, "member")
    set_quota(world.staff, acme.tenant, 12)
    run(acme.submit(project=other, gpus=8, gpu_model="l40s", time="3:00:00"))
    run(quiet.submit(gpus=2, cluster="campus", gpu_model="h100"))
    run(only_on("hq", rival, gpus=4, gpu_model="h100", time="2:00:00"))
    movable = running_on_hq(acme)
    held = [acme.submit(gpus=4), rival.submit(gpus=2)]
    assert ["room under" in workload.reason for workload in held] == [True, True]
    send(rival.submit(cluster="hq", gpu_model="h100"))
    assert_the_same_but_for("quiet")

    move_workload(acme.member, movable, "campus")
    assert_the_same_but_for("quiet")
    sides = Sides(movable).copy()
    assert_the_same_but_for("quiet")
    sides.hand_over()
    assert_the_same_but_for("quiet")
    lose("hq")
    assert_the_same_but_for("quiet")


@pytest.mark.parametrize(("change", "gpus"), [(run, [1, 2]), (end, [2])])
def test_a_job_that_changes_while_the_queue_is_read_counts_as_it_has_become(acme, monkeypatch, change, gpus):
    run(acme.submit(gpus=2))
    changing, read = acme.submit(), reading.jobs_of

    def read_and_change(attempts):
        jobs = read(attempts)
        change(changing)
        return jobs

    monkeypatch.setattr(reading, "jobs_of", read_and_change)
    snapshot = Queue(Fleet(timezone.now()), [acme.project], one_cycle=True).snapshot()
    assert (sorted(job.gpus for job in snapshot.running), snapshot.waiting) == (gpus, ())


def test_a_submission_builds_no_more_models_when_more_work_runs_for_more_tenants(world, acme):
    counts = []
    for slugs in (["one"], ["two", "three"]):
        for customer in (acme, *map(world.customer, slugs)):
            run(customer.submit())
        with models_built() as built:
            workload = acme.submit()
        run(workload)
        counts.append(built)
    assert counts[0] == counts[1]


def test_shares_that_stay_where_they_are_cost_no_model_of_a_share_or_a_job(world, acme):
    set_quota(world.staff, acme.project, 10)
    run(acme.submit())
    share_out()
    with models_built() as built:
        share_out()
    assert (Share.objects.count(), built["Quota"]) == (4, 1)
    assert not built.keys() & {"Share", "Attempt", "Workload"}


def test_a_job_that_is_over_the_whole_quota_is_told_so_once(world, acme):
    large, small = acme.submit(gpus=8), acme.submit()
    assert Attempt.objects.filter(waiting=1).count() == 2
    set_quota(world.staff, acme.project, 4)
    share_out()
    share_out()
    note = "It needs more GPUs than project main's quota of 4 allows, and waits until that is raised."
    assert (fresh(large).notes, fresh(small).notes) == ([note], [])
