"""Other projects' recordings. The expected values were drawn from them with awk and plain JSON queries."""

import json
from collections import Counter
from datetime import UTC, datetime
from fnmatch import fnmatch
from pathlib import Path
from zoneinfo import ZoneInfo

import pytest

from federation.slurm.errors import Unreadable
from federation.slurm.read.accounting import read_accounting
from federation.slurm.read.config import read_config, read_partitions
from federation.slurm.read.jobs import read_queue
from federation.slurm.read.nodes import read_nodes
from federation.slurm.read.policy import read_associations, read_qos, read_user_accounts
from federation.slurm.read.reservations import read_reservations
from federation.slurm.records import Gpus, HeldGpus, Job, JobState, Qos, UserAccount

DATA = Path(__file__).parents[3].parent / "shared" / "data" / "slurm"
pytestmark = pytest.mark.skipif(not DATA.is_dir(), reason="the recordings in ../shared/data/slurm are absent")

V2405, V2411 = "slurm-web/24.05-v0.0.41/", "slurm-web/24.11-v0.0.42/"
V2505, V2511 = "slurm-web/25.05-v0.0.43/", "slurm-web/25.11-v0.0.44/"

NOT_READ = {
    "*/LICENSE": "not a recording",
    "*/SOURCE.md": "not a recording",
    "*/status.json": "an index of HTTP statuses",
    "conf-topograph/*.conf": "topology files, not a command's output",
    "*/slurm-accounts.json": "the driver finds accounts through their associations",
    "rivos/license_out.json": "the driver lists no licences",
    "rivos/*_fallback.txt": "custom format strings; the driver asks squeue and sinfo for JSON",
    "rivos/sacctmgr.txt": "a custom format with no header",
    "gcm/sample-sinfo-output.txt": "sinfo as text; the driver asks for JSON",
    "gcm/sample-squeue-output.txt": "squeue as text with no header; the driver asks for JSON",
    "sonar/node_output.txt": "a custom sinfo format with no header",
    "sonar/partition_output.txt": "a custom sinfo format with no header",
    "sonar/scontrol_resource1.txt": "scontrol show job, which the driver doesn't run",
}
READ: set[str] = set()


def recordings(cases):
    """Run a test on the text of each file, with its expected value, and count the files as read."""
    READ.update(cases)
    return pytest.mark.parametrize(("text", "expected"), cases.items(), ids=list(cases), indirect=["text"])


@pytest.fixture
def text(request):
    return (DATA / request.param).read_text()


def at(epoch):
    return datetime.fromtimestamp(epoch, UTC)


def test_every_file_is_read_or_has_a_reason_not_to_be():
    files = {str(path.relative_to(DATA)) for path in DATA.rglob("*") if path.is_file()}
    excused = {name for name in files if any(fnmatch(name, pattern) for pattern in NOT_READ)}
    assert files - excused == READ


@recordings(
    {
        # States, CPUs, the jobs that never started, and the GPUs of those that asked for any
        V2405 + "slurm-jobs.json": (
            {"timeout": 1, "completed": 8, "failed": 1, "running": 3, "pending": 1},
            409,
            {649730},
            {},
        ),
        V2411 + "slurm-jobs.json": (
            {"cancelled": 2, "timeout": 1, "completed": 3, "failed": 1, "running": 7, "pending": 2},
            405,
            {6369, 6370},
            {6355: (1, ""), 6356: (2, "")},
        ),
        V2505 + "slurm-jobs.json": (
            {"cancelled": 5, "timeout": 1, "completed": 4, "failed": 1, "running": 6, "pending": 2},
            1209,
            {2195, 3575, 4320, 4741, 4743},
            {4728: (4, ""), 4729: (1, "h100")},
        ),
        V2511 + "slurm-jobs.json": (
            {"cancelled": 1, "timeout": 1, "completed": 7, "failed": 1, "running": 4, "pending": 1},
            157,
            {5750},
            {5736: (4, "")},
        ),
    }
)
def test_a_queue_is_read(text, expected):
    jobs = read_queue(text)
    assert (
        Counter(job.state for job in jobs),
        sum(job.cpus for job in jobs),
        {job.id for job in jobs if not job.started},
        {job.id: (job.gpus, job.gpu_model) for job in jobs if job.gpus},
    ) == expected
    assert all(bool(job.ended) == job.state.ended for job in jobs)
    assert [(job.exit_code, job.signal) for job in jobs if job.state is JobState.FAILED] == [(1, 0)]
    assert [(job.exit_code, job.signal) for job in jobs if job.state is JobState.TIMEOUT] == [(0, 15)]


