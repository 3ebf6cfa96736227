"""What sacct calls its columns."""

import re
from collections.abc import Iterable, Mapping

from billing.history.cells import UNSET

FORMAT = (
    "JobID,JobIDRaw,Cluster,Account,User,Partition,QOS,State,Submit,Start,End,ElapsedRaw,AllocTRES,NodeList"
    ",Reservation"
)
# Blank on a step's row. That tells a step from its job once a spreadsheet has turned 12.0 into 12.
OF_JOBS_ONLY = ("user", "uid", "partition", "qos", "timelimit", "timelimitraw", "priority", "reqtres")
FREE_TEXT = frozenset(
    {"jobname", "comment", "admincomment", "systemcomment", "workdir", "submitline", "constraints", "extra"}
)
USED = frozenset(
    {*FORMAT.lower().split(","), *OF_JOBS_ONLY, "elapsed", "suspended", "allocgres", "alloccpus", "ncpus"}
)
# Sonar, a collector that sites run beside Slurm, asks sacct for these and for no header.
SONAR = [
    *("jobid", "jobidraw", "user", "account", "state", "start", "end", "avecpu", "avediskread"),
    *("avediskwrite", "averss", "avevmsize", "elapsedraw", "exitcode", "layout", "maxrss", "maxvmsize"),
    *("mincpu", "reqcpus", "reqmem", "reqnodes", "reservation", "submit", "suspended", "systemcpu"),
    *("timelimitraw", "usercpu", "nodelist", "partition", "alloctres", "priority", "jobname"),
]

_TIME = r"\d.*\d:\d\d.*|\w{3,9} \d.*:\d\d.*|\d{9,10}|\d{5}[.,]\d+"
_SHAPES = {
    name: re.compile(shape)
    for name, shape in {
        "jobid": r"\d.*",
        "jobidraw": r"\d.*",
        "state": r"[A-Z_]{6,}( by \d+)?\+?",
        "submit": _TIME,
        "start": _TIME,
        "end": _TIME,
        "elapsed": r"[\d-]+:\d\d.*",
        "elapsedraw": r"\d[^:]*",
        "alloctres": r"[\w/:.-]+=.*",
        "reqtres": r"[\w/:.-]+=.*",
    }.items()
}


def name_of(heading: str) -> str:
    """Also of `Job ID`, and of `AllocTRES%60` as --format has it."""
    return re.sub("[^a-z]", "", heading.lower())


def is_header(cells: Iterable[str]) -> bool:
    names = {name_of(cell) for cell in cells}
    return bool(names & {"jobid", "jobidraw"}) and len(names & USED) > 1


def could_be_a_job(row: Mapping[str, str]) -> bool:
    """Whether the values have the shapes of the columns that they are under."""
    return bool(row.get("jobid") or row.get("jobidraw")) and all(
        shape.fullmatch(row[name])
        for name, shape in _SHAPES.items()
        if row.get(name, "").lower() not in UNSET
    )
