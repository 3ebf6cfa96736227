"""What the watcher makes of moments that real Slurm passes through too quickly to catch."""

from datetime import timedelta

import pytest
from django.utils import timezone

from federation.slurm.records import Job, JobState
from scheduling.actions.evicting import evict_over_commitment
from scheduling.actions.placing import place_waiting
from scheduling.models import Attempt
from scheduling.site.watching import record_observations


def show(workload, state, *, accounted=False, ago=0, **fields):
    attempt, now = workload.attempts.last(), timezone.now()
    ended = now - timedelta(seconds=ago) if state.ended else None
    jobs = {attempt: [Job(id=1, state=state, gpus=workload.gpus, started=now, ended=ended, **fields)]}
    record_observations([attempt], jobs, jobs if accounted else {}, now)
    workload.refresh_from_db()
    return workload.state


@pytest.mark.parametrize("ending", [JobState.COMPLETING, JobState.COMPLETED])
def test_a_guaranteed_job_that_follows_another_is_not_taken_to_be_over_the_commitment(
    world, unscoped, ending
):
    acme = world.customer("acme", reserved={"h100": 8})
    first, second = (acme.submit(gpus=8, tier="guaranteed", cluster="hq") for _ in range(2))
    show(first, JobState.RUNNING)
    assert (show(first, ending), show(second, JobState.RUNNING)) == ("running", "running")
    evict_over_commitment()
    assert not Attempt.objects.exclude(evicted="").exists()


def test_an_ended_job_waits_for_its_accounting_but_not_for_ever(world, unscoped):
    workload = world.customer("acme").submit()
    show(workload, JobState.RUNNING)
    assert show(workload, JobState.COMPLETED) == "running"
    assert show(workload, JobState.COMPLETED, ago=60) == "succeeded"


def test_moorage_gives_up_on_a_job_after_three_node_failures(world, unscoped):
    workload, seen = world.customer("acme").submit(), []
    for _ in range(3):
        seen.append(show(workload, JobState.NODE_FAILED, accounted=True))
        place_waiting()
    assert (seen, workload.cause) == (["queued", "queued", "failed"], "node_failure")
