"""Reading sacct's output, as Slurm wrote it and as a spreadsheet saved it."""

import csv
import gzip
import io
import re
import subprocess
from datetime import UTC, datetime
from pathlib import Path
from zoneinfo import ZoneInfo

import openpyxl
import pytest

from billing.history.jobs import Options, Reader
from billing.history.source import on_disk
from tenants.errors import Refused
from tests.support.history import load
from tests.support.world import add_cluster

DATA = Path(__file__).parents[2].parent / "shared" / "data" / "slurm"
recorded = pytest.mark.skipif(not DATA.is_dir(), reason="the recordings in ../shared/data/slurm are absent")

SAMPLE = """\
JobID|JobIDRaw|JobName|User|Partition|Account|State|Start|End|Elapsed|Suspended|AllocTRES
1234567|1234567|train|ada|gpu|physics|REQUEUED|2025-03-13T10:00:07|2025-03-14T11:00:07|1-01:00:00|00:00:00|cpu=8,gres/gpu:a100=2,gres/gpu=2
1234567.batch|1234567.batch|batch|||physics|FAILED|2025-03-13T10:00:07|2025-03-14T11:00:07|1-01:00:00|00:00:00|cpu=8,gres/gpu=2
1234567|1234567|train|ada|gpu|physics|COMPLETED|2025-03-14T12:00:07|2025-03-14T14:00:07|01:30:00|00:30:00|cpu=8,gres/gpu=2
1234500.0|1234500.0|orphan|||physics|COMPLETED|2025-03-01T10:00:07|2025-03-01T11:00:07|01:00:00|00:00:00|cpu=8,gres/gpu=8
1234568_3|1234571|sweep|bo|cpu|bio|CANCELLED by 7|2025-03-02T10:00:07|2025-03-02T10:01:07|00:01:00|00:00:00|cpu=4,mem=1G
1234568_[4-9%2]|1234568|sweep|bo|cpu|bio|PENDING|Unknown|Unknown|00:00:00|00:00:00|
1234580+1|1234581|het|bo|gpu|bio|TIMEOUT|2025-03-03T13:00:07|2025-03-03T13:00:17|00:00:10|00:00:00|cpu=1,gres/gpu:a40=1
1234590|1234590|never|bo|gpu|bio|CANCELLED|None|2025-03-03T13:00:17|00:00:00|00:00:00|
1234591|1234591|still|bo|gpu|bio|RUNNING|2025-03-03T13:00:07|Unknown|09:00:00|00:00:00|cpu=1,gres/gpu=1
"""  # noqa: E501
EXPECTED = [(1234567, 2, 90000), (1234567, 2, 5400), (1234571, 0, 60), (1234581, 1, 10)]
ROWS = [line.split("|") for line in SAMPLE.splitlines()]


def runs(data, zone="UTC", **options):
    with on_disk(io.BytesIO(data.encode() if isinstance(data, str) else data).read) as file:
        return list(Reader(file, Options(ZoneInfo(zone), **options)))


def as_csv(rows, separator=",", **options):
    csv.writer(out := io.StringIO(), delimiter=separator, **options).writerows(rows)
    return out.getvalue()


def as_xlsx(rows):
    """With the types that a spreadsheet gives to what it opens."""

    def typed(cell):
        if re.fullmatch(r"\d+(\.\d+)?", cell):
            return float(cell)
        if re.fullmatch(r"[01]\d:\d\d:\d\d", cell):
            return datetime.fromisoformat(f"2000-01-01T{cell}").time()
        return datetime.fromisoformat(cell) if re.fullmatch(r"[\d-]{10}T[\d:]{8}", cell) else cell or None

    book = openpyxl.Workbook()
    for row in rows:
        book.active.append([typed(cell) for cell in row])
    book.save(out := io.BytesIO())
    return out.getvalue()


def redated(text, form):
    return re.sub(r"[\d-]{10}T[\d:]{8}", lambda found: f"{datetime.fromisoformat(found[0]):{form}}", text)


def fixed(rows, width=45):
    lines = [rows[0], ["-" * width] * len(rows[0]), *rows[1:]]
    cut = lambda cell: cell if len(cell) <= width else cell[: width - 1] + "+"  # noqa: E731
    return "".join(" ".join(cut(cell).rjust(width) for cell in line) + " \n" for line in lines)


