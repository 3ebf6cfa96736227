"""What a cluster's configuration lacks for each feature, with the lines that give it."""

import posixpath
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from shlex import quote

from federation.adoption.examining import USERS_GROUP, Examined, Setup
from federation.catalogue import recognise
from federation.provisioning import live
from federation.slurm import hostlist
from federation.slurm.access import Access
from federation.slurm.read.config import read_version
from federation.slurm.survey import missing_settings
from tenants.slurm_names import owned

MOST_NAMED = 10
CONF, SHELL = "slurm.conf", "root's shell"
# Every setting of the survey's belongs to one feature.
FEATURES = {
    "Metering": ("AccountingStorageType", "AccountingStorageTRES", "AccountingStoreFlags"),
    "Placing GPUs": ("GresTypes", "SelectType"),
    "Quotas and contracts": ("AccountingStorageEnforce", "EnforcePartLimits", "PriorityFlags"),
    "Tiers and preemption": ("PreemptType", "PreemptMode", "PriorityType", "PriorityWeightQOS"),
}
# Settings that are lists, each with what `scontrol show config` prints in it that must not be written back.
LISTS = {
    "AccountingStorageEnforce": {"none"},
    "AccountingStorageTRES": {"cpu", "mem", "energy", "node", "billing", "fs/disk", "vmem", "pages"},
    "AccountingStoreFlags": set(),
    "GresTypes": set(),
    "PreemptMode": {"off", "cancel", "suspend"},
    "PreemptParameters": set(),
    "PriorityFlags": set(),
    "PrivateData": {"none"},
    "SelectTypeParameters": {"none", "cr_cpu", "cr_core", "cr_socket"},
    "SlurmctldParameters": set(),
    "TaskPlugin": {"task/none", "none"},
}
# What the site's own users would notice.
CAUTIONS = {
    "AccountingStorageType": "It needs a running slurmdbd, named in AccountingStorageHost.",
    "AccountingStorageEnforce": "Users with no association can then no longer submit, and the limits that "
    "the site has stored take effect.",
    "EnforcePartLimits": "Jobs over a partition's limits are then refused, where they used to wait.",
    "PriorityFlags": "MAX_TRES changes what the site's own TRESBillingWeights add up to.",
    "SelectType": "Change it only while no job runs: Slurm may lose the jobs that it has.",
    "PreemptType": "Any preemption that the site has by partition ends.",
    "PreemptMode": "Partitions and QOS that have no PreemptMode of their own then requeue.",
    "PriorityType": "The queue is then no longer in order of arrival.",
    "PriorityWeightQOS": "The priorities of the site's own QOS then count too.",
}


@dataclass(frozen=True, slots=True)
class Gap:
    feature: str
    needed: bool  # before the cluster is managed
    why: str
    where: str = ""
    lines: tuple[str, ...] = ()


def _words(config: Mapping[str, str], name: str) -> list[str]:
    return [word for word in config.get(name, "").split(",") if word]


def _line(config: Mapping[str, str], name: str, wanted: str) -> str:
    """The whole setting, since a second line of the same name would replace the site's."""
    kept = [word for word in _words(config, name) if name in LISTS and word.lower() not in LISTS[name]]
    added = [word for word in wanted.split(",") if word.lower() not in map(str.lower, kept)]
    return f"{name}={','.join([*kept, *added])}"


def _lacking(config: Mapping[str, str], name: str, wanted: str) -> tuple[str, ...]:
    has = set(wanted.lower().split(",")) <= set(map(str.lower, _words(config, name)))
    return () if has else (_line(config, name, wanted),)


def _settings(config: Mapping[str, str]) -> Iterator[Gap]:
    missing = dict(line.split("=") for line in missing_settings(config))
    for feature, names in FEATURES.items():
        if lacked := [name for name in names if name in missing]:
            why = " ".join(CAUTIONS[name] for name in lacked if name in CAUTIONS)
            yield Gap(feature, True, why, CONF, tuple(_line(config, name, missing[name]) for name in lacked))


