"""Slurm's commands, for every release from 22.05 on."""

import base64
import re
import secrets
from collections.abc import Callable, Collection, Sequence
from datetime import UTC, datetime
from functools import cached_property

from federation.slurm.access import ADDRESS, Access
from federation.slurm.attending import Visit, Visited, read_visit, wrapper_visit
from federation.slurm.errors import Rejected, SlurmError, Unreachable, Unreadable
from federation.slurm.folders import Folders
from federation.slurm.latency import PROBE, RoundTrip, probe_request, read_round_trips
from federation.slurm.launch import NO_ANSWER, Launch, Launched, complaint, read_outcome, wrapper_job
from federation.slurm.logs import OUT_OF_MEMORY, LogPiece
from federation.slurm.plan import Found, Step
from federation.slurm.read.accounting import SACCT_FIELDS, read_accounting
from federation.slurm.read.answers import rows
from federation.slurm.read.config import read_config, read_partitions, read_version
from federation.slurm.read.counters import read_counters
from federation.slurm.read.jobs import read_queue
from federation.slurm.read.nodes import read_nodes
from federation.slurm.read.policy import (
    ASSOCIATION_FIELDS,
    QOS_FIELDS,
    USER_FIELDS,
    read_associations,
    read_qos,
    read_user_accounts,
)
from federation.slurm.read.reservations import read_reservations
from federation.slurm.read.topology import read_topology
from federation.slurm.records import Counters, Job, Node, Policy
from federation.slurm.shell import Reply, Shell, slurm_environment
from federation.slurm.ssh import SshShell
from federation.slurm.survey import Survey, missing_settings
from federation.slurm.wrapper import WRAPPER_SOURCE as WRAPPER_SOURCE
from federation.slurm.wrapper import Uids, Wrapper

IDS_A_CALL = 2000