def test_every_form_of_a_file_gives_the_same_runs():
    forms = {
        "as written": SAMPLE,
        "--parsable": SAMPLE.replace("\n", "|\n"),
        "--delimiter": SAMPLE.replace("|", "|#"),
        "fixed widths": fixed(ROWS),
        "columns reversed": as_csv([row[::-1] for row in ROWS], "|"),
        "a name with a delimiter or a break": SAMPLE.replace("|het|", "|a|b|").replace("|train|", "|a\nb|"),
        "a title, a second header, a total": f"March\n\n{SAMPLE}{SAMPLE.splitlines()[0]}\nTotal{'|' * 11}\n",
        "gzipped": gzip.compress(SAMPLE.encode()),
        "BOM": as_csv(ROWS).encode("utf-8-sig"),
        "UTF-16": as_csv(ROWS, "\t").encode("utf-16"),
        "quoted": as_csv(ROWS, "|", quoting=csv.QUOTE_ALL),
        "German": redated(as_csv(ROWS, ";"), "%d.%m.%Y %H:%M:%S").replace(";1234571;", ";1.234.571;"),
        "American": redated(as_csv(ROWS), "%m/%d/%y %I:%M:%S %p"),
        "named months": redated(as_csv(ROWS), "%d-%b-%Y %H:%M:%S"),
        "ids as floats": re.sub(r"(?m)^(\d+)\|(\d+)\|", r"\1.0|\2.0|", SAMPLE),
        "a step as an integer": SAMPLE.replace("1234500.0", "1234500"),
        "one cell a line": as_csv([[line] for line in SAMPLE.splitlines()]),
        "cut at commas": "".join(line + "," * (2 - line.count(",")) + "\n" for line in SAMPLE.splitlines()),
        "xlsx": as_xlsx(ROWS),
    }
    starts = [run.start for run in runs(SAMPLE)]
    assert starts[0] == datetime(2025, 3, 13, 10, 0, 7, tzinfo=UTC)
    for name, data in forms.items():
        found = runs(data)
        assert [(run.raw_id, run.gpus, run.seconds) for run in found] == EXPECTED, name
        assert [run.start for run in found] == starts, name
    header, _, body = SAMPLE.partition("\n")
    assert len(runs(body, columns=header.replace("|", ","))) == 4


def test_what_is_ambiguous_is_refused_with_its_line_and_cause():
    early = redated(as_csv([ROWS[0], ROWS[5]]), "%d/%m/%Y %H:%M:%S")
    refusals = {
        "Line 2: Start '02/03/2025 10:00:07' could have the day or the month first": early,
        "Line 2: Start '3/13/2025 10:00' has no seconds": redated(as_csv(ROWS), "%-m/%d/%Y %H:%M"),
        "Line 6: JobIDRaw '1.23E\\+06' was rounded": SAMPLE.replace("1234571", "1.23E+06"),
        "Line 3: AllocTRES .* was cut to the width": fixed(ROWS, 20),
        "Line 10, .* doesn't have 12 fields": SAMPLE[:-40],
        "has no header": SAMPLE.partition("\n")[2],
        "needs Start and End": "JobID|Account|AllocCPUS|State\n1|a|2|COMPLETED\n",
        "'7.0' could be a step": "JobID,Start,End\n7.0,2025-03-13T10:00:07,2025-03-13T11:00:07\n",
        "not a workbook": b"PK\x03\x04broken",
        "is empty": gzip.compress(b""),
        "not the output of sacct --json": '{"jobs": [1]}',
    }
    for message, data in refusals.items():
        with pytest.raises(Refused, match=message):
            runs(data)
    assert runs(early, date_order="dmy")[0].start.month == 3


def test_elapsed_settles_the_hour_that_daylight_saving_repeats():
    def utc(start, end, elapsed, **options):
        (run,) = runs(f"JobID|Start|End|ElapsedRaw\n1|{start}|{end}|{elapsed}\n", "Europe/Oslo", **options)
        return f"{run.start:%H:%M}-{run.end:%H:%M}"

    day = "2025-10-26T"
    assert utc(f"{day}02:30:00", f"{day}04:00:00", 9000) == "00:30-03:00"
    assert utc(f"{day}02:30:00", f"{day}04:00:00", 5400) == "01:30-03:00"
    assert utc(f"{day}02:50:00", f"{day}02:10:00", 1200) == "00:50-01:10"
    assert utc(f"{day}02:10:00", f"{day}02:20:00", 600, repeated_hour="second") == "01:10-01:20"
    with pytest.raises(Refused, match="hour that Europe/Oslo repeats"):
        utc(f"{day}02:10:00", f"{day}02:20:00", 600)
    with pytest.raises(Refused, match="hour that Europe/Oslo skips"):
        utc("2025-03-30T02:30:00", "2025-03-30T04:00:00", 600)


