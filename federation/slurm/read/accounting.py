"""Each run of a job, from `sacct --parsable2` or `sacct --json`."""

import re
from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, tzinfo

from federation.slurm.read import gpus, tres, values
from federation.slurm.read.answers import Entry, Row, entries, is_json, reading, rows
from federation.slurm.read.states import job_state
from federation.slurm.records import Job, JobState

# The first and last are never a user's text, so that nothing blurs where a record ends.
SACCT_FIELDS = (
    "JobIDRaw",
    "JobID",
    "JobName",
    "Comment",
    "WorkDir",
    "Account",
    "User",
    "Partition",
    "QOS",
    "Reason",
    "Submit",
    "Start",
    "End",
    "ElapsedRaw",
    "Suspended",
    "TimelimitRaw",
    "ExitCode",
    "AllocTRES",
    "ReqTRES",
    "NodeList",
    "State",
)

# 12, an array's task 12_3 or its waiting tasks 12_[4-9%2], or part of a heterogeneous job 12+1
_JOB_ID = re.compile(r"(?P<base>\d+)(?:(?P<array>_(?:(?P<task>\d+)|\[.*))|\+(?P<offset>\d+))?")
_STEP_ID = re.compile(r"\d+(?:[_+]\d+)?\..+")


def read_accounting(text: str, *, columns: Sequence[str] | None = None, zone: tzinfo = UTC) -> list[Job]:
    """One job for each run. `columns` stands in for a missing header; `zone` is the clock of ISO times."""
    with reading("its accounting"):
        if columns is None and is_json(text):
            return [_one_size(_read_entry(entry)) for entry in entries(text, "jobs")]
        table = rows(text, needs=("jobid", "state"), columns=columns)
        return [_one_size(_read_row(row, zone)) for row in table if not _STEP_ID.fullmatch(row["jobid"])]


def _one_size(job: Job) -> Job:
    """A resized job has a record for each size. The later ones keep its start, and count from it."""
    if job.state is JobState.RUNNING and job.ended:
        job = replace(job, state=JobState.RESIZED)
    if job.started and job.submitted and job.started < job.submitted <= (job.ended or job.submitted):
        earlier = int((job.submitted - job.started).total_seconds())
        job = replace(job, started=job.submitted, elapsed_seconds=max(0, job.elapsed_seconds - earlier))
    return job


def _read_row(row: Row, zone: tzinfo) -> Job:
    if not (job_id := _JOB_ID.fullmatch(row["jobid"])):
        raise ValueError(f"{row['jobid'][:80]!r} is not a job id")
    state = job_state((row["state"],))
    nodes = values.node_names(row.get("nodelist"))
    started = values.printed_moment(row.get("start", ""), zone)
    ended = values.printed_moment(row.get("end", ""), zone)
    # A job that is cancelled while waiting may show Start = End, but never any nodes.
    never_ran = not nodes if "nodelist" in row else state is JobState.CANCELLED and started == ended
    if never_ran or state is JobState.PENDING:
        started = None
    resources = (started and row.get("alloctres")) or row.get("reqtres", "")
    amounts = tres.amounts(resources)
    job_gpus = gpus.in_tres(resources)
    elapsed = values.count(row.get("elapsedraw", "")) or values.seconds(row.get("elapsed", "")) or 0
    exit_code, signal = values.exit_status(row.get("exitcode"))
    return Job(
        id=int(row.get("jobidraw") or int(job_id["base"]) + int(job_id["offset"] or 0)),
        array_id=int(job_id["base"]) if job_id["array"] else None,
        array_task=int(job_id["task"]) if job_id["task"] else None,
        name=row.get("jobname", ""),
        account=row.get("account", ""),
        user=row.get("user", ""),
        partition=row.get("partition", ""),
        qos=row.get("qos", ""),
        comment=row.get("comment", ""),
        state=state,
        reason=values.reason(row.get("reason")),
        submitted=values.printed_moment(row.get("submit", ""), zone),
        started=started,
        ended=ended,
        elapsed_seconds=elapsed if started else 0,
        suspended_seconds=values.seconds(row.get("suspended", "")) or 0,
        minutes=values.count(row.get("timelimitraw", "")) or values.minutes(row.get("timelimit", "")),
        exit_code=exit_code,
        signal=signal,
        preempted=state is JobState.PREEMPTED,
        gpus=job_gpus.count,
        gpu_model=job_gpus.model,
        cpus=values.count(amounts.get("cpu") or row.get("reqcpus", "")) or 0,
        node_count=len(nodes) or values.count(amounts.get("node") or row.get("reqnodes", "")) or 0,
        nodes=nodes,
        directory=row.get("workdir", ""),
    )


def _read_entry(entry: Entry) -> Job:
    state = job_state(values.words(entry["state"]["current"]))
    times = entry["time"]
    nodes = values.node_names(entry["nodes"])
    started = values.moment(times["start"]) if nodes and state is not JobState.PENDING else None
    resources = tres.from_json((started and entry["tres"]["allocated"]) or entry["tres"]["requested"])
    amounts = tres.amounts(resources)
    job_gpus = gpus.in_tres(resources)
    array_id = values.number(entry["array"]["job_id"]) or None
    exit_code, signal = values.exit_status(entry["exit_code"])
    return Job(
        id=int(entry["job_id"]),
        array_id=array_id,
        array_task=values.number(entry["array"]["task_id"]) if array_id else None,
        name=values.string(entry["name"]),
        account=values.string(entry["account"]),
        user=values.string(entry["user"]),
        partition=values.string(entry["partition"]),
        qos=values.string(entry["qos"]),
        comment=values.string(entry["comment"].get("job")),
        state=state,
        reason=values.reason(entry["state"].get("reason")),
        submitted=values.moment(times["submission"]),
        started=started,
        ended=values.moment(times["end"]),
        elapsed_seconds=(values.number(times["elapsed"]) or 0) if started else 0,
        suspended_seconds=values.number(times["suspended"]) or 0,
        minutes=values.number(times["limit"]),
        exit_code=exit_code,
        signal=signal,
        preempted=state is JobState.PREEMPTED,
        gpus=job_gpus.count,
        gpu_model=job_gpus.model,
        cpus=values.count(amounts.get("cpu", "")) or 0,
        node_count=len(nodes) or values.count(amounts.get("node", "")) or 0,
        nodes=nodes,
        directory=values.string(entry.get("working_directory")),
    )
