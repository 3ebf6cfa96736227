"""A busy installation, with this process in the part of all its workers. Django has to be set up first."""

import random
from collections.abc import Callable, Iterator
from datetime import timedelta
from typing import Any

from celery import current_app
from django.conf import settings
from django.core.cache import cache
from django.db import connection
from django.db.models import Sum
from django.utils import timezone

from benchmarks.scale_slurm import JOB_NAME, StandIn
from benchmarks.scale_tenants import RULE, add_models, add_tenant, bring_jobs, job
from federation.actions.clusters import join_cluster
from federation.models import Cluster
from federation.slurm.plan import Step, plan
from federation.slurm.records import Policy
from inference.actions.replicas import UNDRAINED, move
from inference.counters import redis
from inference.models import Replica
from portal.operations.families import exposition
from portal.operations.metrics import collect
from scheduling import queues, tasks
from scheduling.actions.policy import request_policy
from scheduling.actions.submitting import submit_workload
from scheduling.models import Attempt, Quota, Workload
from scheduling.site import applying, reconciling, watching
from scheduling.site.metering import meter_cluster
from tenants.models import ChangeRequest, Meter, UsageRow

Kind = ChangeRequest.Kind
Duty = Callable[[], object]
JOBS_A_GPU = 7 / 16  # they ask for a little more than there is, so some always wait
GPUS_AN_ENDING = 64  # in each round
BILLING = ("spending", "events", "levels")
TIMED_APART = ("tick", "hardware", "serving", *BILLING)


def _beat(*names: str) -> None:
    schedule: dict[str, Any] = settings.CELERY_BEAT_SCHEDULE
    for name in names:
        current_app.tasks[schedule[name]["task"]]()


class Site:
    def __init__(self, clusters: int, gpus: int, tenants: int) -> None:
        self._draw, self._rounds, self._gpus = random.Random(1), 0, gpus
        self._finished = self._finished_gpu_seconds = 0
        self._slurms = {f"c{n}": StandIn(f"c{n}", gpus // clusters // 8) for n in range(clusters)}
        self._stand_in()
        for name in self._slurms:
            join_cluster(RULE, name, requests_per_second=100_000)
        self._poll()
        self._members = [add_tenant(number) for number in range(tenants)]
        add_models(self._members)
        self._analyse()
        for name in self._slurms:
            tasks.apply_requests(name, Kind.POLICY)
        _beat("serving", "hardware")
        self._top_up(0)
        self._analyse()
        _beat("tick")
        self._send()
        self._pass_time(0)
        self._poll()
        self._meter()
        for replica in Replica.objects.filter(workload__state=Workload.State.RUNNING):
            move(replica, UNDRAINED, state=Replica.State.READY, ready_at=timezone.now())
        self._analyse()

    def _stand_in(self) -> None:
        def noting(cluster: str, wanted: Policy, *rest: Any) -> list[Step]:
            self._slurms[cluster].wanted = wanted
            return plan(cluster, wanted, *rest)

        vars(reconciling)["plan"] = noting
        for module in (applying, watching):
            vars(module)["connect"] = lambda cluster: self._slurms[cluster.name]
        settings.LOST_SECONDS = 24 * 3600  # a site hears nothing while the other size has its turn
        settings.EMAIL_BACKEND = "django.core.mail.backends.dummy.EmailBackend"
        current_app.loader.import_default_modules()

    def _analyse(self) -> None:
        """As autovacuum would have done, had the site grown at a natural pace."""
        with connection.cursor() as cursor:
            cursor.execute("ANALYZE")

    def _pass_time(self, ending: int) -> None:
        for slurm in self._slurms.values():
            for ended in slurm.pass_time(self._draw, ending):
                self._finished += 1
                self._finished_gpu_seconds += ended.gpus * ended.elapsed_seconds

    def _top_up(self, but_for: int) -> None:
        present = Workload.objects.filter(ended_at=None, name=JOB_NAME).count()
        bring_jobs(self._draw, self._members, int(self._gpus * JOBS_A_GPU) - present - but_for)

    def _poll(self) -> None:
        for cluster in Cluster.objects.all():
            cache.delete_many([f"rest:{cluster.pk}", f"due:nodes:{cluster.pk}"])
            cache.set(f"due:meter:{cluster.pk}", True)  # it is timed apart
            tasks.watch_cluster(cluster.name)

    def _meter(self) -> None:
        for cluster in Cluster.objects.all():
            slurm = self._slurms[cluster.name]
            meter_cluster(cluster, slurm, {each.id for each in slurm.jobs() if each.state.holds_resources})

    def _send(self) -> None:
        due = ChangeRequest.objects.filter(state__in=ChangeRequest.OPEN).exclude(kind=Kind.POLICY)
        for name, kind in due.order_by().values_list("cluster", "kind").distinct():
            tasks.apply_requests(name, kind)

    def _submit(self) -> None:
        actor, project = self._draw.choice(self._members)
        with actor.scope():
            submit_workload(actor, project, job(self._draw))

    def round(self) -> Iterator[tuple[str, Duty]]:
        """Some jobs end, as many arrive, and every duty is due. The caller carries each out as it comes."""
        self._rounds += 1
        self._pass_time(self._gpus // len(self._slurms) // GPUS_AN_ENDING)
        yield "polls", self._poll
        self._top_up(1)
        cache.delete("due:sweep")
        Quota.objects.update(counted_at=timezone.now() - timedelta(minutes=2))
        yield "tick", lambda: _beat("tick")
        yield "submission", self._submit
        yield "sending", self._send
        name = [*self._slurms][self._rounds % len(self._slurms)]
        self._slurms[name].drift()
        request_policy(RULE, "Its turn has come", [Cluster.objects.get(name=name)])
        yield "policy writing", lambda: tasks.apply_requests(name, Kind.POLICY)
        yield (
            "policy comparison",
            lambda: reconciling.check_policy(Cluster.objects.get(name=name), self._slurms[name]),
        )
        yield "metering", self._meter
        yield "hardware tick", lambda: _beat("hardware")
        yield "serving tick", lambda: _beat("serving")
        yield "billing ticks", lambda: _beat(*BILLING)
        yield (
            "other ticks",
            lambda: _beat(*(n for n in settings.CELERY_BEAT_SCHEDULE if n not in TIMED_APART)),
        )
        yield "metrics", lambda: exposition(collect())
        redis().delete(queues.CONTROL, *map(queues.site, self._slurms))  # as workers would have taken them

    def census(self) -> dict[str, int]:
        """What the rounds worked on. Figures from duties that didn't do their work would be worthless."""
        succeeded = Workload.objects.filter(state=Workload.State.SUCCEEDED)
        ledger = UsageRow.objects.filter(meter=Meter.GPU_SECONDS, workload__in=succeeded.values("pk"))
        recorded = succeeded.count(), ledger.aggregate(total=Sum("quantity", default=0))["total"]
        assert recorded == (self._finished, self._finished_gpu_seconds), (
            "The records differ from the clusters'"
        )
        assert not ChangeRequest.objects.filter(state=ChangeRequest.State.FAILED).exists()
        return {
            "running": Workload.objects.filter(state=Workload.State.RUNNING).count(),
            "waiting": Workload.objects.filter(state=Workload.State.QUEUED).count(),
            "succeeded": self._finished,
            "busy GPUs": Attempt.objects.aggregate(gpus=Sum("gpus_held"))["gpus"],
            "ready replicas": Replica.objects.filter(state=Replica.State.READY).count(),
            "ledger rows": UsageRow.objects.count(),
        }
