"""Slurm's configuration for an inventory. One text serves every release from 21.08 on."""

import json
from collections import defaultdict
from collections.abc import Mapping, Sequence

from federation.catalogue import recognise
from federation.provisioning.inventory import Host, Inventory, Role
from federation.slurm import hostlist
from federation.slurm.survey import NEEDED

HEADER = "# Written by Moorage from the cluster's inventory. Change that, and not this file.\n"
PARTITIONS = "moorage/partitions.conf"  # Slurm looks for it beside slurm.conf
LIBEXEC = "/usr/local/libexec"

DAEMONS = {
    "AuthType": "auth/munge",
    "SlurmUser": "slurm",
    "StateSaveLocation": "/var/spool/slurmctld",
    "SlurmdSpoolDir": "/var/spool/slurmd",
    "SlurmctldLogFile": "/var/log/slurm/slurmctld.log",
    "SlurmdLogFile": "/var/log/slurm/slurmd.log",
    "MailProg": "/bin/true",
    "MpiDefault": "none",
    "LaunchParameters": "enable_nss_slurm",
    "ReturnToService": 2,
    "MaxArraySize": 10001,
    "MaxJobCount": 50000,
}
POLICY = {name: ",".join(words) for name, words in NEEDED.items()} | {
    "SelectTypeParameters": "CR_Core_Memory",
    "PriorityWeightQOS": "1000000",
    "PriorityWeightFairshare": "10000",
    "PriorityWeightAge": "1000",
}
CONFINED = {
    "ProctrackType": "proctrack/cgroup",
    "TaskPlugin": "task/cgroup,task/affinity",
    "JobAcctGatherType": "jobacct_gather/cgroup",
    "PrologFlags": "Contain",
}
UNCONFINED = {
    "ProctrackType": "proctrack/linuxproc",
    "TaskPlugin": "task/none",
    "JobAcctGatherType": "jobacct_gather/linux",
}
CONSTRAINTS = ("ConstrainDevices", "ConstrainCores", "ConstrainRAMSpace", "ConstrainSwapSpace")
# Cards that can be split keep eight render nodes each, of which a whole card uses the first.
SPLITTABLE = ("gfx942", "gfx950")


def _lines(settings: Mapping[str, object]) -> str:
    return "".join(f"{name}={value}\n" for name, value in settings.items())


def _names(hosts: Sequence[Host]) -> str:
    return hostlist.compress(host.name for host in hosts)


def _node(host: Host, weight: int) -> str:
    words = [f"NodeName={host.name}"]
    if host.address:
        words.append(f"NodeAddr={host.address}")
    words.append(f"CPUs={host.cpus}")
    if host.sockets:
        cores = host.cpus // host.sockets // host.threads_per_core
        words.append(f"Sockets={host.sockets} CoresPerSocket={cores} ThreadsPerCore={host.threads_per_core}")
    words.append(f"RealMemory={host.memory_mb}")
    if host.gpus:
        words.append(f"Gres=gpu:{host.gpu_model}:{host.gpus} Features={host.gpu_model}")
    words.append(f"Weight={weight}")
    if host.cloud:
        words.append("State=CLOUD")
    return " ".join(words) + "\n"


def _power_saving(inventory: Inventory, nodes: Sequence[Host]) -> dict[str, object]:
    settings: dict[str, object] = {
        "ResumeProgram": f"{LIBEXEC}/moorage-resume",
        "SuspendProgram": f"{LIBEXEC}/moorage-suspend",
        "ResumeFailProgram": f"{LIBEXEC}/moorage-suspend",  # a machine that never registers still costs money
        "ResumeTimeout": inventory.cloud.start_seconds,
        "SuspendTimeout": inventory.cloud.stop_seconds,
        "SuspendTime": inventory.cloud.idle_seconds,
        "TreeWidth": 65533,  # so that no node need know another's changing address to pass messages on
    }
    if fixed := [host for host in nodes if not host.cloud]:
        settings["SuspendExcNodes"] = _names(fixed)
    return settings