def _policy(setup: Setup, access: Access, config: Mapping[str, str]) -> Iterator[Gap]:
    user, path = quote(setup.user), access.partitions_file
    if not setup.administrator:
        why = f"{setup.user} is no Slurm administrator."
        if {"accounts", "jobs", "usage", "users"} & set(_words(config, "PrivateData")):
            why += " PrivateData may hide accounts, jobs and history from it, so adopt again afterwards."
        change = (
            f"modify user where name={user} set" if setup.known_to_slurm else f"add user {user} account=root"
        )
        yield Gap("Writing policy", True, why, SHELL, (f"sacctmgr -i {change} adminlevel=Administrator",))
    if setup.file_is_foreign:
        why = f"{path} is not Moorage's, which would replace it. Name another partitions_file."
        yield Gap("Partitions", True, why)
        return
    made = [f"install -d -o {user} -m 755 {quote(posixpath.dirname(path))}"] * (not setup.folder_writable)
    made += [f"echo >> {quote(path)}"] * (not setup.file_exists)
    if made:
        why = f"{setup.user} will write {path}. Every host that reads slurm.conf needs the file."
        yield Gap("Partitions", True, why, SHELL, tuple(made))
    if not setup.included:
        why = "Unless the file is included, a restart of slurmctld loses Moorage's partitions and jobs."
        unread = f" slurm.conf can't be read on {setup.host}, so it may have the line already."
        yield Gap("Partitions", True, why + unread * (setup.included is None), CONF, (f"Include {path}",))
    controller = config.get("SlurmctldHost[0]", "localhost").split("(")[0].split(".")[0]
    if controller not in ("localhost", setup.host.split(".")[0]):
        why = f"Moorage writes {path} on {setup.host}. The controller, {controller}, must see that same file."
        yield Gap("Partitions", False, why)


def _running(setup: Setup, access: Access) -> Iterator[Gap]:
    wrapper, feature = quote(access.wrapper), "Running tenants' jobs"
    if not setup.python:
        yield Gap(feature, True, f"The wrapper needs Python 3.6 or later on {setup.host}, as python3.")
    lines = [f"install -d -m 1733 {quote(access.work_root)}"] * (not setup.work_root_exists)
    why = ["Every node must mount the work root."] * len(lines)
    if access.ssh_host and not setup.wrapper_current:
        lines += [f"install -D -m 755 as_user.py {wrapper}"]
        lines += [f"install -m 644 as_user_*.py {quote(posixpath.dirname(access.wrapper))}/"]
        why += ["Copy as_user*.py there from federation/slurm/ in this release of Moorage."]
    if not access.shared_user and not (setup.group_exists and setup.may_sudo):
        lines += [f"groupadd {USERS_GROUP}"] * (not setup.group_exists)
        rule = f"{setup.user} ALL=(%{USERS_GROUP},!root) NOPASSWD: {access.wrapper}"
        lines += [f"echo {quote(rule)} >> /etc/sudoers.d/moorage"] * (not setup.may_sudo)
        why += [f"Put members' Unix accounts in {USERS_GROUP}."]
    if lines:
        yield Gap(feature, True, " ".join(why), SHELL, tuple(lines))