@recordings(
    {
        V2405 + "slurm-job-gpus-multi-types.json": (4, 1, "h100", [("gpu1", 1, (0,))]),
        V2411 + "slurm-job-gpus-multi-types.json": (6356, 2, "", [("ia1", 2, (0, 2))]),
        V2411 + "slurm-job-gpus-pending.json": (6376, 6, "", []),
        V2411 + "slurm-job-gpus-per-task.json": (6383, 4, "", [("ia1", 4, (0, 1, 2, 3))]),
        V2505 + "slurm-job-gpus-per-socket.json": (4755, 2, "h100", [("gpu1", 2, (0, 1))]),
        V2505 + "slurm-job-gpus-multi-nodes.json": (
            4746,
            8,
            "h100",
            [("gpu1", 4, (0, 1, 2, 3)), ("gpu2", 4, (0, 1, 2, 3))],
        ),
        V2511 + "slurm-job-gpus-multi-types.json": (4716, 1, "h100", [("gpu1", 1, (0,))]),
    }
)
def test_gpus_are_counted_where_the_tres_lacks_them(text, expected):
    [job] = read_queue(text)
    assert (job.id, job.gpus, job.gpu_model) == expected[:3]
    assert job.held == tuple(HeldGpus(*share) for share in expected[3])


@recordings({"rivos/squeue_out.json": (26515966, 58948420)})
def test_plain_and_wrapped_numbers_are_read_alike(text, expected):
    running, waiting = read_queue(text)
    assert (running.id, waiting.id) == expected
    assert running == Job(
        id=26515966,
        name="job_name",
        account="account1",
        user="bkd",
        partition="hw-l",
        qos="normal",
        state=JobState.RUNNING,
        submitted=at(1684114900),
        started=at(1684114921),
        minutes=30240,
        cpus=1,
        memory_mb=64000,
        billing=1,
        node_count=1,
        nodes=("cs75",),
        directory="/somedir/on/nfs",
        stdout="/nfs/user/stdout.log",
        stderr="/nfs/user/stderr.log",
    )
    assert (waiting.array_id, waiting.array_task) == (58948420, None)
    assert (waiting.state, waiting.reason, waiting.started) == ("pending", "Dependency", None)


H100 = (Gpus(4, "h100"),)
MIXED = (Gpus(2, "h100"), Gpus(4, "h200"))


@recordings(
    {
        # States, CPUs, and each GPU node's GPUs with the number in use
        "rivos/sinfo_out.json": ({"up": 3, "down": 1}, 256, {}),
        V2405 + "slurm-nodes.json": ({"up": 100}, 6400, {}),
        V2405 + "slurm-node-draining.json": ({"draining": 1}, 64, {}),
        V2405 + "slurm-node-with-gpus-model-allocated.json": ({"up": 1}, 32, {"gpu1": (H100, 4)}),
        V2411 + "slurm-node-down.json": ({"down": 1}, 64, {}),
        V2411 + "slurm-nodes.json": (
            {"up": 4, "down": 1, "draining": 1},
            320,
            {"ia1": (MIXED, 0), "ia2": (MIXED, 0)},
        ),
        V2505 + "slurm-nodes.json": (
            {"up": 4, "down": 1, "draining": 1},
            320,
            {"gpu1": (H100, 0), "gpu2": (H100, 0)},
        ),
        V2511 + "slurm-node-with-gpus-model-mixed.json": ({"up": 1}, 32, {"gpu1": (H100, 1)}),
        V2511 + "slurm-nodes.json": (
            {"up": 6, "down": 1, "draining": 1},
            384,
            {"gpu1": (H100, 0), "gpu2": (H100, 0), "gpu3": ((Gpus(4),), 0), "gpu4": ((Gpus(4),), 0)},
        ),
    }
)
def test_nodes_are_read(text, expected):
    nodes = read_nodes(text)
    assert (
        Counter(node.state for node in nodes),
        sum(node.cpus for node in nodes),
        {node.name: (node.gpus, node.gpus_used) for node in nodes if node.gpus},
    ) == expected


