"""Real sbatch reads each header twice, as written and as Moorage hands it on, and then runs the job."""

import re
import subprocess
import time

import pytest

from scheduling.sbatch import Directive, ScriptError, read_job
from tests.scheduling.sbatch.recordings import needs_recordings, recorded_headers
from tests.support.stack import slurm_cluster

ACCEPTED = [
    "-J 'two words' -t 1:30 -N2 -c3",
    r'--job-name="a#b\"c" --time 2-3 # --nodes=3',
    "-Jattached -t5 -n2 -On4",
    "--job=prefix --cpus-per-t=2 --tasks-per-node=2 --time=1-2:03",
    "-t 5 -J first\n# a comment\n\n#SBATCH -t 1:2:3 -J last\n# SBATCH -N3\n  #SBATCH -N3",
    "-N1\n#SLURM -c 2\n#SBATCH--ntasks=1",
    "-J early\ntrue\n#SBATCH -J late -N3\n#SLURM -N3\ncat <<EOF\n#SBATCH --gpus=8\nEOF",
    "-t 0 --mem=1500k --tmp=1GB",
    "--mem-per-cpu=1G --mincpus=4 -N2",
    "-N3 -n2",
    "-n6 --ntasks-per-node=4",
    "-n6 --ntasks-per-node=4 --gpus-per-task=1",
    "-N2-3 --gres=gpu:2",
    "--gres=gpu:h100",
    "--gres=gpu:0",
    "--gpus=h100:12",
    "-G8 --gpus-per-node=4",
    "-G3 -N2",
    "-G6 --gpus-per-task=2",
    "--gres=gpu:2 --gpus-per-node=4",
    "--gpus-per-task=h100:2 -n3 -N1",
    "--gpus-per-task=2 --gpus-per-node=4 -n4",
    "--gpus-per-socket=3 --sockets-per-node=1",
    "--ntasks-per-gpu=2 -n4 -N1",
    "--ntasks-per-gpu=2 -N2",
    "--ntasks-per-gpu=1 --gres=gpu:4 -n2",
    "-n1 --ntasks-per-node=4 --gres=gpu:4",
    "--cpus-per-gpu=4 --mem-per-gpu=1G --gpus-per-node=2",
    "-w node[1-2] -x node3",
    "-a 1-7:3%2 --signal=B:usr1@30 --nice=5 -m block:cyclic --open-mode=append --no-requeue",
    "--begin=now --deadline=now+2days -t 9 --time-min=9 --switches=1@1:00 -d singleton",
]

REFUSED = [
    *("-J", "-J a b", "-J 'open", "--nod=2", "--requeue=1", "--exclusive user", "--nice 5", "-- -n2"),
    *("-t 1h", "-t 1:2:3:4", "--time=", "-t bad -t 5", "-t 5 --time-min=10", "--begin=soon"),
    *("-N3-2", "-n0", "-n=2", "-c0", "-N2 -n8 --ntasks-per-node=2", "-w node[1-2] -N1"),
    *("--mem=1.5G", "--mem=1GiB", "--mem=1G --mem-per-cpu=1G", "--mem-per-gpu=1G"),
    *("--gres=gpu=1", "--gres=GPU:1", "--gres=", "--gpus=gpu:1", "--gpus=h100:2 --gpus-per-node=2"),
    *("-G1 -N2", "-G7 --gpus-per-node=4", "-G8 --gpus-per-node=4 -N3", "-G8 --gpus-per-task=2 -n2"),
    *("--gpus-per-task=2", "--gpus-per-task=2 -N1-2", "--gpus-per-task=3 --gpus-per-node=4 -n1"),
    *("--gpus-per-socket=2", "--ntasks-per-gpu=2", "--ntasks-per-gpu=2 -n5", "-G2 --cpus-per-gpu=4 -c2"),
    *("--ntasks-per-gpu=2 -G2 --ntasks-per-node=4", "-a 5-1", "-a 1-5:0", "-a 1:2", "-d after:x"),
    "--ntasks-per-gpu=2 -N1-3",
    *("--signal=FOO", "--signal=USR1@70000", "--mail-type=foo", "--hint=foo", "-m sideways"),
    *("-C h100&&h100", "-C ((h100))", "-C [h100|h100]&[h100|h100]"),
]

RESIZED = [
    ("-N2 --gres=gpu:h100:8", 4),
    ("-N2 --gpus-per-node=8", 3),
    ("-N2 -n2 --ntasks-per-node=1 --gpus-per-node=8 --gpus-per-task=8", 1),
    ("-n4 --ntasks-per-node=2 --gpus-per-task=1", 6),
    ("-n2 --ntasks-per-gpu=2 --gres=gpu:1 --mem-per-gpu=1G", 0),
    ("--ntasks-per-node=1 --gres=gpu:8", 16),
    ("--ntasks-per-node=1 --gres=gpu:8", 11),
    ("--gres=gpu:8", 12),
    ("-N1-3 --gpus=8 --cpus-per-gpu=2", 2),
]

SITE_ONLY = re.compile(
    r"^#SBATCH (--(account|partition|qos|reservation|constraint|exclude|environment)|-[ApC])\b.*\n", re.M
)
# What the controller recorded of a request. GPUs are compared as allocated, since their model is stripped.
REQUESTED = (
    *("JobName", "TimeLimit", "TimeMin", "Nice", "Requeue", "CPUs/Task", "MinMemoryNode", "MinMemoryCPU"),
    *("MemPerTres", "CpusPerTres", "MinTmpDiskNode", "OverSubscribe", "ReqNodeList", "ExcNodeList"),
    *("NumNodes", "NumCPUs", "NtasksPerN:B:S:C", "ReqB:S:C:T", "ArrayTaskId", "Switches"),
)


