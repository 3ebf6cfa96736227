"""A trace from a CSV file, or from what `sacct` prints."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial

from federation.slurm.errors import Unreadable
from federation.slurm.read import answers, gpus
from federation.slurm.read.accounting import read_accounting
from federation.slurm.records import Gpus
from scheduling.simulation import cells
from scheduling.simulation.table import Header, Row, decode, find_header, header_of, rows, spelled
from scheduling.simulation.trace import Job, Malformed, Trace
from tenants.tiers import Tier

UNITS = {"": 1, "s": 1, "sec": 1, "secs": 1, "seconds": 1, "min": 60, "minutes": 60, "h": 3600, "hours": 3600}
_ARRIVALS = "submittime submit submitted submittedat submittedtime submissiontime arrival arrivaltime"
_DURATIONS = {name + unit: n for name in ("duration", "runtime", "elapsed") for unit, n in UNITS.items()}
_LIMITS = {name + unit: n for name in ("timelimit", "limit", "walltime") for unit, n in UNITS.items()}
_DURATIONS = {"elapsedraw": 1, **_DURATIONS, "seconds": 1}
_LIMITS = {"timelimitraw": 60, **_LIMITS}
SPELLINGS = {
    "id": ["jobid", "id", "job", "jobidraw", "jobname"],
    "submitted": [name + unit for name in _ARRIVALS.split() for unit in ("", "s", "sec", "seconds")],
    "seconds": list(_DURATIONS),
    "start": ["start", "starttime", "started"],
    "end": ["end", "endtime", "ended", "finishtime"],
    "gpus": ["gpus", "numgpu", "numgpus", "gpunum", "ngpus", "gpucount", "gpu"],
    "alloctres": ["alloctres"],
    "reqtres": ["reqtres"],
    "gres": ["allocgres", "reqgres", "gres"],
    "gpu_model": ["gpumodel", "gputype"],
    "user": ["user", "username", "userid", "uid", "owner"],
    "account": ["tenant", "account", "vc", "project"],
    "cluster": ["cluster", "home"],
    "tier": ["tier"],
    "qos": ["qos"],
    "limit": list(_LIMITS),
}
EXPORT = "sacct -a -X -P -o JobID,User,Account,Submit,Start,Elapsed,Timelimit,AllocTRES"
NO_GPU, NEVER_RAN, REPEATED = "used no GPU", "never ran", "repeated an earlier row"
ONLY_STEPS = "had only steps in the file"
_STEP = re.compile(r"(\d+(?:[_+]\d+)?)\..+")


def _check(header: Header) -> None:
    has = header.columns.keys()
    if not has:
        raise Malformed(
            f"Line {header.line}: no header names a trace's columns, such as submit_time,duration,gpus. "
            "For sacct's output without its header, name them with --columns."
        )
    for what, name, present in (
        ("the time of submission", "submit_time", "submitted" in has),
        ("the run time", "duration", "seconds" in has or has >= {"start", "end"}),
        ("the GPUs", "gpus", has & {"gpus", "alloctres", "reqtres", "gres"}),
    ):
        if not present:
            from_sacct = header.delimiter.startswith("|")
            raise header.lacks(what, f"Export with `{EXPORT}`." if from_sacct else f"Name one {name}.")


def _in_tres(text: str) -> Gpus:
    try:
        return gpus.in_tres(text)
    except ValueError:
        raise ValueError("a list such as cpu=8,gres/gpu=1") from None


def _gpus(row: Row) -> Gpus:
    if "gpus" in row.columns:
        return Gpus(row.read("gpus", cells.count))
    column = "alloctres" if row.text("alloctres") else "reqtres"
    found = row.read(column, _in_tres)
    return found if found.count else gpus.total(gpus.in_gres(row.text("gres")))


def _tier(text: str) -> Tier | None:
    if not cells.is_unset(text) and text.lower() not in list(Tier):
        raise ValueError("guaranteed, flexible or reclaimable")
    return _tier_in(text)


def _tier_in(qos: str) -> Tier | None:
    return next((tier for tier in Tier if tier in qos.lower().split("_")), None)


def _seconds(row: Row) -> float:
    """0 for a job that never ran."""
    if "start" in row.columns and cells.is_unset(row.text("start")):
        return 0
    if "seconds" in row.columns:
        unit = _DURATIONS[spelled(row.columns["seconds"][1])]
        return row.read("seconds", partial(cells.duration, unit=unit))
    if cells.is_unset(row.text("end")):
        return 0
    if (seconds := row.read("end", cells.moment) - row.read("start", cells.moment)) < 0:
        raise row.mistake("the job ends before it starts.")
    return seconds


def _limit(row: Row) -> float:
    text = row.text("limit")
    if cells.is_unset(text) or text.lower() in ("unlimited", "partition_limit", "invalid"):
        return 0
    return row.read("limit", partial(cells.duration, unit=_LIMITS[spelled(row.columns["limit"][1])]))


def _job(row: Row) -> Job | str:
    """Or why the row is skipped."""
    found, seconds = _gpus(row), _seconds(row)
    if not seconds or not found.count:
        return NO_GPU if seconds else NEVER_RAN
    model = row.text("gpu_model")
    return Job(
        id=row.text("id") or f"line {row.line}",
        submitted=row.read("submitted", cells.moment),
        seconds=seconds,
        gpus=found.count,
        user=row.text("user"),
        account=row.text("account"),
        cluster=row.text("cluster"),
        gpu_model=(found.model if cells.is_unset(model) else model).lower(),
        tier=row.read("tier", _tier) or _tier_in(row.text("qos")),
        limit=_limit(row),
    )


def _from_table(text: str, columns: Sequence[str]) -> Iterator[Job | str]:
    header = header_of(columns, SPELLINGS, "|", 0) if columns else find_header(text, SPELLINGS)
    _check(replace(header, line=header.line or 1))
    from_sacct = header.delimiter.startswith("|") or "alloctres" in header.columns
    seen, stepped = set[tuple[str, str, str]](), set[str]()
    first_lines: dict[bool, int] = {}  # with a date, and with a number
    for row in rows(text, header):
        if from_sacct and (step := _STEP.fullmatch(row.text("id"))):
            stepped.add(step[1])
            continue
        # Exports of adjoining periods both hold a job that spans them.
        run = row.text("cluster"), row.text("id"), row.text("start") or row.text("submitted")
        found = REPEATED if from_sacct and row.text("id") and run in seen else _job(row)
        seen.add(run)
        if isinstance(found, Job):
            first_lines.setdefault(dated := cells.is_date(row.text("submitted")), row.line)
            if other := first_lines.get(not dated):
                value = f"{row.columns['submitted'][1]} is {row.text('submitted')!r}"
                raise row.mistake(f"{value}, but line {other} has {'a number' if dated else 'a date'} there.")
        yield found
    yield from [ONLY_STEPS] * len(stepped - {job_id for _, job_id, _ in seen})


def _from_json(text: str) -> Iterator[Job | str]:
    try:
        records = read_accounting(text)
    except Unreadable as error:
        raise Malformed(f"This is not the output of `sacct --json`. {error}") from None
    for record in records:
        if not (record.submitted and record.elapsed_seconds and record.gpus):
            yield NO_GPU if record.elapsed_seconds else NEVER_RAN
            continue
        yield Job(
            id=str(record.id),
            submitted=record.submitted.timestamp(),
            seconds=record.elapsed_seconds,
            gpus=record.gpus,
            user=record.user,
            account=record.account,
            gpu_model=record.gpu_model.lower(),
            tier=_tier_in(record.qos),
            limit=60 * (record.minutes or 0),
        )


def _gather(found: Iterable[Job | str]) -> Trace:
    jobs, skipped = list[Job](), Counter[str]()
    for each in found:
        if isinstance(each, str):
            skipped[each] += 1
        else:
            jobs.append(each)
    if not jobs:
        causes = "".join(f" {count} {cause}." for cause, count in skipped.items())
        raise Malformed(f"There is no job that ran on GPUs.{causes}")
    jobs.sort(key=lambda job: job.submitted)
    return Trace(tuple(replace(job, submitted=job.submitted - jobs[0].submitted) for job in jobs), skipped)


def read_trace(data: bytes, columns: Sequence[str] = ()) -> Trace:
    """`columns` stands in for the header of `sacct --noheader`."""
    text = decode(data)
    return _gather(_from_json(text) if answers.is_json(text) else _from_table(text, columns))
