"""The one way to a cluster that is only observed. It runs what is known to read, and nothing else."""

import json
from collections.abc import Sequence

from federation.hardware.gpus import fetching
from federation.slurm import latency
from federation.slurm.access import Access
from federation.slurm.errors import Rejected
from federation.slurm.shell import Reply, Shell

READERS = frozenset({"cat", "getent", "id", "sacct", "sinfo", "squeue", "test", "uname"})
SUDO_RULES = ("sudo", "--non-interactive", "--list")
PYTHON = ("python3", "--version")
PROBES = {("python3", "-I", "-S", "-c", source) for source in (latency.PROBE, fetching.PROBE)}


def only_reads(argv: tuple[str, ...], stdin: str, access: Access) -> bool:
    if argv[0] in READERS or argv in (("sbatch", "--help"), SUDO_RULES, PYTHON, *PROBES):
        return True
    if argv[0] in ("scontrol", "sacctmgr"):
        return next((word for word in argv[1:] if not word.startswith("-")), "") == "show"
    if argv[-3:] == (access.wrapper, "provide", access.provision_rules):
        request = json.loads(stdin)
        return (request["action"], request["verb"]) == ("accounts", "plan")
    return False


class LookingShell:
    def __init__(self, shell: Shell, access: Access) -> None:
        self._shell = shell
        self._access = access

    def run(self, argv: Sequence[str], *, stdin: str = "", timeout: float) -> Reply:
        if not only_reads(tuple(argv), stdin, self._access):
            raise Rejected("The cluster is only observed, so Moorage changes nothing on it")
        return self._shell.run(argv, stdin=stdin, timeout=timeout)
