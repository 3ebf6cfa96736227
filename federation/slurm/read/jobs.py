"""The controller's jobs, from `squeue --json`."""

import re
from datetime import datetime

from federation.slurm.read import gpus, tres, values
from federation.slurm.read.answers import Entry, entries, reading
from federation.slurm.read.states import job_state
from federation.slurm.records import Gpus, HeldGpus, Job, JobState

_WAITING = frozenset({JobState.PENDING, JobState.REQUEUED})
# A completing job has given its GPUs back, and lists only the nodes that are still cleaning up.
_HOLDING = frozenset({JobState.STARTING, JobState.RUNNING, JobState.SUSPENDED})
_NO_VAL16 = 0xFFFE


def read_queue(text: str) -> list[Job]:
    with reading("its queue"):
        return [_read_job(entry) for entry in entries(text, "jobs")]


def _read_job(entry: Entry) -> Job:
    state = job_state(values.words(entry["job_state"]))
    nodes = () if state in _WAITING else values.node_names(entry.get("nodes"))
    started, ended = _read_times(entry, state, has_nodes=bool(nodes))
    details = [detail or "" for detail in entry.get("gres_detail") or ()] if nodes else []
    job_gpus = _count_gpus(entry, details, allocated=bool(nodes))
    array_id = values.number(entry.get("array_job_id")) or None
    exit_code, signal = values.exit_status(entry.get("exit_code"))
    amounts = tres.amounts((nodes and entry.get("tres_alloc_str")) or entry.get("tres_req_str") or "")
    return Job(
        id=int(entry["job_id"]),
        array_id=array_id,
        array_task=values.number(entry.get("array_task_id")) if array_id else None,
        name=values.string(entry.get("name")),
        account=values.string(entry.get("account")),
        user=values.string(entry.get("user_name")),
        partition=values.string(entry.get("partition")),
        qos=values.string(entry.get("qos")),
        reservation=values.string(entry.get("resv_name")),
        comment=values.string(entry.get("comment")),
        state=state,
        reason=values.reason(entry.get("state_reason")),
        submitted=values.moment(entry.get("submit_time")),
        started=started,
        ended=ended,
        minutes=values.number(entry.get("time_limit")),
        exit_code=exit_code,
        signal=signal,
        preempted=state is JobState.PREEMPTED or bool(values.number(entry.get("preempt_time"))),
        gpus=job_gpus.count,
        gpu_model=job_gpus.model,
        cpus=values.number(entry.get("cpus")) or 0,
        memory_mb=tres.megabytes(amounts.get("mem", "")),
        billing=values.count(amounts.get("billing", "")) or 0,
        exclusive="none" in values.words(entry.get("shared"))
        or "true" in values.words(entry.get("exclusive")),
        tasks=_count_tasks(values.string(entry.get("array_task_string"))),
        throttle=values.number(entry.get("array_max_tasks")) or 0,
        node_count=values.number(entry.get("node_count")) or len(nodes),
        nodes=nodes,
        held=_held(nodes, details, job_gpus.count) if state in _HOLDING else (),
        directory=values.string(entry.get("current_working_directory")),
        stdout=values.string(entry.get("standard_output")),
        stderr=values.string(entry.get("standard_error")),
    )


def _count_tasks(indexes: str) -> int:
    """Slurm cuts a long list short, and then this is the least that there are."""
    spans = re.findall(r"(\d+)(?:-(\d+)(?::(\d+))?)?", indexes.partition("%")[0])
    return sum(len(range(int(a), int(b or a) + 1, int(step or 1) or 1)) for a, b, step in spans) or 1


def _read_times(entry: Entry, state: JobState, *, has_nodes: bool) -> tuple[datetime | None, datetime | None]:
    """The start and the end where they are facts. Slurm keeps its estimates in the same fields."""
    start, end = values.moment(entry.get("start_time")), values.moment(entry.get("end_time"))
    if state is JobState.COMPLETING:
        # On its way back into the queue, a job already shows estimates for its next run.
        return (None, None) if entry.get("restart_cnt") else (start, end)
    # A job that is cancelled while waiting gets start = end, but no nodes.
    return start if has_nodes else None, end if state.ended else None


def _count_gpus(entry: Entry, details: list[str], *, allocated: bool) -> Gpus:
    """Ask the best source first. Some sites keep GPUs, or only their models, out of the TRES."""
    tres = (allocated and entry.get("tres_alloc_str")) or entry.get("tres_req_str") or ""
    tracked = gpus.in_tres(tres)
    if tracked.model:
        return tracked
    other = gpus.total(group for detail in details for group in gpus.in_gres(detail))
    if not other.count:
        other = _requested(entry)
    return Gpus(tracked.count or other.count, other.model)


def _requested(entry: Entry) -> Gpus:
    """Several options may describe the same GPUs, so the largest counts rather than their sum."""
    largest = gpus.NO_GPUS
    for unit in ("job", "node", "task", "socket"):
        if request := entry.get(f"tres_per_{unit}"):
            each = gpus.total(gpus.in_gres(request))
            if (count := each.count * _how_many(entry, unit)) > largest.count:
                largest = Gpus(count, each.model)
    return largest


def _how_many(entry: Entry, unit: str) -> int:
    if unit == "job":
        return 1
    nodes = values.number(entry.get("node_count")) or 1
    if unit == "task":
        return values.number(entry.get("tasks")) or nodes
    if unit == "socket":
        sockets = values.number(entry.get("sockets_per_node")) or 1
        return nodes * (sockets if sockets < _NO_VAL16 else 1)
    return nodes


def _held(nodes: tuple[str, ...], details: list[str], count: int) -> tuple[HeldGpus, ...]:
    if not nodes or not count:
        return ()
    if len(details) == len(nodes) and any(details):
        shares = [
            HeldGpus(node, sum(group.count for group in gpus.in_gres(detail)), gpus.indexes_in_gres(detail))
            for node, detail in zip(nodes, details, strict=True)
        ]
    else:
        each, extra = divmod(count, len(nodes))
        shares = [HeldGpus(node, each + (place < extra), ()) for place, node in enumerate(nodes)]
    return tuple(share for share in shares if share.count)