def _wishes(found: Examined) -> Iterator[Gap]:
    config, nodes = found.config, found.nodes
    selection = config.get("SelectTypeParameters", "").upper()
    if "MEMORY" not in selection:
        unit = next(
            (unit for unit in ("CPU", "Socket") if f"CR_{unit.upper()}" in selection.split(",")), "Core"
        )
        why = "Memory isn't allocated. Set DefMemPerCPU too, or a job that names none takes a whole node's."
        yield Gap(
            "Memory in limits",
            False,
            why,
            CONF,
            _lacking(config, "SelectTypeParameters", f"CR_{unit}_Memory"),
        )
    older = read_version(f"slurm {found.survey.version}") < (23, 2)
    warning = (
        ("SlurmctldParameters", "preempt_send_user_signal")
        if older
        else ("PreemptParameters", "send_user_signal")
    )
    if lines := _lacking(config, *warning):
        yield Gap(
            "Warning of preemption", False, "A job's --signal is sent only at its time limit.", CONF, lines
        )
    why = "A job can use GPUs that it isn't metered for."
    if lines := _lacking(config, "ProctrackType", "proctrack/cgroup") + _lacking(
        config, "TaskPlugin", "task/cgroup"
    ):
        yield Gap("Isolating GPUs", False, why, CONF, lines)
    if config.get("ConstrainDevices") != "yes":
        yield Gap("Isolating GPUs", False, why, "cgroup.conf", ("ConstrainDevices=yes",))
    if lines := _lacking(config, "PrivateData", "accounts,jobs,usage,users"):
        why = "Anyone with a shell sees every tenant's jobs. slurmdbd.conf needs the same line."
        yield Gap("Private jobs", False, why, CONF, lines)
    if len(nodes) > 1 and not found.survey.switches:
        why = "Slurm knows no switches. Describe them in topology.conf, as SwitchName=NAME Nodes=LIST."
        yield Gap(
            "Placing by topology", False, why, CONF, _lacking(config, "TopologyPlugin", "topology/tree")
        )
    if not found.survey.pyxis:
        why = "Install Enroot and Pyxis on every host first, and give the plugin's own path."
        yield Gap(
            "Containers", False, why, "plugstack.conf", ("required /usr/local/lib/slurm/spank_pyxis.so",)
        )


def _live_moves(setup: Setup) -> Iterator[Gap]:
    if setup.live_helper:
        return
    why = (
        f"{setup.host} has no helper, so the nodes may have none. Each needs CRIU, Python 3.8 or later, "
        "the live.key that the other clusters have, and the file that "
        "`python -m moorage_live.packing moorage-live` writes where Moorage is installed."
    )
    lines = (
        f"install -D -m 755 moorage-live {live.HELPER}",
        f"install -D -m 600 live.key {live.KEY}",
        *(f"echo {quote(line)} >> /etc/sudoers.d/moorage-live" for line in live.SUDO_RULE.splitlines()),
    )
    yield Gap("Live moves", False, why, f"{SHELL} on each node", lines)


def _selling(found: Examined) -> Iterator[Gap]:
    nodes = [node for node in found.nodes if node.gpus]
    if shared := [node for node in nodes if not all(map(owned, node.partitions))]:
        theirs = sorted({name for node in shared for name in node.partitions if not owned(name)})
        why = (
            f"{hostlist.compress(sorted(node.name for node in shared))} can be used but not reserved, since "
            f"nothing preempts the site's jobs. To sell a node, take it out of {', '.join(theirs)}."
        )
        yield Gap("Reserved GPUs", False, why)
    if untyped := sorted(node.name for node in nodes if not all(gpus.model for gpus in node.gpus)):
        why = (
            f"The GPUs of {hostlist.compress(untyped)} have no type, and all count as the model `gpu`. "
            "Give them Type=MODEL in gres.conf, and Gres=gpu:MODEL:COUNT in slurm.conf."
        )
        yield Gap("GPU models", False, why)
    models = sorted({gpus.model.lower() for node in nodes for gpus in node.gpus} - {""})
    if unknown := [model for model in models if not recognise(model)]:
        why = f"The catalogue doesn't recognise {', '.join(unknown)}. Name each in a site file's gpu_models."
        yield Gap("GPU models", False, why)


def name_gaps(taken: Sequence[str]) -> list[Gap]:
    """For what bears Moorage's prefix on a cluster that Moorage has not written to."""
    listed = ", ".join(taken[:MOST_NAMED]) + f" and {len(taken) - MOST_NAMED} more" * (
        len(taken) > MOST_NAMED
    )
    why = (
        f"Moorage would take {listed} for its own, and change or remove them. Rename what is the site's, "
        "and make sure that no other Moorage manages this cluster."
    )
    return [Gap("Names", True, why)] if taken else []


def find_gaps(found: Examined, access: Access) -> list[Gap]:
    """The needed ones first, in an order in which their lines can be put in."""
    gaps = [
        *_settings(found.config),
        *_policy(found.setup, access, found.config),
        *_running(found.setup, access),
        *_wishes(found),
        *_live_moves(found.setup),
        *_selling(found),
    ]
    return sorted(gaps, key=lambda gap: not gap.needed)
