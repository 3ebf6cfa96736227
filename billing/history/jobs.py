"""From a file's rows to the runs that used something."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from enum import StrEnum
from typing import NamedTuple
from zoneinfo import ZoneInfo

from billing.history import cells
from billing.history.cells import ORIGINAL
from billing.history.columns import OF_JOBS_ONLY, name_of
from billing.history.frames import Table
from billing.history.rows import AGAIN, LONGEST, Row, allocation
from billing.history.source import Source
from federation.slurm.errors import Unreadable
from federation.slurm.read import gpus
from federation.slurm.read.accounting import read_accounting
from federation.slurm.read.answers import entries
from federation.slurm.read.states import job_state
from federation.slurm.records import Gpus, JobState
from tenants.errors import Refused

MOST_JSON_BYTES = 200 * 10**6
MOST_OF_A_KIND = 10**8  # GPUs or CPUs, in one job

_STEP = re.compile(r"\d+(?:[_+]\d+)?(?:\.[a-zA-Z][\w+]*|[.,]\d+(?:\+\d*)?|\.\+)")
_LIKE_A_NUMBER = re.compile(r"\d+[.,]0+|[1-9]\d{0,2}[.,]\d{3}")


class Skip(StrEnum):
    STEP = "step"
    NEVER_RAN = "never_ran"
    UNFINISHED = "unfinished"
    OTHER_CLUSTER = "other_cluster"
    IMPORTED = "already_imported"
    METERED = "metered"


@dataclass(frozen=True, slots=True)
class Options:
    zone: ZoneInfo
    columns: str = ""
    date_order: str = ""
    repeated_hour: str = ""


class PastRun(NamedTuple):
    line: int
    job: int  # an array's id, for its tasks
    task: int | None
    raw_id: int | None  # unknown for an array's task, without JobIDRaw
    cluster: str
    account: str
    user: str
    partition: str
    qos: str
    nodes: str
    gpus: int
    gpu_model: str
    cpus: int
    seconds: int
    start: datetime
    end: datetime
    zone: str  # that its times were read in. Empty if they needed none
    node_failed: bool
    reservation: str


class Reader:
    """Yields each finished run, and counts the rest. A row that it can't be sure of refuses the file."""

    def __init__(self, file: Source, options: Options) -> None:
        self.file, self.options = file, options
        self.table = Table(file, options.columns)
        self.order = options.date_order
        self.skipped: Counter[Skip] = Counter()
        self.notes: dict[str, None] = {}
        self._plain_ids = self._owners = False  # whether a job's row has had either
        self._doubted: Row | None = None

    def __iter__(self) -> Iterator[PastRun]:
        self.file.seek(0)
        is_json = self.file.read(100).lstrip(b"\xef\xbb\xbf \r\n\t").startswith(b"{")
        for found in self._json() if is_json else self._rows():
            if isinstance(found, Skip):
                self.skipped[found] += 1
            elif max(found.gpus, found.cpus) > MOST_OF_A_KIND or not 0 < found.seconds < LONGEST:
                raise Refused(f"Job {found.job} is larger or longer than any job. {ORIGINAL}", "file")
            else:
                yield found

    def _json(self) -> Iterator[PastRun | Skip]:
        self.file.seek(0)
        if len(data := self.file.read(MOST_JSON_BYTES + 1)) > MOST_JSON_BYTES:
            raise Refused(f"JSON is read whole, so it may have 200 MB at most. {AGAIN}", "file")
        text = data.decode("utf-8-sig", "replace").replace("\\u0000", "").replace("\0", "")
        try:
            jobs = read_accounting(text)
            clusters = [str(entry.get("cluster") or "") for entry in entries(text, "jobs")]
        except (Unreadable, OSError) as error:
            raise Refused(f"That is not the output of sacct --json. {error}", "file") from None
        for line, (job, cluster) in enumerate(zip(jobs, clusters, strict=True), 1):
            if not job.started or (job.ended and not job.elapsed_seconds):
                yield Skip.NEVER_RAN
            elif not job.ended:
                yield Skip.UNFINISHED
            elif job.ended < job.started or not all(0 <= n < 2**32 for n in (job.id, job.root_id)):
                raise Refused(f"Job {job.id} ends before it starts, or has no id of Slurm's.", "file")
            else:
                yield PastRun(
                    *(line, job.root_id, job.array_task, job.id, cluster, job.account, job.user),
                    *(job.partition, job.qos, ",".join(job.nodes), job.gpus, job.gpu_model, job.cpus),
                    *(job.elapsed_seconds, job.started, job.ended, ""),
                    *(job.state is JobState.NODE_FAILED, job.reservation),
                )

    def _rows(self) -> Iterator[PastRun | Skip]:
        if not self.order:
            self.order = self._date_order()
        for line, named in self.table:
            row = Row(line, named)
            name = "jobid" if "jobid" in named else "jobidraw"
            timed = row.text("start") or row.text("end")
            if not named[name][:1].isdigit() and (not timed or name_of(named[name]) == name):
                continue  # blank, a total, or the header again
            if "start" not in named or not named.keys() & {"end", "elapsed", "elapsedraw"}:
                raise Refused(f"The file doesn't say when jobs ran: it needs Start and End. {AGAIN}", "file")
            yield self._run(row, name)
        if self._doubted and not self._plain_ids:
            self._doubted.refuse("jobid", f"could be a step, or a job's id saved as a number. {ORIGINAL}")
        if not self.table.headed and not self.table.stated:
            self.notes["The file has no header. It has the shape of Sonar's 32 columns, and was read so."] = (
                None
            )

    def _date_order(self) -> str:
        """The first date that can be read only one way settles it for the file."""
        for _, named in self.table:
            for text in (named.get(name, "") for name in ("start", "end", "submit")):
                if order := cells.date_order_of(text):
                    return order
                if text[:4].isdigit():
                    return ""
        return ""

    def _is_step(self, row: Row, name: str) -> bool:
        text = row.cells[name]
        telling = [row.cells[column] for column in OF_JOBS_ONLY if column in row.cells]
        if _LIKE_A_NUMBER.fullmatch(text):
            if not telling:
                self._doubted = self._doubted or row
            return not any(telling) or (self._plain_ids and text.endswith(".0"))
        if _STEP.fullmatch(text):
            return True
        if telling and not any(telling) and text.isdigit() and (len(telling) > 1 or self._owners):
            return True
        self._plain_ids = self._plain_ids or text.isdigit()
        self._owners = self._owners or any(telling)
        return False

    def _time(self, text: str) -> tuple[list[datetime], bool]:
        """What it can mean, and whether that rests on the zone."""
        printed = cells.printed_time(text, self.order)
        return cells.moments(printed, self.options.zone), printed.tzinfo is None

    def _span(self, row: Row, starts: list[datetime]) -> tuple[datetime, datetime, int]:
        """Its start, its end, and the seconds between them that it wasn't suspended."""
        ends, _ = row.read("end", self._time) or ([], False)
        roughly = int((ends[0] - starts[0]).total_seconds()) if ends else None
        elapsed = row.read("elapsedraw", lambda text: cells.whole(text, roughly))
        if elapsed is None:
            elapsed = row.read("elapsed", cells.duration)
        paused = 0
        if elapsed is None or len(starts) * len(ends) != 1:
            paused = (
                0 if not row.text("suspended").strip("0:") else row.read("suspended", cells.duration) or 0
            )
        if not ends and (elapsed is None or elapsed > LONGEST):
            row.refuse("start", f"has no end, and no elapsed time that can be right. {AGAIN}")
        spans = [(a, b) for a in starts for b in ends or [a + timedelta(seconds=(elapsed or 0) + paused)]]
        spans = [(a, b) for a, b in spans if a <= b]
        if not spans:
            row.refuse("end", "is before the job's start. Are the time zone and the date order right?")
        if elapsed is not None:
            misses = [abs((b - a).total_seconds() - elapsed - paused) for a, b in spans]
            spans = [span for span, miss in zip(spans, misses, strict=True) if miss == min(misses)]
        if len(spans) > 1 and not self.options.repeated_hour:
            row.refuse(
                "start" if len(starts) > 1 else "end",
                f"is in the hour that {self.options.zone} repeats, and Elapsed doesn't say which. "
                "Run sacct with SLURM_TIME_FORMAT=%s, or choose with --repeated-hour first or second.",
            )
        start, end = spans[-1 if self.options.repeated_hour == "second" else 0]
        length = int((end - start).total_seconds())
        if elapsed is not None and abs(length - elapsed) == 3600 and not row.text("suspended").strip("0:"):
            self.notes["Some jobs' times are an hour off their Elapsed. Is the time zone right?"] = None
        elif elapsed is not None and elapsed > length + 3600:
            row.refuse("end", f"is {length} s after the start, but the job ran {elapsed} s. {ORIGINAL}")
        return start, end, max(0, length - paused) if elapsed is None else elapsed

    def _resources(self, row: Row) -> tuple[Gpus, int]:
        source = "alloctres" if "alloctres" in row.cells else "reqtres"
        held, cpus = row.read(source, allocation) or (gpus.NO_GPUS, 0)
        if not held.count:
            held = gpus.total(row.read("allocgres", gpus.in_gres) or ())
        cpus = cpus or row.read("alloccpus", cells.whole) or row.read("ncpus", cells.whole) or 0
        if not (held.count or cpus):
            self.notes["Some jobs name no GPUs or CPUs, so they add no usage until a file does."] = None
        elif not row.cells.keys() & {"alloctres", "allocgres"}:
            counted = "what jobs asked for" if "reqtres" in row.cells else "CPUs, and no GPUs"
            self.notes[f"The file has no AllocTRES, so it counts {counted}."] = None
        return held, cpus

    def _run(self, row: Row, name: str) -> PastRun | Skip:
        if self._is_step(row, name):
            return Skip.STEP
        state = job_state((row.text("state").upper().rstrip("+"),))
        if not row.text("start") or state is JobState.PENDING or row.text("nodelist") == "None assigned":
            return Skip.NEVER_RAN
        if not row.text("end") and ("end" in row.cells or state.holds_resources):
            return Skip.UNFINISHED
        for column in ("jobid", "jobidraw", "account", "alloctres"):
            if row.text(column).endswith("+"):
                row.refuse(column, f"was cut to the width of its column. {AGAIN}")
        starts, local = row.read("start", self._time) or ([], False)
        start, end, seconds = self._span(row, starts)
        submitted = row.read("submit", self._time)
        if submitted and start < submitted[0][0] <= end:
            # A resized job has a record for each size. The later ones keep its start, and count from it.
            start, seconds = submitted[0][0], seconds - int((submitted[0][0] - start).total_seconds())
        if seconds <= 0:
            return Skip.NEVER_RAN
        if end > datetime.now(UTC) + timedelta(hours=1):
            row.refuse("end", "is in the future. Give the cluster's own time zone with --zone.")
        held, cpus = self._resources(row)
        job, task, raw_id = row.ids(name)
        where = (row.text("partition"), row.text("qos"), row.text("nodelist"))
        whose = (row.text("cluster"), row.cells.get("account", ""), row.text("user"))
        used = (held.count, held.model, cpus, seconds, start, end)
        how = (self.options.zone.key * local, state is JobState.NODE_FAILED, row.text("reservation"))
        return PastRun._make((row.line, job, task, raw_id, *whose, *where, *used, *how))
