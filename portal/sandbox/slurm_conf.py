"""The configuration of a Slurm cluster whose nodes are all this machine."""

import functools
import os
import pwd
import re
import shlex
import subprocess
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from portal.sandbox import programs
from portal.sandbox.errors import SandboxError
from portal.sandbox.files import make_folder, write_file
from portal.sandbox.ports import HOST

POLICY = {
    "SelectType": "select/cons_tres",
    "SelectTypeParameters": "CR_Core_Memory",
    "DefMemPerCPU": 8000,
    "GresTypes": "gpu",
    "AccountingStorageType": "accounting_storage/slurmdbd",
    "AccountingStorageEnforce": "associations,limits,qos,safe",
    "AccountingStoreFlags": "job_comment",
    "PreemptType": "preempt/qos",
    "PreemptMode": "REQUEUE",
    "PriorityType": "priority/multifactor",
    "PriorityFlags": "MAX_TRES",
    "PriorityWeightQOS": 1000000,
    "PriorityWeightFairshare": 10000,
    "PriorityWeightAge": 1000,
    "EnforcePartLimits": "ALL",
    "MaxArraySize": 10001,
    "MaxJobCount": 50000,
    "ReturnToService": 2,
}

SHORT_WAITS = {
    "SchedulerParameters": "sched_interval=1,batch_sched_delay=0,bf_interval=2",
    "KillWait": 2,
    "MinJobAge": 30,
    "JobAcctGatherFrequency": "task=2",
}

ONE_MACHINE = {
    "SlurmctldHost": f"localhost({HOST})",
    "AccountingStorageHost": HOST,
    "AuthType": "auth/munge",
    "ProctrackType": "proctrack/linuxproc",
    "TaskPlugin": "task/none",
    "JobAcctGatherType": "jobacct_gather/linux",
    # Slurm then shows a job over its memory as FAILED by signal 9: OUT_OF_MEMORY takes cgroups.
    "JobAcctGatherParams": "OverMemoryKill",
    "SlurmdParameters": "config_overrides",
    "MpiDefault": "none",
    "MailProg": "/bin/true",
    # Each node reads a file of its own.
    "DebugFlags": "NO_CONF_HASH",
}

PLACEHOLDER = """# slurmctld won't start without a partition. This one has no nodes and takes no jobs.
PartitionName=placeholder Nodes="" State=INACTIVE Hidden=YES
"""

# srun listens too, so jobs get one that keeps to loopback. The prolog hides the means from their tasks.
SRUN = """#!/bin/sh
export SLURM_CONF={conf} NSS_WRAPPER_HOSTNAME=localhost LD_PRELOAD="{library}${{LD_PRELOAD:+ $LD_PRELOAD}}"
exec {srun} "$@"
"""
TASK_PROLOG = """#!/bin/sh
echo "export SLURM_CONF={conf}"
case "$PATH" in
    "{bin}":*) ;;
    *) echo "export PATH={bin}:$PATH" ;;
esac
case "$LD_PRELOAD" in
    {library}) echo "unset LD_PRELOAD" ;;
    "{library} "*) echo "export LD_PRELOAD=${{LD_PRELOAD#* }}" ;;
esac
echo "unset NSS_WRAPPER_HOSTNAME"
echo "export MOORAGE_RUNNER_HOST=${{MOORAGE_RUNNER_HOST:-{host}}}"
"""


@dataclass(frozen=True)
class Node:
    name: str
    gpu_model: str | None = None
    gpus: int = 0
    switch: str = ""  # Its leaf switch. Give one to all of a cluster's nodes, or to none.


