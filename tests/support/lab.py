"""Real Slurm, with the test in the part of Moorage's workers, so that it can stop and meddle anywhere."""

import json
import re
import secrets
import subprocess
from contextlib import contextmanager

from django.core.cache import cache
from django.utils import timezone

from federation.actions.clusters import join_cluster
from federation.credentials import connect
from federation.models import Cluster
from scheduling import tasks
from scheduling.actions.policy import set_tier_times
from scheduling.site.applying import apply_requests, inspect_policy
from scheduling.site.attending import attend_moves
from scheduling.site.confirming import shrinking
from scheduling.site.watching import watch_cluster
from tenants import slurm_names
from tenants.actions.requests import due_requests
from tenants.models import ChangeRequest
from tenants.tiers import Tier
from tests.support import stack
from tests.support.waiting import until
from tests.support.world import World

LONG_NAME = "lab-a100-in-the-far-corner-of-hall-b-001"
NODES = {
    "lab": [("lab-h100-1", "h100", 8), ("lab-h100-2", "h100", 8), (LONG_NAME, "a100", 8)],
    "twin": [("twin-h100-1", "h100", 8)],
}


@contextmanager
def lab_clusters():
    with stack.slurm_clusters(NODES) as clusters:
        yield clusters


class Lab(World):
    def __init__(self, daemons, secrets_dir, ssh_access):
        super().__init__()
        self.daemons = daemons
        self.secrets_dir = secrets_dir
        self.ssh_access = ssh_access
        for tier in Tier:
            set_tier_times(self.staff, tier, grace_seconds=0, min_run_seconds=0)
        self.cluster = self.join("lab")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for name in self.daemons:
            if jobs := self.run("squeue", "--all", "-h", "-o", "%A", on=name).split():
                self.attempt("scancel", "--signal=KILL", "--full", *jobs, on=name)
                self.attempt("scancel", *jobs, on=name)
                until(lambda name=name: not self.run("squeue", "--all", "-h", on=name), "the queue to empty")
            for reservation in re.findall(
                r"ReservationName=(\S+)", self.run("scontrol", "show", "res", on=name)
            ):
                self.run("scontrol", "delete", f"ReservationName={reservation}", on=name)

    def join(self, name):
        self.set_access(name)
        cluster = join_cluster(self.staff, name)

        def answers():
            cache.clear()
            watch_cluster(cluster)
            return cluster.online and not cluster.nodes.exclude(state="up").exists()

        until(
            answers,
            f"{name} to answer",
            explain=lambda: cluster.last_error,
        )
        return cluster

    def set_access(self, name="lab", **changes):
        (self.secrets_dir / f"{name}.json").write_text(
            json.dumps(self.daemons[name].access | self.ssh_access | changes)
        )

    @property
    def driver(self):
        return connect(self.cluster)

    def customer(self, slug="acme", *, agree=True, **fields):
        """Slurm's accounting outlives a test, so each test's tenants have names of their own."""
        customer = super().customer(f"{slug}-{secrets.token_hex(2)}", **fields)
        if agree:
            self.agree()
        return customer

    def qos(self, customer, tier, model="h100", on="lab"):
        return slurm_names.qos_name(on, customer.slug, Tier(tier), model)

    def agree(self):
        """Check and write every cluster's policy. Returns what was changed."""
        before = ChangeRequest.objects.filter(kind="policy", finished_at__isnull=False)
        known = list(before.values_list("pk", flat=True))
        for cluster in Cluster.objects.all():
            inspect_policy(cluster)
        requests = ChangeRequest.objects.filter(kind="policy").exclude(pk__in=known)
        assert [request.result for request in requests if request.state != "applied"] == []
        return sorted({change for request in requests for change in request.changes})

    def step(self):
        """One round of every worker's duties, with no pauses between them."""
        ids = Cluster.objects.values_list("pk", flat=True)
        cache.delete_many([f"{pause}:{pk}" for pk in ids for pause in ("rest", "due:nodes", "due:meter")])
        ChangeRequest.objects.filter(state="approved").update(not_before=timezone.now())
        for cluster in Cluster.objects.all():
            asked = set(due_requests(cluster.name, ChangeRequest.Kind.values).values_list("kind", flat=True))
            for kind in filter(asked.__contains__, ChangeRequest.Kind):
                apply_requests(cluster, kind)
            watch_cluster(cluster)
            attend_moves(cluster)
            if shrinking().filter(cluster=cluster).exists():
                inspect_policy(cluster, only_shares=True)
        tasks.sweep()

    def until(self, condition, what, explain=lambda: ""):
        return until(lambda: self.step() or condition(), what, explain=explain, pause=0.3)

    def reach(self, workload, state, reason=""):
        def arrived():
            workload.refresh_from_db()
            there = workload.state == state and reason in workload.reason
            assert there or not workload.finished, f"It {workload.state}: {workload.reason}"
            return there

        self.until(arrived, f"{state} {reason}", lambda: f"It is {workload.state}: {workload.reason}")
        return workload

    def output(self, workload, stream="stdout", task=None):
        attempt = workload.attempts.filter(started_at__isnull=False).last()
        return self.driver.read_log(
            attempt.unix_user, attempt.log_path(stream, task), 0, 1 << 20
        ).data.decode()

    def attempt(self, *command, on="lab", **options):
        daemons = self.daemons[on]
        options = {"env": daemons.env, "cwd": daemons.access["work_root"], "timeout": 60} | options
        return subprocess.run(command, capture_output=True, text=True, **options)

    def run(self, *command, **options):
        done = self.attempt(*command, **options)
        assert done.returncode == 0, done.stderr + done.stdout
        return done.stdout.strip()

    def sacctmgr(self, *words):
        return self.run("sacctmgr", "--immediate", "--noheader", "--parsable2", *words)

    def try_sbatch(self, customer, *options, command="sleep 600", **where):
        return self.attempt(
            "sbatch", "--parsable", "-A", customer.account, *options, "--wrap", command, **where
        )

    def sbatch(self, customer, *options, **rest):
        """A job sent straight to Slurm. Returns its id."""
        done = self.try_sbatch(customer, *options, **rest)
        assert done.returncode == 0, done.stderr
        return int(done.stdout.split(";")[0])

    def job(self, job_id, on="lab"):
        """Slurm's own words for the job's state and reason, such as "PENDING QOSGrpBilling"."""
        return self.run("squeue", "--all", "-h", "--states=all", "-j", str(job_id), "-o", "%T %r", on=on)

    def job_when(self, job_id, words, on="lab"):
        until(
            lambda: self.job(job_id, on).startswith(words),
            f"job {job_id} to be {words}",
            explain=lambda: self.job(job_id, on),
        )
