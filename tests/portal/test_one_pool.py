"""The sandbox's three clusters as one pool, with nobody in the part of the workers."""

from datetime import UTC, datetime, timedelta

import pytest

from tests.support.waiting import until

SITE = """
tenants:
  - slug: pool
    contracts: [{reference: P, starts: 2020-01-01, ends: 2090-01-01, currency: EUR, burst: 64}]
    projects:
      - {slug: free, members: {member@pool.example: admin}}
      - {slug: capped, members: {member@pool.example: member}, quotas: [{gpus: 8}]}
"""
CLUSTERS = ("hq", "campus", "standby")
COUNTS_ITS_STARTS = 'echo >> "$MOORAGE_STATE_DIR/starts"; wc -l < "$MOORAGE_STATE_DIR/starts"; exec sleep 600'


@pytest.fixture(scope="module")
def member(sandbox):
    sandbox.json("apply", "-", "--wait", stdin=SITE)
    token = sandbox.token("member@pool.example", "pool")
    yield lambda *arguments: sandbox.json(*arguments, token=token)
    for cluster in CLUSTERS:
        sandbox.slurm(cluster, "scancel", "--account=mg_pool_free")
        sandbox.slurm(cluster, "scancel", "--account=mg_pool_capped")


def test_a_global_quota_holds_against_plain_sbatch_and_follows_the_work(sandbox, member):
    def running(*wanted):
        listing = "squeue", "-h", "--account=mg_pool_capped", "--states=RUNNING"
        # Shares only move towards the last, which is therefore read first: no job is counted in two places.
        found = [len(sandbox.slurm(cluster, *listing).splitlines()) for cluster in reversed(CLUSTERS)][::-1]
        assert sum(found) <= 8
        return found == list(wanted)

    for cluster in CLUSTERS:
        sandbox.slurm(cluster, "sbatch", "-Amg_pool_capped", "--gres=gpu:1", "-a1-9", "--wrap=sleep 600")
    until(lambda: running(4, 2, 2), "each cluster to fill its share")
    for cluster in CLUSTERS[:2]:
        sandbox.slurm(cluster, "scancel", "--account=mg_pool_capped")
    until(lambda: running(0, 0, 8), "the shares to move")
    until(lambda: member("quota", "list")[0]["used"] == 8, "the count")
    until(lambda: any("100% of" in mail.read_text() for mail in sandbox.folder.glob("mail/*")), "the warning")
    sandbox.slurm("standby", "scancel", "--account=mg_pool_capped")


def test_a_booking_reaches_slurm(sandbox, member):
    until_then = "--to", (datetime.now(UTC) + timedelta(hours=1)).isoformat()
    booked = member("reservation", "book", "--project=free", "--gpus=8", "--gpu-model=mi250", *until_then)
    until(lambda: member("reservation", "list")[0]["state"] == "active", "the cluster to confirm it")
    assert booked["slurm_name"] in sandbox.slurm("standby", "scontrol", "show", "res")
    assert {"cluster": "standby", "gpu_model": "mi250", "gpus": 0} in member(
        "reservation", "availability", *until_then
    )
    assert member("reservation", "cancel", booked["id"])["state"] == "cancelled"


def test_a_mixed_batch_spreads_by_its_needs_and_leaves_a_cluster_that_stops(sandbox, member):
    def submit(*needs):
        return member("submit", "--project=free", "--command", COUNTS_ITS_STARTS, *needs)["id"]

    def place(workload_id):
        attempt = sandbox.workload_when(workload_id, "running")["attempts"][-1]
        return attempt["cluster"], attempt["gpu_model"]

    training = submit("--gpus=16", "--gpu-model=h100")
    notebook = submit("--gpus=1", "--kind=notebook", "--precision=fp8")
    large = submit("--gpus=2", "--gpu-memory=150")
    assert [place(w) for w in (training, notebook, large)] == [
        ("hq", "h100"),
        ("campus", "l40s"),
        ("standby", "mi300x"),
    ]
    assert all(link["latency_ms"] for link in sandbox.json("link", "list"))

    sandbox.control("stop", "cluster:campus")
    try:
        until(lambda: len(member("workload", "show", notebook)["attempts"]) == 2, "the failover")
        assert place(notebook) == ("standby", "h100")
        until(lambda: member("workload", "logs", notebook)["text"] == "2\n", "its state to follow it")
    finally:
        sandbox.control("start", "cluster:campus")
    until(
        lambda: not sandbox.slurm("campus", "squeue", "-h", "-Amg_pool_free"), "the old job to be cancelled"
    )
    assert [len(member("workload", "show", w)["attempts"]) for w in (training, notebook, large)] == [1, 2, 1]
