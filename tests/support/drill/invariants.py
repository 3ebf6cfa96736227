"""What has to hold after the drill, by the word of Slurm, the engine, the clients and the jobs themselves.

Each check returns a line for the report.
"""

import re
import time
from collections import Counter, defaultdict
from datetime import UTC, datetime
from typing import NamedTuple

from inference.gateway import names
from inference.windows import Per
from tests.support.drill.load import TOKENS
from tests.support.drill.running import NODES, QUOTA

ATTEMPTS = """
    SELECT workload_id AS workload, number, a.state, cause, c.name AS cluster, slurm_job_id AS job,
        extract(epoch FROM a.created_at) AS created
    FROM scheduling_attempt a JOIN federation_cluster c ON c.id = cluster_id
"""
CUT_SHORT = ("cluster_lost", "node_failure")  # the causes for which a job may start again here


class Job(NamedTuple):
    cluster: str
    id: int
    account: str
    state: str
    gpus: int
    start: float
    end: float
    seconds: int


def accounted(drill):
    """Every job that Slurm gave GPUs, read without Moorage's driver."""
    fields = "Cluster,JobIDRaw,Account,State,AllocTRES,Start,End,ElapsedRaw"
    options = ("--allclusters", "--allusers", "--duplicates", "-nPX", "-S", "now-2hours", "-o", fields)
    env = drill.lab.daemons["lab"].env | {"SLURM_TIME_FORMAT": "%s"}
    jobs = []
    for line in drill.lab.run("sacct", *options, env=env).splitlines():
        cluster, job, account, state, resources, start, end, seconds = line.split("|")
        if resources and start.isdecimal():
            gpus = int(dict(pair.split("=") for pair in resources.split(","))["gres/gpu"])
            times = int(start), int(end) if end.isdecimal() else float("inf"), int(seconds)
            jobs.append(Job(cluster, int(job), account, state, gpus, *times))
    return jobs


def settled(drill, check):
    """The ledger follows a moment behind. If it never agrees, the last difference is the failure."""
    failures = []

    def holds():
        try:
            return check(drill)
        except AssertionError as failure:
            failures[:] = [failure]
        return None

    try:
        return drill.until(holds, check.__name__, pause=1)
    except AssertionError as gave_up:
        raise failures[0] from gave_up


def no_gpu_is_held(drill):
    for name in NODES:
        assert drill.lab.run("squeue", "--all", "-h", on=name) == ""
        # Not AllocTRES, in which Slurm 22.05 can show a GPU on an idle node after the controller's restart.
        nodes = drill.lab.run("scontrol", "--details", "show", "nodes", on=name)
        assert re.findall(r"GresUsed=gpu:\w+:(\d+)", nodes) == ["0"] * len(NODES[name])
    assert drill.rows("SELECT id FROM scheduling_attempt WHERE ended_at IS NULL OR gpus_held > 0") == []
    return "No job is queued and no GPU is held."


def the_ledger_has_slurms_time(drill):
    jobs, slurms = accounted(drill), Counter()
    assert [job for job in jobs if job.end == float("inf")] == []
    for job in jobs:
        slurms[job.cluster, job.id] += job.gpus * job.seconds
    ours, waived = Counter(), Counter()
    for row in drill.rows("SELECT cluster, slurm_job_id, meter, quantity FROM tenants_usagerow"):
        if row["meter"] in ("gpu_seconds", "waived_gpu_seconds"):
            ours[row["cluster"], row["slurm_job_id"]] += row["quantity"]
        if row["meter"] == "waived_gpu_seconds":
            waived[row["cluster"], row["slurm_job_id"]] += row["quantity"]
    assert ours == slurms
    superseded = {(a["cluster"], a["job"]) for a in drill.rows(ATTEMPTS) if a["state"] == "superseded"}
    assert waived.keys() <= superseded
    return f"The ledger has Slurm's {slurms.total()} GPU-seconds, {waived.total():.0f} of them waived."


def each_workload_ended_once(drill):
    workloads = drill.rows("SELECT id, idempotency_key, state, reason FROM scheduling_workload")
    assert [workload for workload in workloads if workload["state"] != "succeeded"] == []
    by_key = {workload["idempotency_key"]: workload["id"] for workload in workloads}
    assert len(by_key) == len(workloads)
    assert drill.load.accepted.items() <= by_key.items()
    assert len(by_key) - len(drill.load.accepted) <= 1  # the last answer may have been lost

    attempts, starts = drill.rows(ATTEMPTS), Counter(drill.load.started())
    assert set(starts.values()) == {1}
    succeeded = [a for a in attempts if a["state"] == "succeeded"]
    assert sorted(a["workload"] for a in succeeded) == sorted(by_key.values())
    cut_short = [a for a in attempts if a["cause"] in CUT_SHORT]
    had_to, might = ({(a["workload"], str(a["number"])) for a in some} for some in (succeeded, cut_short))
    assert had_to <= starts.keys() <= had_to | might

    completed = Counter((job.cluster, job.id) for job in accounted(drill) if job.state == "COMPLETED")
    for attempt in cut_short:
        del completed[attempt["cluster"], attempt["job"]]
    assert completed == Counter((a["cluster"], a["job"]) for a in succeeded)
    return f"{len(workloads)} workloads succeeded, and {len(starts.keys() & might)} had started before."