@dataclass(frozen=True)
class ClusterConf:
    name: str
    nodes: tuple[Node, ...]
    folder: Path
    port: int  # The controller's. Those of the nodes follow it.
    slurmdbd_port: int
    munge_socket: Path
    gpu_models: tuple[str, ...]  # Those of every cluster, since a slurmdbd has one list of resources.

    @property
    def slurm_conf(self) -> Path:
        return self.folder / "slurm.conf"

    @property
    def partitions_file(self) -> Path:
        return self.folder / "moorage-partitions.conf"

    @property
    def work_root(self) -> Path:
        return self.folder / "work"

    @property
    def spool(self) -> Path:
        return self.folder / "spool"

    @property
    def bin(self) -> Path:
        return self.folder / "bin"

    @property
    def node_ports(self) -> range:
        return range(self.port + 1, self.port + 1 + len(self.nodes))

    def node_conf(self, node: Node) -> Path:
        return self.folder / f"node-{node.name}.conf"

    def write(self) -> None:
        make_folder(self.folder)
        make_folder(self.folder / "state", 0o700)
        make_folder(self.work_root, 0o1777)
        if not self.partitions_file.exists():
            # Every Slurm command would remark on a file of no bytes at all.
            write_file(self.partitions_file, "\n")
        # Without NoInAddrAny, which would make a plain srun listen where the nodes can't call it back.
        own = {"CommunicationParameters": "NoCtldInAddrAny"}
        write_file(self.slurm_conf, self._text(own) + f"Include {self.partitions_file}\n")
        for number, node in enumerate(self.nodes, 1):
            # Numbered, not %n: a step's socket lies here under its node's name, and has 107 bytes at most.
            spool = make_folder(self.spool / str(number))
            own = {
                "CommunicationParameters": "NoInAddrAny",
                "SlurmdSpoolDir": str(spool),
                "SlurmdPidFile": str(spool / "pid"),
            }
            write_file(self.node_conf(node), self._text(own))
        self._write_gpus()
        self._write_topology()
        self._write_scripts()
        # slurmd always loads a cgroup plugin. Before `disabled` existed, v1 was the one that does nothing
        # unless asked; v2 needs root and systemd just to load.
        plugin = "disabled" if _release() >= (24, 5) else "cgroup/v1"
        write_file(self.folder / "cgroup.conf", render({"CgroupPlugin": plugin}))

    def _text(self, own: Mapping[str, str]) -> str:
        settings = {
            "ClusterName": self.name,
            "SlurmctldPort": self.port,
            "SlurmUser": unix_user(),
            "SlurmdUser": unix_user(),
            # A requeued job can't start until its last credential has expired.
            "AuthInfo": f"socket={self.munge_socket},cred_expire=10",
            "AccountingStoragePass": self.munge_socket,
            "AccountingStoragePort": self.slurmdbd_port,
            "AccountingStorageTRES": ",".join(["gres/gpu", *(f"gres/gpu:{m}" for m in self.gpu_models)]),
            "StateSaveLocation": self.folder / "state",
            "SlurmctldPidFile": self.folder / "state/pid",
            "SlurmdLogFile": self.folder / "slurmd-%n.log",
            "TaskProlog": self.folder / "task-prolog",
        }
        if any(node.switch for node in self.nodes):
            settings["TopologyPlugin"] = "topology/tree"
        if _release() >= (23, 2):
            settings["PreemptParameters"] = "send_user_signal"
        else:
            settings["SlurmctldParameters"] = "preempt_send_user_signal"
        lines = ["# Rewritten whenever the cluster starts.\n"]
        lines.append(render({**settings, **own, **ONE_MACHINE, **POLICY, **SHORT_WAITS}))
        for weight, (node, port) in enumerate(zip(self.nodes, self.node_ports, strict=True), 1):
            gpus = f" Gres=gpu:{node.gpu_model}:{node.gpus} Features={node.gpu_model}" if node.gpus else ""
            lines.append(
                f"NodeName={node.name} NodeAddr={HOST} Port={port} Sockets=1 CoresPerSocket=64 "
                f"ThreadsPerCore=1 RealMemory=512000 TmpDisk=4000000 Weight={weight}{gpus}\n"
            )
        return "".join([*lines, PLACEHOLDER])

    def _write_gpus(self) -> None:
        devices = make_folder(self.folder / "dev")
        lines = []
        for node in self.nodes:
            for number in range(node.gpus):
                # Slurm sets CUDA_VISIBLE_DEVICES only for a real device, and any will do.
                if not (device := devices / f"gpu{number}").is_symlink():
                    device.symlink_to("/dev/null")
            if node.gpus:
                files = f"{devices}/gpu[0-{node.gpus - 1}]"
                lines.append(f"NodeName={node.name} Name=gpu Type={node.gpu_model} File={files}\n")
        write_file(self.folder / "gres.conf", "".join(lines))

    def _write_topology(self) -> None:
        leaves = {
            switch: ",".join(node.name for node in self.nodes if node.switch == switch)
            for switch in dict.fromkeys(node.switch for node in self.nodes if node.switch)
        }
        lines = [f"SwitchName={switch} Nodes={nodes}\n" for switch, nodes in leaves.items()]
        if lines:
            # A job can span only switches that have one above them.
            lines.append(f"SwitchName={self.name}-top Switches={','.join(leaves)}\n")
            write_file(self.folder / "topology.conf", "".join(lines))

    def _write_scripts(self) -> None:
        library = programs.NSS_WRAPPER
        real = shlex.quote(programs.find("srun"))
        srun = SRUN.format(conf=self.node_conf(self.nodes[0]), library=library, srun=real)
        write_file(make_folder(self.bin) / "srun", srun, 0o755)
        prolog = TASK_PROLOG.format(conf=self.slurm_conf, library=library, bin=self.bin, host=HOST)
        if hub := os.environ.get("HF_ENDPOINT"):
            prolog += f'[ -n "$HF_ENDPOINT" ] || echo export HF_ENDPOINT={shlex.quote(hub)}\n'
        write_file(self.folder / "task-prolog", prolog, 0o755)


def render(settings: Mapping[str, object]) -> str:
    return "".join(f"{name}={value}\n" for name, value in settings.items())


def unix_user() -> str:
    try:
        return pwd.getpwuid(os.geteuid()).pw_name
    except KeyError:
        raise SandboxError(f"Slurm needs a name for user {os.geteuid()}. Add it to /etc/passwd.") from None


@functools.cache
def _release() -> tuple[int, int]:
    done = subprocess.run([programs.find("slurmd"), "-V"], capture_output=True, text=True, timeout=60)
    found = re.search(r"(\d+)\.(\d+)", done.stdout)
    if not found or (int(found[1]), int(found[2])) < (22, 5):
        raise SandboxError(
            f"The sandbox needs Slurm 22.05 or later, but `slurmd -V` says {done.stdout.strip()!r}. "
            "Debian 12 and Ubuntu 24.04 have it."
        )
    return int(found[1]), int(found[2])
