"""One sandbox joins another as a member, and all is done through the command."""

import json

import pytest

from tests.support.sandbox import running_sandbox
from tests.support.waiting import until

ALWAYS = "--from", "2020-01-01", "--to", "2090-01-01"


def join(box, name, other, token, *options):
    where = "--token-file", "-", "--secrets-dir", box.info["secrets_dir"]
    return box.run("cluster", "join", name, other.url, *where, *options, "--json", stdin=token)


def usage(box, workload):
    rows = box.json("usage", "export", *ALWAYS)
    fields = ("tenant", "cluster", "meter", "quantity", "slurm_job_id")
    return [tuple(row[name] for name in fields) for row in rows if row["workload"] == workload]


@pytest.mark.slow
@pytest.mark.timeout(1800)
def test_a_workload_submitted_to_one_runs_on_the_other_and_is_once_in_each_ledger():
    with running_sandbox() as home, running_sandbox() as partner:
        guest = partner.token("student@northfield.example", "northfield")
        researcher = home.token("researcher@aurora.example", "aurora")
        joined = join(home, "partner", partner, guest, "--open-to", "aurora")
        assert joined.returncode == 0, joined.stderr
        offered = json.loads(joined.stdout)
        assert (offered["state"], offered["gpus"]) == ("online", 24)  # 8 reserved, and a burst of 16
        back = join(partner, "home", home, researcher, "--open-to", "*")
        assert (back.returncode, "loop of federations" in back.stderr) == (1, True), back.stderr

        for name in home.info["clusters"]:
            home.json("cluster", "cordon", name, "--reason", "Only the member has room")
        script = '#!/bin/sh\n#SBATCH --gpus=2\necho "$MOORAGE_FROM_WORKLOAD in $PWD"\nsleep 8\n'
        ours = home.json("submit", "-", "--project", "imaging", token=researcher, stdin=script)["id"]
        assert home.workload_when(ours, "succeeded", "failed")["state"] == "succeeded"
        log = home.run("workload", "logs", ours, token=researcher).stdout
        (theirs,) = partner.json("workload", "list", token=guest)
        assert log.startswith(f"{ours} in /")
        assert log == f"{ours} in {theirs['attempts'][0]['directory']}\n"

        job, cluster = theirs["slurm_job_id"], theirs["cluster"]
        elapsed = partner.slurm(cluster, "sacct", "-X", "-n", "-P", "-j", str(job), "-o", "ElapsedRaw")
        seconds = 2 * int(elapsed)
        assert seconds >= 16
        expected = [("aurora", "partner", "gpu_seconds", seconds, job)]
        until(lambda: usage(home, ours) == expected, "the usage", explain=lambda: usage(home, ours))
        assert usage(partner, theirs["id"]) == [("northfield", cluster, "gpu_seconds", seconds, job)]

        submit = "submit", "--project", "imaging", "--gpus", 1, "--command", "sleep 900"
        long = home.json(*submit, token=researcher)["id"]
        home.workload_when(long, "running")
        partner.control("stop", "web")
        home.workload_when(long, "unknown")
        partner.control("start", "web")
        home.workload_when(long, "running")
        home.json("workload", "cancel", long, token=researcher)
        home.workload_when(long, "cancelled")
        states = sorted(row["state"] for row in partner.json("workload", "list", token=guest))
        assert states == ["cancelled", "succeeded"]
        assert usage(home, ours) == expected
