"""Whether a run in a file is one that Moorage has already."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import NamedTuple
from zoneinfo import ZoneInfo

from billing.history.jobs import PastRun
from billing.models.history import ImportedRun
from federation.models import Cluster
from scheduling.models import Attempt, Run
from tenants import slurm_names
from tenants.errors import Refused

QUARTER = timedelta(minutes=15)
WIDEST_OFFSET = timedelta(hours=26)


class Held(NamedTuple):
    start: datetime
    end: datetime | None
    zone: str
    imported: ImportedRun | None  # None if it was metered live


def _wall(moment: datetime, zone: str) -> datetime:
    return moment.astimezone(ZoneInfo(zone)).replace(tzinfo=None)


def _names(job: int | None, task: int | None, raw_id: int | None) -> set[object]:
    return {name for name in (raw_id, None if task is None else (job, task)) if name is not None}


class Twins:
    """What is held under the ids of some runs. Slurm reuses ids, so times decide."""

    def __init__(self, cluster: Cluster, runs: Sequence[PastRun]) -> None:
        self._held: dict[object, list[Held]] = defaultdict(list)
        ids = {run.job for run in runs} | {run.raw_id for run in runs if run.raw_id}
        imported = ImportedRun.objects.filter(account__cluster=cluster)
        tasks = imported.filter(
            job__in={run.job for run in runs if run.task is not None},
            task__in={run.task for run in runs} - {None},
        )
        for row in {*imported.filter(raw_id__in=ids), *tasks}:
            self.add(row)
        self._watched: set[tuple[str, int | None]] = set()
        if any(slurm_names.owned(run.account) or not run.account for run in runs):
            self._add_live(cluster, ids)

    def _add_live(self, cluster: Cluster, ids: set[int]) -> None:
        attempts = Attempt.objects.filter(cluster=cluster, slurm_job_id__in=ids)
        columns = ("attempt__slurm_job_id", "task", "slurm_job_id", "started_at", "ended_at")
        for job, task, raw_id, start, end in Run.objects.filter(attempt__in=attempts).values_list(*columns):
            for name in _names(job, task, raw_id):
                self._held[name].append(Held(start, end, "", None))
        for attempt in attempts.filter(ended_at=None).select_related("workload__project__tenant"):
            self._watched.add((attempt.workload.project.slurm_account, attempt.slurm_job_id))

    def add(self, row: ImportedRun) -> None:
        for name in _names(row.job, row.task, row.raw_id):
            self._held[name].append(Held(row.start, row.end, row.zone, row))

    def _under_the_id_of(self, run: PastRun) -> list[Held]:
        return [held for name in _names(run.job, run.task, run.raw_id) for held in self._held.get(name, ())]

    def watched(self, run: PastRun) -> bool:
        """Live metering follows the job, and reads all its runs when it ends."""
        return (run.account, run.job) in self._watched

    def of(self, run: PastRun) -> list[Held]:
        """A job can't run twice at once, so a run that overlaps is the same one, cut or as its step."""
        return [
            held
            for held in self._under_the_id_of(run)
            if held.start == run.start
            or (held.start < run.end and run.start < (held.end or held.start))
            or (run.zone and _wall(held.start, run.zone) == _wall(run.start, run.zone))
        ]

    def refuse_another_clock(self, run: PastRun) -> None:
        """Read in the wrong zone, every job would pass for a new one."""
        candidates = self._under_the_id_of(run)
        zone = run.zone or "UTC"
        if any(_wall(held.start, zone) == _wall(run.start, zone) for held in candidates):
            return
        for held in candidates:
            shift = run.start - held.start
            alike = held.end == run.end - shift and not shift % QUARTER and abs(shift) <= WIDEST_OFFSET
            if alike and held.zone != run.zone:
                raise Refused(
                    f"Line {run.line}: job {run.job} is here already with the same length, "
                    f"{abs(shift) / timedelta(hours=1):g} hours from this file's time in {zone}"
                    f"{f', read in {held.zone}' * bool(held.zone)}. Give the right time zone with --zone.",
                    "zone",
                )
