"""Setting the drill up, and timing each recovery."""

import json
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from itertools import count

from django.db import connection
from django.test import override_settings

from inference.actions.endpoints import create_model
from inference.actions.keys import create_key
from portal.operations import roster
from scheduling.actions.quotas import set_quota
from tests.support import stack
from tests.support.drill.load import Load
from tests.support.engine import running_engine
from tests.support.lab import Lab
from tests.support.production import installation
from tests.support.waiting import until

# The quota needs both clusters' H100s, and can't have them all. Probes have the A100s, and so never queue.
NODES = {name: [(f"{name}-h100", "h100", 4), (f"{name}-a100", "a100", 1)] for name in ("lab", "twin")}
QUOTA, JOB_SECONDS = 5, 4
WAITS = {"POLL_SECONDS": 2, "METER_SECONDS": 10, "LOST_SECONDS": 40, "SLURM_TIMEOUT": 20}
PATIENCE_SECONDS = 400  # a recovery has several time-outs in a row
MEASURES = ("submission", "stream", "job", "usage")


def _awaiting(file):
    return f"until [ -e {file} ]; do sleep 1; done"


class Drill:
    def __init__(self, site, lab, engine, load):
        self.site, self.lab, self.engine, self.load = site, lab, engine, load
        self.stopped = set()  # clusters' names
        self.release = site.root / "release"
        self.anchor = None
        self._probes = count()

    def rows(self, query):
        return json.loads(self.site.databases.ask(f"SELECT coalesce(json_agg(r), '[]') FROM ({query}) r"))

    def until(self, condition, what, pause=0.3):
        def checked():
            self.load.check()
            return condition()

        return until(checked, what, explain=self._explain, pause=pause, seconds=PATIENCE_SECONDS)

    def _explain(self):
        waiting = "SELECT id, state, reason FROM scheduling_workload WHERE ended_at IS NULL"
        return f"{self.site.logs()}\n{self.rows(waiting)}\n{self.load.failures}"

    def submit(self, tenant, key, command, **fields):
        return self.until(lambda: self.load.offer(tenant, key, command, **fields), f"{key} to be accepted")

    def begin(self):
        """The anchor is a job that runs through every fault."""
        self.site.start()
        self.anchor = self.submit("steady", "anchor", _awaiting(self.release), gpu_model="h100")
        self.until(self.load.started, "the anchor to start")
        full = self.site.root / "full"  # on a slow machine, jobs could end faster than they arrive
        self.load.start("steady", f"{_awaiting(full)}; sleep {JOB_SECONDS}")
        held = "SELECT sum(gpus_held) FROM scheduling_attempt WHERE gpu_model = 'h100'"
        self.until(lambda: int(self.site.databases.ask(held)) >= QUOTA, "the quota to fill")
        full.touch()

    def anchors_cluster(self):
        running = f"""SELECT c.name FROM scheduling_attempt a JOIN federation_cluster c ON c.id = cluster_id
            WHERE workload_id = '{self.anchor}' AND a.state = 'running'"""
        return self.until(lambda: self.site.databases.ask(running), "the anchor to run")

    def restart(self, part):
        """Returns once it reports for duty, so that the next fault finds its pair whole."""
        self.site.start()

        def reports():
            pids = {json.loads(p)[3] for p in self.site.redises.client.zrange(roster.KEY, 0, -1)}
            return pids & {process.pid for process in part.members()}

        self.until(reports, f"{part.name} to report")
        time.sleep(2)  # as in its unit: Traefik asks once a second

    def recover(self, meanwhile=lambda: None):
        """Seconds from now until each of MEASURES works again. `meanwhile` is what an operator does."""
        since = time.monotonic()
        with ThreadPoolExecutor(1) as operator:
            mending = operator.submit(meanwhile)
            probes, accepted = [], []
            for cluster in sorted(NODES.keys() - self.stopped):
                key = f"probe-{next(self._probes)}"
                probes.append(self.submit("probe", key, "true", gpu_model="a100", cluster=cluster))
                accepted.append(time.monotonic())
        mending.result()

        def first_answer():
            return min((s.answered for s in self.load.streams if s.whole and s.began > since), default=0)

        def have_run():
            ids = ", ".join(f"'{probe}'" for probe in probes)
            found = self.rows(f"SELECT id, state, reason FROM scheduling_workload WHERE id IN ({ids})")
            assert all(row["state"] not in ("failed", "cancelled") for row in found), found
            return [row["state"] for row in found] == ["succeeded"] * len(probes)

        def is_booked():
            if not (answered := first_answer()):
                return False
            calls = {s.call for s in self.load.streams if s.call and s.answered <= answered}
            return calls <= set(self.site.databases.ask("SELECT id FROM inference_call").split())

        waits, done = {"job": have_run, "usage": is_booked}, {}

        def all_done():
            done.update({name: time.monotonic() for name in waits.keys() - done.keys() if waits[name]()})
            return len(done) == len(waits)

        self.until(all_done, "jobs to run, and usage to be booked")
        done |= {"submission": accepted[0], "stream": first_answer()}
        return {name: done[name] - since for name in MEASURES}

    def end(self):
        self.load.stop()
        self.release.touch()
        unfinished = "SELECT count(*) FROM scheduling_workload WHERE ended_at IS NULL"
        self.until(lambda: self.site.databases.ask(unfinished) == "0", "every workload to end")


@contextmanager
def drill():
    """The rows are made in the test's own database, which has to commit, and are then copied."""
    with ExitStack() as cleanup:
        enter = cleanup.enter_context
        clusters, engine = enter(stack.slurm_clusters(NODES)), enter(running_engine())
        site = enter(installation(**{f"MOORAGE_{name}": str(value) for name, value in WAITS.items()}))
        with override_settings(SECRETS_DIR=str(site.secrets)):
            lab = Lab(clusters, site.secrets, {})
            lab.join("twin")
            customers = {name: lab.customer(name, agree=False, burst=32) for name in ("steady", "probe")}
            steady = customers["steady"]
            set_quota(lab.staff, steady.project, QUOTA)
            lab.agree()
        create_model(lab.staff, "chat", url=engine.url, concurrency=16)
        tokens = {name: lab.token(customer.member) for name, customer in customers.items()}
        key = create_key(steady.member, steady.project)[1]
        site.databases.load(
            "postgres://{USER}:{PASSWORD}@{HOST}:{PORT}/{NAME}".format(**connection.settings_dict)
        )
        yield Drill(site, lab, engine, enter(Load(site.traefik, tokens, key, site.root / "witness")))