def awk(name, program):
    done = subprocess.run(["awk", "-F|", program, DATA / name], capture_output=True, text=True, check=True)
    return tuple(map(int, done.stdout.split()))


@recorded
def test_every_recording_imports_with_totals_worked_out_apart(world, unscoped):
    sonar = r"""$1 !~ /\./ && $6 ~ /T/ && $7 ~ /T/ && $13 > 0 {
            n++; if (match($30, /gres\/gpu=[0-9]+/)) gpu += $13 * substr($30, RSTART + 9, RLENGTH - 9)
            else if (match($30, /cpu=[0-9]+/)) cpu += $13 * substr($30, RSTART + 4, RLENGTH - 4) }
        END { printf "%d %d %d %d", n, NR - n, gpu, cpu }"""
    midnight = r"NR > 1 && $1 !~ /\./ && $4 ~ /T/ && $3 < $4 { n++ } END { print n, NR - 1 - n, 0, 0 }"
    expected = {  # imported, skipped, GPU-seconds, CPU-seconds
        "sonar/sacct_output.txt": awk("sonar/sacct_output.txt", sonar),
        (name := "gcm/sample-sacct-output-midnight-edge-case.txt"): awk(name, midnight),
        "gcm/sample-sacct-output.txt": (0, 68, 0, 0),
        "gcm/sample-sacct-running-output.txt": (0, 10, 0, 0),
        "gcm/sample-sacct-multiple-multiline.txt": (2, 4, 1024 * 79396 + 256 * 87356, 0),
        "sarc/slurm_21_8_8.json": (1, 0, 86301, 0),
        "sarc/slurm_22_5_9.json": (1, 0, 16 * 124403, 0),
        "sarc/slurm_23_2_6.json": (0, 1, 0, 0),
        "sarc/slurm_23_11_5.json": (0, 1, 0, 0),
        "slurm-web/24.05-v0.0.41/slurmdb-job-gpus-completed.json": (1, 0, 0, 30),
        "slurm-web/24.11-v0.0.42/slurmdb-job-gpus-completed.json": (1, 0, 0, 30),
        "slurm-web/24.11-v0.0.42/slurmdb-job-timeout.json": (1, 0, 0, 65),
        "slurm-web/25.05-v0.0.43/slurmdb-job-failed.json": (1, 0, 0, 2),
        "slurm-web/25.05-v0.0.43/slurmdb-job-gpus-completed.json": (1, 0, 0, 31),
        "slurm-web/25.05-v0.0.43/slurmdb-job-unfound.json": (0, 0, 0, 0),
        "slurm-web/25.11-v0.0.44/slurmdb-job-gpus-completed.json": (1, 0, 0, 31),
    }
    add_cluster("old", {})
    for name, totals in expected.items():
        data = (DATA / name).read_bytes()
        done = load(world.staff, data, "old")
        assert (done.imported, done.skipped, done.gpu_seconds, done.cpu_seconds) == totals, name
        assert load(world.staff, data, "old").imported == 0, name


@recorded
def test_recordings_give_the_same_after_a_trip_through_a_spreadsheet():
    for name, delimiter in (
        ("sonar/sacct_output.txt", "|"),
        ("gcm/sample-sacct-multiple-multiline.txt", "|#"),
    ):
        text = (DATA / name).read_text()
        rows = [line.split(delimiter) for line in text.replace("|| \n", "|| ").splitlines()]
        original = [run[1:] for run in runs(text)]
        for trip in (as_xlsx(rows), redated(as_csv(rows, ";"), "%d.%m.%Y %H:%M:%S"), as_csv(rows)):
            assert [run[1:] for run in runs(trip)] == original != [], name


@recorded
def test_steps_that_a_spreadsheet_turned_into_their_jobs_ids_are_not_imported_beside_them(world, unscoped):
    text = (DATA / "gcm/sample-sacct-output-midnight-edge-case.txt").read_text()
    trip = as_xlsx([line.split("|") for line in text.splitlines()])
    assert load(world.staff, trip, "hq").imported == load(world.staff, text, "campus").imported > 0