def the_ledger_has_the_engines_tokens(drill):
    streams, engine = {stream.number: stream for stream in drill.load.streams}, drill.engine
    received = Counter(request["script"]["input"] for request in engine.requests)
    assert set(received.values()) == {1}
    booked = defaultdict(Counter)
    sums = """SELECT substr(source, 6) AS call, estimated, meter, sum(quantity)::int AS tokens
        FROM tenants_usagerow WHERE source LIKE 'call:%' GROUP BY 1, 2, 3 HAVING sum(quantity) <> 0"""
    for row in drill.rows(sums):
        booked[row["call"], row["estimated"]][row["meter"]] = row["tokens"]
    exact = {call: tokens for (call, estimated), tokens in booked.items() if not estimated}
    estimates = {call: tokens for (call, estimated), tokens in booked.items() if estimated}
    assert exact.keys().isdisjoint(estimates)

    numbers = {tokens["input_tokens"]: call for call, tokens in exact.items()}
    assert len(numbers) == len(exact)
    assert numbers.keys() <= received.keys()
    assert {tokens["output_tokens"] for tokens in exact.values()} == {TOKENS}
    whole = {stream.number: stream.call for stream in streams.values() if stream.whole}
    assert whole.items() <= numbers.items()

    # A request that was cut before its answer began has an id that its client never learnt.
    known = {stream.call for stream in streams.values() if stream.call}
    assert known <= {row["id"] for row in drill.rows("SELECT id FROM inference_call")}
    assert len(estimates.keys() - known) <= sum(not stream.call for stream in streams.values())
    cut = received.keys() - numbers.keys()
    assert engine.input == sum(numbers) + sum(cut)
    left_over, guessed = engine.output - TOKENS * len(exact), sum(estimates.values(), Counter())
    assert 0 <= left_over <= TOKENS * len(cut)
    assert guessed["output_tokens"] <= left_over + len(estimates)  # the closing chunk may count as a token
    return (
        f"{len(exact)} streams are booked exactly. {len(cut)} were cut after {left_over} tokens of output, "
        f"and {len(estimates)} flagged estimates have {guessed['output_tokens']}."
    )


def the_gateways_counters_are_the_ledgers(drill):
    redis, now = drill.site.redises.client, time.time()
    assert (redis.hgetall(names.LOAD), redis.hgetall(names.HELD), redis.xlen(names.USAGE)) == ({}, {}, 0)
    today = datetime.fromtimestamp(now, UTC).date()
    spent = f"SELECT coalesce(sum(milliunits), 0) FROM inference_call WHERE started_at >= '{today} 00:00Z'"
    counted = sum(map(int, redis.hvals(names.spent(Per.DAY, Per.DAY.number(now)))))
    assert counted == int(drill.site.databases.ask(spent))
    return "The gateways hold nothing, and their count of the day's spending is the ledger's."


def no_quota_was_passed(drill):
    """A share that was handed on may stay in use until the work that its cluster had by then has ended."""
    jobs = [job for job in accounted(drill) if "steady" in job.account]
    created = {(a["cluster"], a["job"]): a["created"] for a in drill.rows(ATTEMPTS)}
    handed_on = """SELECT subject, extract(epoch FROM at) AS at, details->'gpus' AS gpus
        FROM tenants_auditentry WHERE action = 'share.handed_on' AND subject NOT LIKE '%burst ceiling%'"""
    excused = []
    for share in drill.rows(handed_on):
        cluster = share["subject"].rpartition(" on ")[2]
        ends = [j.end for j in jobs if j.cluster == cluster and created[cluster, j.id] < share["at"]]
        excused.append((int(share["at"]), max(ends, default=0), share["gpus"]))
    in_use = {job.start: sum(j.gpus for j in jobs if j.start <= job.start < j.end) for job in jobs}
    allowed = {at: QUOTA + sum(gpus for since, end, gpus in excused if since <= at < end) for at in in_use}
    assert {at: gpus for at, gpus in in_use.items() if gpus > allowed[at]} == {}
    assert max(in_use.values()) >= QUOTA
    shares = sum(gpus for _, _, gpus in excused)
    return f"At most {max(in_use.values())} GPUs ran under the quota of {QUOTA}; {shares:.0f} were handed on."


INVARIANTS = [
    no_gpu_is_held,
    the_ledger_has_slurms_time,
    each_workload_ended_once,
    the_ledger_has_the_engines_tokens,
    the_gateways_counters_are_the_ledgers,
    no_quota_was_passed,
]