class Slurm:
    def __init__(
        self, name: str, access: Access, shell: Shell, *, timeout: float, uids: Uids = lambda names: {}
    ) -> None:
        self.name = name
        self.cluster_name = access.cluster_name or name  # what Slurm calls it
        self.access = access
        self._shell = shell
        self._timeout = timeout
        self.wrapper = Wrapper(name, access, shell, timeout, uids)

    def _run(self, *argv: str, stdin: str = "") -> Reply:
        return self._shell.run(argv, stdin=stdin, timeout=self._timeout)

    def look(self, *argv: str, timeout: float | None = None) -> Reply:
        """A command that only reads, and whose failure is an answer too."""
        return self._shell.run(argv, timeout=timeout or self._timeout)

    def _ask(self, *argv: str) -> str:
        reply = self._run(*argv)
        if reply.status:
            raise Unreachable(f"{argv[0]}: {complaint(reply.errors or reply.output)}")
        return reply.output

    @cached_property
    def version(self) -> tuple[int, int]:
        return read_version(self._ask("sinfo", "--version"))

    def config(self) -> dict[str, str]:
        return read_config(self._ask("scontrol", "show", "config"))

    def survey(self) -> Survey:
        config = self.config()
        if config.get("ClusterName") != self.cluster_name:
            raise Unreachable(
                f"The access file leads to cluster {config.get('ClusterName')}, not {self.cluster_name}"
            )
        pyxis = "--container-image" in self._ask("sbatch", "--help")
        return Survey(
            config.get("SLURM_VERSION", ""),
            pyxis,
            int(config.get("MaxArraySize", 0)),
            missing_settings(config),
            self._switches(),
        )

    def _switches(self) -> dict[str, str]:
        reply = self._run("scontrol", "show", "topology")
        # A cluster with no topology may complain too.
        if reply.status and NO_ANSWER.search(why := complaint(reply.errors + reply.output)):
            raise Unreachable(f"scontrol: {why}")
        return read_topology(reply.output)

    def round_trips(self, addresses: Sequence[str]) -> dict[str, RoundTrip]:
        """How long a TCP connection from this cluster to each HOST:PORT takes."""
        reply = self._run("python3", "-I", "-S", "-c", PROBE, stdin=probe_request(addresses))
        if reply.status:
            raise Unreachable(f"python3: {complaint(reply.errors)}")
        return read_round_trips(reply.output, addresses)

    def run_python(self, source: str, stdin: str, timeout: float) -> Reply:
        """One of Moorage's own programs, where the cluster's commands run."""
        return self._shell.run(("python3", "-I", "-S", "-c", source), stdin=stdin, timeout=timeout)

    def nodes(self) -> list[Node]:
        command = ("sinfo",) if self.version < (23, 2) else ("scontrol", "--all", "show", "nodes")
        nodes = read_nodes(self._ask(*command, "--json"))
        if not nodes:
            raise Unreadable("The cluster listed no nodes")
        return nodes

    def drain(self, node: str, reason: str) -> None:
        self.carry_out(
            Step("", ("scontrol", "update", f"NodeName={node}", "State=DRAIN", f"Reason={reason}"))
        )

    def resume(self, node: str) -> None:
        self.carry_out(Step("", ("scontrol", "update", f"NodeName={node}", "State=RESUME")))

    def node_address(self, name: str) -> str:
        """Where the cluster's other hosts reach a node."""
        found = re.search(r"\bNodeAddr=(\S+)", self._ask("scontrol", "--all", "show", "node", name))
        if not found or not ADDRESS.fullmatch(found[1]):
            raise Unreadable(f"The cluster gave no address for {name}")
        return found[1]

    def open_way(self, name: str, host: str, port: int, preferred: int | None = None) -> tuple[str, int]:
        """Where to connect to reach a port on a node: that port, or the near end of a tunnel to it."""
        if not (isinstance(self._shell, SshShell) and self.access.tunnel_host):
            return host, port
        return self.access.tunnel_host, self._shell.forward(name, host, port, preferred, self._timeout)

    def close_ways(self, unwanted: Callable[[str], bool]) -> None:
        """Close this process's tunnels, by their names. Connections that are open through them stay open."""
        if isinstance(self._shell, SshShell):
            self._shell.cancel_forwards(unwanted, self._timeout)

    def jobs(self) -> list[Job]:
        """Every job that the controller remembers, those that have just ended included."""
        return read_queue(self._ask("squeue", "--all", "--states=all", "--json"))

    def _sacct(self, *filters: str) -> list[Job]:
        # Job names and comments can hold any fixed delimiter, but not one that nobody can foresee.
        delimiter = f"|{secrets.token_hex(4)}|"
        everything = ("--allusers", "--allocations", "--duplicates", f"--clusters={self.cluster_name}")
        form = ("--parsable2", f"--delimiter={delimiter}", f"--format={','.join(SACCT_FIELDS)}")
        return read_accounting(self._ask("sacct", *everything, *form, *filters))

    def runs_since(self, start: datetime) -> list[Job]:
        return self._sacct(f"--starttime={start.astimezone(UTC):%Y-%m-%dT%H:%M:%S}", "--endtime=now")

    def runs_between(self, start: datetime, end: datetime) -> list[Job]:
        """Whole records, of the runs that touch the period."""
        since, until = (f"{moment.astimezone(UTC):%Y-%m-%dT%H:%M:%S}" for moment in (start, end))
        return self._sacct(f"--starttime={since}", f"--endtime={until}")

    def runs_of(self, job_ids: Collection[int]) -> list[Job]:
        ids = sorted(job_ids)
        runs = []
        for first in range(0, len(ids), IDS_A_CALL):
            runs += self._sacct(f"--jobs={','.join(map(str, ids[first : first + IDS_A_CALL]))}")
        return runs

    def had_steps(self, job_id: int) -> bool:
        """Whether the job has run anything through srun."""
        listing = ("--noheader", "--parsable2", "--format=JobIDRaw", f"--clusters={self.cluster_name}")
        ids = self._ask("sacct", *listing, f"--jobs={job_id}").split()
        return any(step.removeprefix(f"{job_id}.").isdecimal() for step in ids if "." in step)

    def cancel(self, account: str, jobs: Collection[str], *, only_waiting: bool = False) -> None:
        """Naming the account keeps a reused job id from hitting somebody else."""
        reply = self._run(
            "scancel", "--quiet", f"--account={account}", *["--state=PENDING"] * only_waiting, *jobs
        )
        # It fails without a word when one of the jobs is no longer there.
        if reply.status and reply.errors.strip():
            raise Unreachable(f"scancel: {complaint(reply.errors)}")

    def requeue(self, job: str) -> None:
        """One that already waits is left waiting."""
        reply = self._run("scontrol", "requeue", job)
        why = complaint(reply.errors + reply.output)
        if reply.status and "pending" not in why.lower():
            raise (Unreachable if NO_ANSWER.search(why) else Rejected)(f"scontrol: {why}")

    def is_running(self, job: str) -> bool:
        reply = self._run("squeue", "--all", "--noheader", "--states=all", "--format=%T", f"--jobs={job}")
        if reply.status and NO_ANSWER.search(why := complaint(reply.errors)):
            raise Unreachable(f"squeue: {why}")
        return reply.output.strip() == "RUNNING"

    def signal(self, account: str, job: str, signal: str, *, batch: bool, may_requeue: bool = True) -> None:
        """To its batch script alone, or else to its steps. With `may_requeue`, it can requeue itself."""
        if may_requeue:
            self._run("scontrol", "update", f"JobId={job}", "Requeue=1")
        reply = self._run("scancel", f"--account={account}", f"--signal={signal}", *["--batch"] * batch, job)
        if reply.status and NO_ANSWER.search(why := complaint(reply.errors)):
            raise Unreachable(f"scancel: {why}")

    def visit(self, user: str, folders: Folders, visit: Visit) -> Visited:
        return read_visit(self.wrapper.as_user(user, wrapper_visit(visit, folders), self._timeout)[0])

    def submit(self, user: str, launches: Sequence[Launch]) -> list[Launched | SlurmError]:
        """One outcome for each launch. After an Unreachable, look for the tag before sending it again."""
        request: dict[str, object] = {
            "action": "submit-movable" if any(launch.movable for launch in launches) else "submit",
            "jobs": [wrapper_job(launch, self.access) for launch in launches],
            "slurm": {k: v for k, v in slurm_environment(self.access).items() if k in ("PATH", "SLURM_CONF")},
            "login_environment": self.access.login_environment,
            "timeout": self._timeout,
        }
        try:
            results = self.wrapper.as_user(user, request, 2 * self._timeout + len(launches))
        except SlurmError as error:
            return [error] * len(launches)
        unanswered = [Unreachable("sbatch gave no answer in time")] * (len(launches) - len(results))
        return [*map(read_outcome, results), *unanswered]

    def read_log(self, user: str, path: str, offset: int, limit: int) -> LogPiece:
        """A negative offset counts from the end. A file that isn't there yet is empty."""
        request = {"action": "read", "path": path, "offset": offset, "limit": limit}
        (result,) = self.wrapper.as_user(user, request, self._timeout)
        if "os_error" in result:
            raise Rejected(f"{path}: {result['os_error']}")
        return LogPiece(base64.b64decode(result["data"]), result["offset"], result["size"])

    def ran_out_of_memory(self, user: str, error_log: str) -> bool:
        """Without cgroups, or when only a step was killed, the job's state doesn't say so. Its log does."""
        return bool(OUT_OF_MEMORY.search(self.read_log(user, error_log, -4096, 4096).data))

    def _show(self, *query: str, fields: Sequence[str]) -> str:
        return self._ask("sacctmgr", "--parsable2", "show", *query, f"format={','.join(fields)}")

    def policy(self) -> Found:
        here = f"cluster={self.cluster_name}"
        # WOPLimits shows what is set on each association, and not what it inherits.
        associations = self._show("association", here, "WOPLimits", fields=ASSOCIATION_FIELDS)
        partitions = self._ask("scontrol", "--all", "--oneliner", "show", "partition")
        return Found(
            policy=Policy(
                qos=tuple(read_qos(self._show("qos", fields=QOS_FIELDS))),
                associations=tuple(read_associations(associations)),
                partitions=tuple(read_partitions(partitions)),
                reservations=tuple(read_reservations(self._ask("scontrol", "--oneliner", "show", "res"))),
            ),
            users=tuple(read_user_accounts(self._show("user", "withassoc", here, fields=USER_FIELDS))),
            partitions_file=self._run("cat", "--", self.access.partitions_file).output,
        )

    def accounts_nowhere_else(self) -> set[str]:
        """Those of the slurmdbd's accounts that no other cluster has."""
        table = rows(
            self._show("account", "withassoc", fields=("Account", "Cluster")), needs=("account", "cluster")
        )
        places = [(row["account"], row["cluster"] in ("", self.cluster_name)) for row in table]
        return {name for name, _ in places} - {name for name, here in places if not here}

    def counters(self) -> Counters:
        return read_counters(self._ask("scontrol", "--oneliner", "show", "assoc_mgr", "flags=assoc,qos"))

    def carry_out(self, step: Step) -> None:
        reply = self._run(*step.argv, stdin=step.stdin)
        why = complaint(reply.errors + reply.output)
        if reply.status and not why.startswith(("Nothing modified", "Nothing new added", "Nothing deleted")):
            raise (Unreachable if NO_ANSWER.search(why) else Rejected)(f"{step.argv[0]}: {why}")
