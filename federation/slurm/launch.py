"""A job to submit, and what comes of it."""

import re
from dataclasses import dataclass, field
from typing import Any

from federation.slurm.access import Access
from federation.slurm.errors import NotReady, Rejected, SlurmError, Unreachable
from federation.slurm.folders import Folders
from federation.slurm.logs import default_log

NO_ANSWER = re.compile(
    r"timed out|unable to contact|connect(ion)? (failure|refused|reset)|zero bytes|communication"
    r"|temporarily un|unexpected (message|missing socket)|munge|authentication|insane|standby mode"
    r"|problem talking to the database|persist_conn|persistent connection",
    re.IGNORECASE,
)
POLICY_NOT_THERE = re.compile(
    r"invalid (account|qos|partition)|no partition specified|Assoc(Grp|Max)SubmitJob"
    r"|requested reservation|(QOS|Assoc)Grp(Billing|GRES)",
    re.IGNORECASE,
)


@dataclass(frozen=True, slots=True, kw_only=True)
class Launch:
    tag: str  # finds the job again if the answer is lost
    folder: str  # the name of the workload's private folder
    name: str
    script: str
    account: str
    partition: str
    qos: str
    minutes: int
    requeue: bool
    token: int = 1  # rises with each attempt, so that an earlier one can tell that it was superseded
    state_root: str = ""  # without one, the state folder is inside the workload's own
    reservation: str = ""
    options: tuple[str, ...] = ()
    array: str = ""
    constraint: str = ""
    nodelist: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()
    container_image: str = ""
    directory: str = ""
    stdout: str = ""
    stderr: str = ""
    environment: tuple[tuple[str, str], ...] = field(default=(), repr=False)
    secret: str = field(default="", repr=False)  # only a workload that Moorage keeps has one
    movable: bool = False
    incoming: bool = False  # it starts beside a move's source, whose fence must stand meanwhile
    files: tuple[tuple[str, str], ...] = field(default=(), repr=False)  # for its control folder


@dataclass(frozen=True, slots=True)
class Launched:
    job_id: int
    directory: str
    stdout: str
    stderr: str
    unusable_logs: tuple[str, ...]  # paths that the script named, but that can't be written


def _with_mounts(options: tuple[str, ...], *paths: str) -> tuple[str, ...]:
    flag = "--container-mounts="
    mounts = [option.removeprefix(flag) for option in options if option.startswith(flag)]
    others = (option for option in options if not option.startswith(flag))
    return (*others, flag + ",".join([*mounts, *(f"{path}:{path}" for path in paths)]))


def wrapper_job(launch: Launch, access: Access) -> dict[str, object]:
    """The job as the wrapper takes it. Moorage's own options come last, so that they win."""
    named = {
        "job-name": launch.name,
        "array": launch.array,
        "constraint": launch.constraint,
        "nodelist": ",".join(launch.nodelist),
        "exclude": ",".join(launch.exclude),
        "container-image": launch.container_image,
        "time": launch.minutes,
        "account": launch.account,
        "partition": launch.partition,
        "qos": launch.qos,
        "reservation": launch.reservation,
        "comment": launch.tag,
    }
    folders = Folders(access.work_root, launch.folder, launch.state_root, launch.token)
    folder, state, fence = folders.own, folders.state, folders.fence
    ours = {"MOORAGE_STATE_DIR": state, "MOORAGE_FENCE_FILE": fence, "MOORAGE_FENCE_TOKEN": str(launch.token)}
    if launch.secret:
        ours["MOORAGE_SECRET"] = launch.secret
        ours["MOORAGE_WEIGHTS_DIR"] = access.weights_root or access.work_root
        ours["MOORAGE_WEIGHTS_GB"] = str(access.weights_gb)
    options = launch.options
    if launch.movable:
        ours["MOORAGE_MOVE_DIR"] = folders.control
        options = _with_mounts(options, folders.control, state) if launch.container_image else options
    # Filled in here, so that the wrapper can make a folder that is named after the job.
    name = launch.name.replace("%", "_").replace("/", "_")
    return {
        "folder": folder,
        "state_folder": state,
        "fence_file": fence,
        "token": 0 if launch.incoming else launch.token,
        "files": {f"{folders.control_name}/{name}": text for name, text in launch.files},
        "directory": launch.directory,
        "script": launch.script,
        "stdout": launch.stdout.replace("%x", name),
        "stderr": launch.stderr.replace("%x", name),
        "default_log": f"output-{launch.token}.log" if launch.movable else default_log(bool(launch.array)),
        "environment": dict(launch.environment) | ours,
        "options": [
            *options,
            *(f"--{option}={value}" for option, value in named.items() if value),
            "--requeue" if launch.requeue else "--no-requeue",
        ],
    }


def complaint(text: str) -> str:
    """A command's errors as one line, without the prefixes that Slurm puts on each."""
    lines = (re.sub(r"^\s*(\w+: )?(error: |fatal: )?", "", line).strip() for line in text.splitlines())
    return "; ".join(dict.fromkeys(filter(None, lines)))[:1000] or "no reason was given"


def read_outcome(result: dict[str, Any]) -> Launched | SlurmError:
    if result.get("timed_out"):
        return Unreachable("sbatch gave no answer in time")
    if "os_error" in result:
        return Rejected(f"A folder that the job needs can't be used. {result['os_error']}")
    if printed := re.search(r"^(\d+)(;\S+)?$", result["output"], re.MULTILINE):
        logs = result["stdout"], result["stderr"], tuple(result["unusable_logs"])
        return Launched(int(printed[1]), result["directory"], *logs)
    why = complaint(result["errors"])
    if result["status"] <= 0 or NO_ANSWER.search(why):
        return Unreachable(why)
    return NotReady(why) if POLICY_NOT_THERE.search(why) else Rejected(why)