def _slurm_conf(inventory: Inventory, nodes: Sequence[Host], release: tuple[int, int]) -> str:
    controller, cloud = inventory.controller, [host for host in nodes if host.cloud]
    # Firmware and the kernel keep some of the memory that an inventory lists.
    parameters = ["preempt_send_user_signal", "node_reg_mem_percent=90"]
    private = ["accounts", "jobs", "usage", "users"]
    if cloud:
        parameters.append("idle_on_node_suspend")
        private.append("cloud")  # before 23.02, stopped nodes are hidden without it
    if any(not host.address for host in cloud):
        parameters.append("cloud_reg_addrs")
    models = sorted({host.gpu_model for host in nodes if host.gpus})
    identity = {
        "ClusterName": inventory.cluster,
        "SlurmctldHost": controller.name + f"({controller.address})" * bool(controller.address),
        "SlurmctldParameters": ",".join(parameters),
        "AccountingStorageHost": controller.address or controller.name,
    }
    policy = POLICY | {
        "AccountingStorageTRES": ",".join(["gres/gpu", *(f"gres/gpu:{model}" for model in models)]),
        "PrivateData": ",".join(private),
        # Without it, a job that names no memory takes all of its node's.
        "DefMemPerCPU": str(max(1, min((host.memory_mb // max(1, host.cpus) for host in nodes), default=1))),
    }
    if release >= (23, 2):  # older releases don't start with this key
        policy["PreemptParameters"] = "send_user_signal"
    if any(host.switch for host in nodes):
        policy["TopologyPlugin"] = "topology/tree"
    sections: list[Mapping[str, object]] = [
        identity | DAEMONS,
        policy,
        CONFINED if inventory.cgroups else UNCONFINED,
    ]
    if inventory.kubernetes:
        sections.append(dict.fromkeys(("Prolog", "Epilog"), f"{LIBEXEC}/moorage-guard"))
    if cloud:
        sections.append(_power_saving(inventory, nodes))
    # Slurm fills the lightest first: that packs small jobs, spares GPU nodes, and starts cloud hosts last.
    order = sorted(nodes, key=lambda host: (host.cloud, bool(host.gpus)))
    weights = {host.name: weight for weight, host in enumerate(order, 1)}
    partitions = (
        "# slurmctld won't start without a partition. Moorage writes the real ones in the included file.\n"
        f'PartitionName=placeholder Nodes="" State=INACTIVE Hidden=YES\nInclude {PARTITIONS}\n'
    )
    return "\n".join([*map(_lines, sections), "".join(_node(h, weights[h.name]) for h in nodes), partitions])


def _devices(host: Host) -> str:
    if host.gpu_files:
        return host.gpu_files
    stem, first, step = "/dev/nvidia", 0, 1
    if host.gpu_vendor == "placeholder":
        stem = "/var/lib/moorage/gpu"
    elif host.gpu_vendor == "amd":
        card = recognise(host.gpu_model)
        stem, first, step = (
            "/dev/dri/renderD",
            128,
            8 if card and card.compute_capability in SPLITTABLE else 1,
        )
    numbers = range(first, first + host.gpus * step, step)
    if len(numbers) == 1:
        return f"{stem}{first}"
    return f"{stem}[{first}-{numbers[-1]}]" if step == 1 else f"{stem}[{','.join(map(str, numbers))}]"


def _gres_conf(nodes: Sequence[Host]) -> str:
    """Files are named, because distributions build Slurm without the libraries that AutoDetect needs."""
    return "".join(
        f"NodeName={host.name} Name=gpu Type={host.gpu_model} File={_devices(host)}\n"
        for host in nodes
        if host.gpus
    )


def _topology_conf(inventory: Inventory, nodes: Sequence[Host]) -> str:
    if not any(host.switch for host in nodes):
        return "# No node names a switch, so slurm.conf sets no TopologyPlugin.\n"
    uplinks = {switch.name: switch.uplink for switch in inventory.switches}
    taken = {*uplinks, *(host.switch for host in nodes)}

    def unused(name: str) -> str:
        while name in taken:
            name += "_"
        return name

    leaves: dict[str, list[Host]] = defaultdict(list)
    for host in nodes:
        leaves[host.switch or unused(f"{inventory.cluster}-{'cloud' if host.cloud else 'other'}")].append(
            host
        )
    below: dict[str, dict[str, None]] = defaultdict(dict)  # in order, each once; the roots are under ""
    for name in leaves:
        while name:
            below[uplinks.get(name, "")][name] = None
            name = uplinks.get(name, "")
    for name in [name for name in leaves if name in below]:  # Slurm takes nodes or switches, never both
        leaves[own := unused(f"{name}-nodes")] = leaves.pop(name)
        below[name][own] = None
    if len(roots := below.pop("")) > 1:  # a job can span only switches that have one above them
        below[unused(f"{inventory.cluster}-top")] = roots
    lines = [f"SwitchName={name} Nodes={_names(hosts)}\n" for name, hosts in leaves.items()]
    return "".join(
        lines + [f"SwitchName={name} Switches={','.join(under)}\n" for name, under in below.items()]
    )


def _cgroup_conf(inventory: Inventory, release: tuple[int, int]) -> str:
    if inventory.cgroups:
        return _lines(dict.fromkeys(CONSTRAINTS, "yes"))
    # slurmd always loads a cgroup plugin. Before `disabled` existed, v1 did nothing unless it was asked to.
    return _lines({"CgroupPlugin": "disabled" if release >= (24, 5) else "cgroup/v1"})


def _cloud_json(inventory: Inventory) -> str:
    cloud = inventory.cloud
    settings = {
        "start": cloud.start,
        "stop": cloud.stop,
        "start_seconds": cloud.start_seconds,
        "stop_seconds": cloud.stop_seconds,
        "ids": {host.name: host.cloud_id or host.name for host in inventory.hosts if host.cloud},
    }
    return json.dumps(settings, indent=2) + "\n"


def render(inventory: Inventory, release: tuple[int, int] = (22, 5)) -> dict[str, str]:
    """The files of /etc/slurm, by name. `release` is the oldest of Slurm's that must read them."""
    nodes = inventory.having(Role.COMPUTE)
    files = {
        "slurm.conf": HEADER + _slurm_conf(inventory, nodes, release),
        "gres.conf": HEADER + _gres_conf(nodes),
        "topology.conf": HEADER + _topology_conf(inventory, nodes),
        "cgroup.conf": HEADER + _cgroup_conf(inventory, release),
    }
    if any(host.cloud for host in nodes):
        files["cloud.json"] = _cloud_json(inventory)
    return files