class Lab:
    def __init__(self, cluster, folder):
        self.env, self.folder = cluster.env, folder

    def run(self, *command, script=None):
        return subprocess.run(
            command, input=script, env=self.env, cwd=self.folder, text=True, capture_output=True, timeout=60
        )

    def hold(self, script, *options):
        quiet = ("--parsable", "--hold", "--output=/dev/null", "--error=/dev/null")
        done = self.run("sbatch", *quiet, *options, script=script)
        assert done.returncode == 0, (script, options, done.stderr)
        return done.stdout.strip()

    def hold_spec(self, spec):
        fields = {"job-name": spec.name, "time": spec.minutes, "array": spec.array}
        fields |= {"nodelist": spec.nodelist, "exclude": spec.exclude}
        options = [f"--{name}={value}" for name, value in fields.items() if value]
        options += {True: ["--requeue"], False: ["--no-requeue"], None: []}[spec.requeue]
        return self.hold(spec.script, "--ignore-pbs", *options, *spec.options)

    def jobs(self):
        lines = self.run("scontrol", "--oneliner", "show", "job").stdout.splitlines()
        jobs = (dict(re.findall(r"([\w/:]+)=(.*?)(?= [A-Z][\w/:]*=|$)", line.strip())) for line in lines)
        return {job["JobId"]: job for job in jobs if "JobId" in job}

    def allocations(self, ids):
        """Each job's nodes, CPUs and GPUs, once it has run."""
        self.run("scontrol", "release", ",".join(ids))
        found = {}
        deadline = time.monotonic() + 60
        while missing := set(ids) - found.keys():
            assert time.monotonic() < deadline, f"never started: {missing}"
            time.sleep(0.2)
            for job_id, job in self.jobs().items():
                if job_id in missing and job["JobState"] != "PENDING":
                    tres = dict(item.split("=") for item in job.get("AllocTRES", job.get("TRES")).split(","))
                    found[job_id] = tuple(int(tres.get(name, 0)) for name in ("node", "cpu", "gres/gpu"))
        return found


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    with slurm_cluster(nodes=[(f"node{number}", "h100", 8) for number in range(1, 7)]) as cluster:
        lab = Lab(cluster, tmp_path_factory.mktemp("jobs"))
        partition = ("PartitionName=all", "Nodes=ALL", "Default=YES", "DefMemPerCPU=100")
        user = lab.run("id", "-un").stdout.strip()
        # Root has an association from the start.
        if user != "root":
            lab.run("sacctmgr", "-i", "add", "user", user, "account=root").check_returncode()
        lab.run("scontrol", "create", *partition).check_returncode()
        yield lab


def script_of(header):
    return f"#!/bin/sh\n#SBATCH {header}\ntrue\n"


def clock(minutes):
    if minutes is None:
        return "UNLIMITED"
    days, rest = divmod(minutes, 1440)
    return f"{f'{days}-' if days else ''}{rest // 60:02}:{rest % 60:02}:00"


def assert_allocated(shape, allocation, what):
    nodes, cpus, gpus = allocation
    assert shape.nodes <= nodes <= (shape.max_nodes or nodes), what
    if shape.exclusive:
        assert (cpus, gpus) == (64 * nodes, 8 * nodes), what
    elif nodes == shape.nodes:
        assert (cpus, gpus) == (shape.cpus, shape.gpus), what
    else:
        assert cpus >= shape.cpus, what
        assert gpus == shape.gpus or gpus == nodes * shape.gpus_per_node, what


def assert_read_alike(lab, scripts):
    specs = {script: read_job(script) for script in scripts}
    pairs = {script: (lab.hold(script), lab.hold_spec(spec)) for script, spec in specs.items()}
    jobs = lab.jobs()
    for script, pair in pairs.items():
        theirs, ours = ({key: jobs[job_id].get(key) for key in REQUESTED} for job_id in pair)
        assert ours == theirs, script
        assert theirs["JobName"] == (specs[script].name or "sbatch"), script
        assert theirs["TimeLimit"] == clock(specs[script].minutes), script
    allocations = lab.allocations([job_id for pair in pairs.values() for job_id in pair])
    for script, pair in pairs.items():
        for job_id in pair:
            assert_allocated(specs[script].shape, allocations[job_id], script)


@needs_recordings
def test_recorded_headers_get_what_sbatch_gives_them(lab):
    scripts = []
    for header in recorded_headers().values():
        header = re.sub(r"\b(v100|l40s):", "h100:", SITE_ONLY.sub("", header))
        # Six nodes of 64 CPUs can't hold the two largest.
        header = re.sub(r"--nodes=(512|24)\b", "--nodes=2", header).replace("per-task=36", "per-task=16")
        scripts.append(f"#!/bin/sh\n{header}\ntrue\n")
    assert_read_alike(lab, scripts)


def test_tricky_headers_get_what_sbatch_gives_them(lab):
    assert_read_alike(lab, map(script_of, ACCEPTED))


def test_a_new_number_of_gpus_is_what_slurm_allocates(lab):
    specs = [read_job(script_of(header), [Directive("gpus", str(gpus))]) for header, gpus in RESIZED]
    ids = [lab.hold_spec(spec) for spec in specs]
    allocations = lab.allocations(ids)
    assert [allocations[job_id][2] for job_id in ids] == [gpus for _, gpus in RESIZED]
    for job_id, spec in zip(ids, specs, strict=True):
        assert_allocated(spec.shape, allocations[job_id], spec.options)


@pytest.mark.parametrize("header", REFUSED)
def test_what_sbatch_refuses_is_refused_with_its_line(lab, header):
    assert lab.run("sbatch", "--test-only", script=script_of(header)).returncode != 0
    with pytest.raises(ScriptError, match=r"^Line 2: "):
        read_job(script_of(header))