@recordings(
    {
        # Id, array task, state, start, seconds, GPUs, nodes and exit code
        "sarc/slurm_21_8_8.json": (55978384, None, "requeued", 1673275023, 86301, 1, 1, 0),
        "sarc/slurm_22_5_9.json": (20247445, 100, "failed", 1693740641, 124403, 16, 4, 0),
        "sarc/slurm_23_2_6.json": (4, None, "running", 1613725209, 83853331, 2, 1, 0),
        "sarc/slurm_23_11_5.json": (4, None, "running", 1613725209, 102228976, 2, 1, 0),
        V2405 + "slurmdb-job-gpus-completed.json": (10, None, "completed", 1762529655, 30, 0, 1, 0),
        V2411 + "slurmdb-job-gpus-completed.json": (6372, None, "completed", 1762788890, 30, 0, 1, 0),
        V2411 + "slurmdb-job-timeout.json": (6357, None, "timeout", 1762788766, 65, 0, 1, 0),
        V2505 + "slurmdb-job-failed.json": (4732, None, "failed", 1762788999, 2, 0, 1, 1),
        V2505 + "slurmdb-job-gpus-completed.json": (4747, None, "completed", 1762789129, 31, 0, 1, 0),
        V2511 + "slurmdb-job-gpus-completed.json": (5141, None, "completed", 1762784359, 31, 0, 1, 0),
    }
)
def test_accounting_json_is_read(text, expected):
    [job] = read_accounting(text)
    assert (job.id, job.array_task, job.state, job.started.timestamp()) == expected[:4]
    assert (job.elapsed_seconds, job.gpus, len(job.nodes), job.exit_code) == expected[4:]
    assert (job.ended is None) == (job.state is JobState.RUNNING)


@recordings(
    {
        V2505 + "slurmdb-job-unfound.json": [],
        "gcm/sample-sacct-output.txt": [],
        "gcm/sample-sacct-running-output.txt": [],
    }
)
def test_accounting_with_nothing_or_only_steps_has_no_jobs(text, expected):
    assert read_accounting(text) == expected


@recordings(
    {
        "gcm/sample-sacct-multiple-multiline.txt": [
            (201729, "failed", 6, 1024, 128, 79396, 10080, "/home/test_user/project"),
            *[(201844, "requeued", 0, 256, 32, 87356, 4320, "/home/test_user/cluster/project")] * 3,
        ]
    }
)
def test_records_that_span_lines_are_rejoined(text, expected):
    assert [
        (j.id, j.state, j.exit_code, j.gpus, len(j.nodes), j.elapsed_seconds, j.minutes, j.directory)
        for j in read_accounting(text)
    ] == expected


@recordings(
    {
        "gcm/sample-sacct-output-midnight-edge-case.txt": {
            "cancelled": 24,
            "completed": 18,
            "failed": 259,
            "out_of_memory": 2,
            "requeued": 2,
            "timeout": 1,
        }
    }
)
def test_local_times_become_utc(text, expected):
    jobs = read_accounting(text, zone=ZoneInfo("America/Los_Angeles"))
    assert Counter(job.state for job in jobs) == expected
    assert jobs[0].ended == datetime(2021, 4, 8, 6, 59, 38, tzinfo=UTC)
    assert [job.started for job in jobs if job.id == 39425565] == [None]


@recordings(
    {
        "sonar/sacct_output.txt": {
            "cancelled": 5,
            "completed": 49,
            "failed": 2,
            "pending": 31,
            "running": 32,
            "timeout": 3,
        }
    }
)
def test_accounting_without_a_header_is_read_by_given_columns(text, expected):
    columns = (DATA / "sonar/SOURCE.md").read_text().split()[-1].split("|")
    jobs = read_accounting(text, columns=columns)
    assert Counter(job.state for job in jobs) == expected
    assert sum(job.gpus * job.elapsed_seconds for job in jobs) == 3360033
    assert sum(job.started is None for job in jobs) == 35
    assert [(job.gpus, job.gpu_model) for job in jobs[:2]] == [(1, "a100"), (4, "a100_80")]


STUDY = Qos(
    name="study",
    priority=100,
    max_minutes=480,
    flags=frozenset({"OverPartQOS"}),
    limits={
        "GrpTRES": "node=50",
        "GrpJobs": "60",
        "MaxTRES": "cpu=128",
        "MaxTRESPU": "cpu=128,mem=65536",
        "MaxTRESPA": "cpu=196,mem=131072",
        "MaxJobsPU": "10",
        "MaxSubmitJobsPU": "20",
        "MaxSubmitJobsPA": "30",
    },
)


@recordings(
    {
        V2411 + "slurm-qos.json": [Qos(name="normal")],
        V2505 + "slurm-qos.json": [Qos(name="normal"), STUDY],
        V2511 + "slurm-qos.json": [Qos(name="normal"), STUDY],
    }
)
def test_qos_json_is_read(text, expected):
    assert read_qos(text) == expected


