import random
from datetime import UTC, datetime

import pytest

from federation.slurm.errors import Unreadable
from federation.slurm.read.accounting import SACCT_FIELDS, read_accounting
from federation.slurm.records import Job, JobState

TOKEN = "|3f9a1c77|"
RUN = {
    "JobIDRaw": "13",
    "JobID": "5_0",
    "JobName": "train",
    "Comment": "tag",
    "WorkDir": "/home/ada",
    "Account": "vision",
    "User": "ada",
    "Partition": "gpu",
    "QOS": "burst",
    "Reason": "None",
    "Submit": "100",
    "Start": "200",
    "End": "260",
    "ElapsedRaw": "41",
    "Suspended": "00:00:19",
    "TimelimitRaw": "5",
    "ExitCode": "3:0",
    "AllocTRES": "billing=4,cpu=2,gres/gpu:h100=4,gres/gpu=4,mem=200M,node=2",
    "ReqTRES": "billing=3,cpu=1,gres/gpu=3,mem=100M,node=1",
    "NodeList": "n[1-2]",
    "State": "FAILED",
}
WAITING = {"Start": "Unknown", "End": "Unknown", "AllocTRES": "", "NodeList": "None assigned"}


def table(*changes, fields=SACCT_FIELDS, delimiter=TOKEN):
    lines = [fields, *([(RUN | change)[field] for field in fields] for change in changes)]
    return "".join(delimiter.join(line) + "\n" for line in lines)


def test_the_fields_asked_for_fill_the_record():
    assert read_accounting(table({})) == [
        Job(
            id=13,
            array_id=5,
            array_task=0,
            name="train",
            account="vision",
            user="ada",
            partition="gpu",
            qos="burst",
            comment="tag",
            state=JobState.FAILED,
            submitted=datetime.fromtimestamp(100, UTC),
            started=datetime.fromtimestamp(200, UTC),
            ended=datetime.fromtimestamp(260, UTC),
            elapsed_seconds=41,
            suspended_seconds=19,
            minutes=5,
            exit_code=3,
            gpus=4,
            gpu_model="h100",
            cpus=2,
            node_count=2,
            nodes=("n1", "n2"),
            directory="/home/ada",
        )
    ]


def test_a_header_alone_means_no_jobs():
    assert read_accounting(table()) == []


def test_each_run_of_a_requeued_job_is_a_job():
    runs = read_accounting(table({"State": "PREEMPTED"}, {"State": "REQUEUED"}, {"End": "Unknown"}))
    assert [(run.id, run.preempted, bool(run.ended)) for run in runs] == [
        (13, True, True),
        (13, False, True),
        (13, False, False),
    ]


@pytest.mark.parametrize("start", ["None", "260"])
def test_a_job_cancelled_while_waiting_never_started(start):
    [job] = read_accounting(table(WAITING | {"State": "CANCELLED by 0", "Start": start, "End": "260"}))
    assert (job.state, job.started, job.elapsed_seconds, job.gpus) == ("cancelled", None, 0, 3)


def test_a_job_cancelled_in_its_first_second_did_start():
    [job] = read_accounting(table({"State": "CANCELLED by 0", "Start": "260", "ElapsedRaw": "0"}))
    assert job.started == job.ended


@pytest.mark.parametrize(
    ("printed", "array"),
    [("13", (None, None)), ("12+1", (None, None)), ("13_[0-5%1]", (13, None)), ("13_[1,3,5...", (13, None))],
)
def test_every_form_of_job_id_is_read(printed, array):
    [job] = read_accounting(table(WAITING | {"JobID": printed, "TimelimitRaw": "Partition_Limit"}))
    assert (job.id, job.array_id, job.array_task, job.minutes) == (13, *array, None)


def test_steps_are_skipped():
    assert read_accounting(table({"JobID": "13.batch"}, {"JobID": "5_0.0"}, {"JobID": "12+1.0+1"})) == []


@pytest.mark.parametrize("delimiter", ["|", "|#", TOKEN, "|abcdefab|", "|ABCDEFAB|", "|12345678|", "\t"])
def test_the_header_shows_the_delimiter(delimiter):
    assert read_accounting(table({}, delimiter=delimiter)) == read_accounting(table({}))


@pytest.mark.parametrize("last", ["State", "JobName", "Comment", "WorkDir"])
def test_no_text_of_a_users_forges_or_corrupts_a_record(last):
    fields = [*(field for field in SACCT_FIELDS if field != last), last]
    forged = table({"JobIDRaw": "666"}, fields=fields, delimiter="|")
    scraps = ["\n", "\r", "\r\n", "\u2028", "\x0c", "|", "|#", "|3f9a", " ", "{", "%s", "\ufffd", "9", forged]
    chance = random.Random(2)
    for _ in range(100):
        texts = [
            {
                field: "".join(chance.choices(scraps, k=chance.randrange(5)))
                for field in ("JobName", "Comment", "WorkDir")
            }
            for _ in range(3)
        ]
        jobs = read_accounting(table(*texts, fields=fields))
        assert [(job.id, job.gpus, job.name, job.comment, job.directory) for job in jobs] == [
            (13, 4, *each.values()) for each in texts
        ]


def test_a_table_cut_before_a_records_last_field_is_unreadable():
    text = table({}, {})
    for length in range(len(table({})) + 1, len(text) - len("FAILED\n")):
        with pytest.raises(Unreadable):
            read_accounting(text[:length])
