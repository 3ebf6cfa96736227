"""What a cluster is, and how far it is set up for Moorage's account."""

import posixpath
import re
from collections.abc import Mapping
from dataclasses import dataclass

from federation.adoption.looking import PYTHON, SUDO_RULES
from federation.provisioning import live
from federation.slurm.driver import WRAPPER_SOURCE, Slurm
from federation.slurm.errors import Rejected, Unreachable
from federation.slurm.launch import complaint
from federation.slurm.plan.partitions import HEADER
from federation.slurm.read.config import read_partitions
from federation.slurm.records import Node, Partition
from federation.slurm.survey import Survey

OLDEST = (22, 5)
USERS_GROUP = "moorage-users"
CONFIGLESS = "/run/slurm/conf/slurm.conf"  # where slurmd keeps what the controller sent it
MOST_INCLUDES = 50
_INCLUDE = re.compile(r"^\s*include\s+([^\s#]+)", re.IGNORECASE | re.MULTILINE)


@dataclass(frozen=True, slots=True, kw_only=True)
class Setup:
    """Of the host that Moorage logs in to."""

    host: str
    user: str
    known_to_slurm: bool
    administrator: bool
    included: bool | None  # whether slurm.conf includes the partitions file; None if it can't be read
    folder_writable: bool  # that of the partitions file
    file_exists: bool
    file_is_foreign: bool
    work_root_exists: bool
    python: bool
    wrapper_current: bool
    group_exists: bool
    may_sudo: bool
    live_helper: bool


@dataclass(frozen=True, slots=True)
class Examined:
    survey: Survey
    config: Mapping[str, str]
    nodes: tuple[Node, ...]
    partitions: tuple[Partition, ...]
    setup: Setup


def has_accounting(config: Mapping[str, str]) -> bool:
    return config.get("AccountingStorageType", "").endswith("slurmdbd")


def answer(slurm: Slurm, *argv: str, timeout: float | None = None) -> str:
    reply = slurm.look(*argv, timeout=timeout)
    if reply.status:
        raise Unreachable(f"{argv[0]}: {complaint(reply.errors or reply.output)}")
    return reply.output


def _if_there(slurm: Slurm, *argv: str) -> str | None:
    """None if it fails, or if the host lacks the program."""
    try:
        reply = slurm.look(*argv)
    except Unreachable:
        slurm.look("test", "1")  # which raises again if it is the cluster that has gone
        return None
    return None if reply.status else reply.output


def _is_included(slurm: Slurm, conf: str) -> bool | None:
    for top in dict.fromkeys(filter(None, (slurm.access.slurm_conf, conf, CONFIGLESS))):
        if (text := _if_there(slurm, "cat", "--", top)) is not None:
            break
    else:
        return None
    folder, seen = posixpath.dirname(conf or top), set[str]()
    pending = _INCLUDE.findall(text)
    while pending and len(seen) < MOST_INCLUDES:
        path = posixpath.normpath(posixpath.join(folder, pending.pop().replace("%c", slurm.cluster_name)))
        if path == posixpath.normpath(slurm.access.partitions_file):
            return True
        if path not in seen:
            seen.add(path)
            pending += _INCLUDE.findall(_if_there(slurm, "cat", "--", path) or "")
    return False


def _setup(slurm: Slurm, config: Mapping[str, str]) -> Setup:
    access, user = slurm.access, answer(slurm, "id", "-un").strip()
    level = ""
    if has_accounting(config):
        table = ("sacctmgr", "--noheader", "--parsable2", "show")
        level = answer(slurm, *table, "user", f"name={user}", "format=AdminLevel").strip()
    text = _if_there(slurm, "cat", "--", access.partitions_file)
    exists = not slurm.look("test", "-e", access.partitions_file).status
    current = _if_there(slurm, "cat", "--", access.wrapper) == WRAPPER_SOURCE.read_text()
    group = not slurm.look("getent", "group", USERS_GROUP).status
    # sudo reports a stranger to root, so it is asked only where the site has begun to set it up.
    rules = _if_there(slurm, *SUDO_RULES) if current and not access.shared_user else None
    return Setup(
        host=answer(slurm, "uname", "-n").strip(),
        user=user,
        known_to_slurm=bool(level),
        administrator=level.startswith("Admin")
        or user in ("root", config.get("SlurmUser", "").split("(")[0]),
        included=_is_included(slurm, config.get("SLURM_CONF", "")),
        folder_writable=not slurm.look("test", "-w", posixpath.dirname(access.partitions_file)).status,
        file_exists=exists,
        file_is_foreign=exists and (text is None or _has_settings(text)),
        work_root_exists=not slurm.look("test", "-d", access.work_root).status,
        python=_if_there(slurm, *PYTHON) is not None,
        wrapper_current=current,
        group_exists=group,
        may_sudo=access.wrapper in (rules or ""),
        live_helper=not slurm.look("test", "-x", live.HELPER).status,
    )


def _has_settings(text: str) -> bool:
    return not text.startswith(HEADER) and any(line.partition("#")[0].strip() for line in text.splitlines())


def require_release(slurm: Slurm) -> None:
    if slurm.version < OLDEST:
        raise Rejected("It runs Slurm {}.{:02}, and Moorage needs 22.05 or later".format(*slurm.version))


def examine(slurm: Slurm) -> Examined:
    config = slurm.config()
    partitions = read_partitions(answer(slurm, "scontrol", "--all", "--oneliner", "show", "partition"))
    return Examined(slurm.survey(), config, tuple(slurm.nodes()), tuple(partitions), _setup(slurm, config))