@recordings(
    {
        V2405 + "slurm-qos.json": {"normal": 0, "critical": 200},
        "gcm/sample-sacctmgr-qos.txt": {
            "normal1": 0,
            "normal2": 1,
            "normal3": 100,
            "normal4": 10,
            "normal5": 10,
        },
    }
)
def test_each_qos_has_its_priority(text, expected):
    assert {qos.name: qos.priority for qos in read_qos(text)} == expected


@recordings({"gcm/sample-sacctmgr-qos.txt": {"MaxTRESPU": "cpu=512,gres/gpu=16,mem=3600G"}})
def test_qos_text_has_only_the_limits_that_are_set(text, expected):
    assert read_qos(text)[2] == Qos(
        name="normal3",
        priority=100,
        preempts=frozenset({"lowest"}),
        flags=frozenset({"OverPartQOS"}),
        limits=expected,
    )


@recordings(
    {
        V2405 + "slurmdb-associations.json": {"normal", "study"},
        V2411 + "slurmdb-associations.json": {"normal"},
        V2505 + "slurmdb-associations.json": {"normal", "study"},
        V2511 + "slurmdb-associations.json": {"normal", "study"},
    }
)
def test_association_json_is_read(text, expected):
    associations = read_associations(text)
    assert len(associations) == 18
    assert {each.account: each.parent for each in associations if not each.user} == {
        "root": "",
        **dict.fromkeys(["admin", "biology", "physic", "scientists"], "root"),
        **dict.fromkeys(["acoustic", "optic"], "physic"),
    }
    assert all(each.qos == expected and not each.limits for each in associations)


@recordings(
    {
        "gcm/sample-sacctmgr-user-info.txt": [
            "everyone",
            "test_account1",
            "test_account2",
            "fair-sc-researchers",
            "nuclide",
        ]
    }
)
def test_a_users_accounts_are_read(text, expected):
    assert read_user_accounts(text) == [
        UserAccount("test_user1", account, "test_account1") for account in expected
    ]


@recordings(
    {
        V2405 + "slurm-partitions.json": {
            "batch": (512, None),
            "debug": (19, 60),
            "interactive": (1, 10),
            "ia": (40, 10),
        },
        V2411 + "slurm-partitions.json": {"standard": (4, 120), "ia": (2, 120)},
        V2505 + "slurm-partitions.json": {"normal": (4, 120), "gpu": (2, 120)},
        V2511 + "slurm-partitions.json": {"normal": (4, 120), "gpu": (2, 120)},
        "gcm/sample-scontrol-output.txt": {
            "partition1": (3140, 4320),
            "partition2": (1469, 20160),
            "partition3": (3140, 4320),
        },
    }
)
def test_partitions_have_as_many_nodes_as_slurm_counts(text, expected):
    partitions = read_partitions(text)
    assert {each.name: (len(each.nodes), each.max_minutes) for each in partitions} == expected
    assert all(each.up and each.allowed_qos is None for each in partitions)


@recordings(
    {
        "gcm/sample-scontrol-show-config-output.txt": {
            "AccountingStorageEnforce": "associations,limits,qos,safe",
            "PreemptParameters": "",
            "PriorityFlags": "",
            "SLURM_VERSION": "23.02.2",
            "ConstrainDevices": "yes",
        }
    }
)
def test_the_configuration_is_read(text, expected):
    settings = read_config(text)
    assert len(settings) == 241
    assert expected.items() <= settings.items()


@recordings(
    {
        V2405 + "slurm-job-unfound.json": (read_queue, "Invalid job id"),
        V2405 + "slurm-jwt-missing-headers.txt": (read_queue, "Authentication failure"),
        V2411 + "slurm-jwt-invalid-token.json": (read_queue, "authentication error"),
        V2505 + "slurm-not-found.txt": (read_accounting, "Unable find requested URL"),
        V2511 + "slurm-jwt-expired-token.json": (read_queue, "authentication error"),
        V2511 + "slurm-jwt-missing-headers.txt": (read_nodes, "Authentication does not apply"),
        V2511 + "slurm-node-unfound.json": (read_nodes, "unexisting-node"),
    }
)
def test_an_error_report_raises_with_slurms_words(text, expected):
    read, words = expected
    with pytest.raises(Unreadable, match=words):
        read(text)


@recordings({str(path.relative_to(DATA)): None for path in sorted(DATA.glob("*/*/slurm-reservations.json"))})
def test_reservations_are_read_from_json(text, expected):
    listed, read = json.loads(text)["reservations"], read_reservations(text)
    assert [(r.name, len(r.nodes), r.ends.timestamp()) for r in read] == [
        (entry["name"], entry["node_count"], entry["end_time"]["number"]) for entry in listed
    ]
    assert all(r.accounts or r.users for r in read)
