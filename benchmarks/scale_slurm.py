"""A cluster in memory, behind the driver's typed records, since sixteen real ones don't fit on a machine.

It starts each job on the fullest node that has room. It enforces no limit, and preempts nothing.
"""

import random
from collections import Counter, deque
from collections.abc import Collection, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from itertools import count

from federation.slurm import records
from federation.slurm.access import Access
from federation.slurm.driver import Slurm
from federation.slurm.errors import SlurmError
from federation.slurm.launch import Launch, Launched
from federation.slurm.plan import Found, Step
from federation.slurm.records import Counters, Gpus, HeldGpus, Job, JobState, Node, NodeState, Policy
from federation.slurm.shell import Reply
from federation.slurm.survey import Survey
from scheduling.policy.weights import UNITS_PER_GPU
from tenants import slurm_names

MODELS = ("h100", "a100")
JOB_NAME = "churn"  # any other job, such as a replica, runs for ever
ROUNDS_REMEMBERED = 4
ACCESS = Access(partitions_file="/nowhere", work_root="/nowhere")


def _now() -> datetime:
    return datetime.now(UTC).replace(microsecond=0)


def _limit(limits: dict[str, str]) -> int | None:
    return int(limits["GrpTRES"].partition("=")[2]) if "GrpTRES" in limits else None


class _Accounts:
    """Everyone has a Unix account. Any other command is one that the stand-in lacks."""

    def run(self, argv: Sequence[str], *, stdin: str = "", timeout: float) -> Reply:
        if argv[0] != "getent":
            raise NotImplementedError(f"The stand-in for Slurm can't run {' '.join(argv)[:200]}")
        return Reply(0, "".join(f"{name}:x:2000:2000::/:/bin/sh\n" for name in argv[3:]), "")


class StandIn(Slurm):
    def __init__(self, name: str, nodes: int) -> None:
        super().__init__(name, ACCESS, _Accounts(), timeout=1)
        self.wanted = Policy()  # what the last plan was made for, which any of its steps brings about
        self._found = Found(Policy())
        self._models = {f"{name}-{n}": MODELS[n % len(MODELS)] for n in range(nodes)}
        self._free = {node: set(range(8)) for node in self._models}
        self._ids = count(1)
        self._live: dict[int, Job] = {}
        self._ended: deque[list[Job]] = deque([[]], ROUNDS_REMEMBERED)

    def pass_time(self, draw: random.Random, ending: int) -> list[Job]:
        """Returns the jobs that it ended: that many, if there are enough."""
        self._ended.append([])
        running = [job for job in self._live.values() if job.started and job.name == JOB_NAME]
        ended = [
            self._end(job, JobState.COMPLETED) for job in draw.sample(running, min(ending, len(running)))
        ]
        self._schedule()
        return ended

    def _end(self, job: Job, state: JobState) -> Job:
        for held in self._live.pop(job.id).held:
            self._free[held.node].update(held.indexes)
        self._ended[-1].append(replace(self._accounted(job), state=state, ended=_now(), held=()))
        return self._ended[-1][-1]

    def _schedule(self) -> None:
        for job in [job for job in self._live.values() if not job.started]:
            model = slurm_names.model_of(job.partition)
            roomy = [
                n for n, free in self._free.items() if len(free) >= job.gpus and self._models[n] == model
            ]
            if roomy:
                node = min(roomy, key=lambda node: len(self._free[node]))
                held = HeldGpus(node, job.gpus, tuple(self._free[node].pop() for _ in range(job.gpus)))
                self._live[job.id] = replace(
                    job, state=JobState.RUNNING, started=_now(), gpu_model=model, nodes=(node,), held=(held,)
                )

    def _accounted(self, job: Job) -> Job:
        return (
            replace(job, elapsed_seconds=int((_now() - job.started).total_seconds())) if job.started else job
        )

    def survey(self) -> Survey:
        return Survey("24.11.0", False, 1001, ())

    def nodes(self) -> list[Node]:
        return [
            Node(name, NodeState.UP, 128, 1 << 20, (Gpus(8, model),), 8 - len(self._free[name]), (), (), "")
            for name, model in self._models.items()
        ]

    def jobs(self) -> list[Job]:
        return [*self._live.values(), *(job for ended in self._ended for job in ended)]

    def runs_since(self, start: datetime) -> list[Job]:
        return [job if job.ended else self._accounted(job) for job in self.jobs()]

    def runs_of(self, job_ids: Collection[int]) -> list[Job]:
        return [job if job.ended else self._accounted(job) for job in self.jobs() if job.id in job_ids]

    def submit(self, user: str, launches: Sequence[Launch]) -> list[Launched | SlurmError]:
        """Two threads call it at once, so jobs start only when time passes."""
        outcomes: list[Launched | SlurmError] = []
        for launch in launches:
            gpus = next(int(o.partition("=")[2]) for o in launch.options if o.startswith("--gpus"))
            job = Job(
                id=next(self._ids),
                name=launch.name,
                account=launch.account,
                user=user,
                partition=launch.partition,
                qos=launch.qos,
                comment=launch.tag,
                state=JobState.PENDING,
                reason="Resources",
                submitted=_now(),
                minutes=launch.minutes,
                gpus=gpus,
                cpus=gpus,
                memory_mb=1024 * gpus,
                billing=gpus * UNITS_PER_GPU,
                node_count=1,
            )
            self._live[job.id] = job
            outcomes.append(Launched(job.id, "/nowhere", f"/nowhere/{job.id}.out", "", ()))
        return outcomes

    def cancel(self, account: str, jobs: Collection[str], *, only_waiting: bool = False) -> None:
        for name in jobs:
            if (job := self._live.get(int(name))) and not (only_waiting and job.started):
                self._end(job, JobState.CANCELLED)

    def policy(self) -> Found:
        return self._found

    def drift(self) -> None:
        """So that there is something to write, even if no share has moved."""
        self._found = replace(self._found, partitions_file="")

    def carry_out(self, step: Step) -> None:
        self._found = Found(self.wanted, (), step.stdin or self._found.partitions_file)

    def counters(self) -> Counters:
        gpus: Counter[str] = Counter()
        for job in self._live.values():
            for name in (job.qos, job.account, job.account.rpartition("_")[0]):
                gpus[name] += job.gpus if job.started else 0
        policy = self._found.policy
        return Counters(
            {
                (a.account, "", ""): records.Counter(_limit(a.limits), gpus[a.account])
                for a in policy.associations
                if not a.user
            },
            {q.name: records.Counter(_limit(q.limits), gpus[q.name] * UNITS_PER_GPU) for q in policy.qos},
        )
