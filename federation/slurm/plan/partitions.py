"""Partitions change live through scontrol, and are written to a file for the controller's next start.

`scontrol reconfigure` would do both, but would also undo the site's live changes to its own partitions.
"""

from federation.slurm import hostlist
from federation.slurm.plan.steps import Found, Step, listed
from federation.slurm.records import PARTITION_AT_REST, Partition, Policy
from tenants.slurm_names import owned

HEADER = "# Moorage writes this file, and undoes changes to it.\n"
CLEARED_BY = {"QoS": "", "MaxMemPerCPU": "0", "MaxMemPerNode": "0"}
REPLACE_FILE = 'umask 022 && cat > "$1.new" && mv -f -- "$1.new" "$1"'


def _spelled(partition: Partition) -> dict[str, str]:
    weights = (
        f"{tres}={weight:g}{'G' if tres == 'mem' else ''}"
        for tres, weight in sorted(partition.billing_weights.items())
    )
    return {
        "Nodes": hostlist.compress(sorted(partition.nodes)),
        "State": "UP" if partition.up else "DOWN",
        "Default": "YES" if partition.default else "NO",
        "AllowQos": "ALL" if partition.allowed_qos is None else listed(partition.allowed_qos),
        "DefaultTime": str(partition.default_minutes or "NONE"),
        "MaxTime": str(partition.max_minutes or "UNLIMITED"),
        "DefMemPerCPU": str(partition.default_memory_per_cpu_mb or 0),
        "TRESBillingWeights": ",".join(weights),
    }


def _line(partition: Partition) -> list[str]:
    return [f"PartitionName={partition.name}", *map("=".join, _spelled(partition).items())]


def partition_steps(wanted: Policy, found: Found, path: str) -> tuple[list[Step], list[Step]]:
    ours = {partition.name: partition for partition in found.policy.partitions if owned(partition.name)}
    steps = []
    text = HEADER + "".join(" ".join(_line(partition)) + "\n" for partition in wanted.partitions)
    if text != found.partitions_file and (wanted.partitions or found.partitions_file.strip()):
        steps.append(Step("Write the partitions file", ("sh", "-c", REPLACE_FILE, "sh", path), text))
    for partition in wanted.partitions:
        name, *settings = _line(partition)
        if existing := ours.pop(partition.name, None):
            changed = [setting for setting in settings if setting not in _line(existing)]
            changed += [
                f"{key}={CLEARED_BY.get(key, PARTITION_AT_REST[key])}" for key in existing.restrictions
            ]
            if changed:
                description = f"Set partition {partition.name}: {' '.join(changed)}"
                steps.append(Step(description, ("scontrol", "update", name, *changed)))
        else:
            description = f"Add partition {partition.name}: {' '.join(settings)}"
            steps.append(Step(description, ("scontrol", "create", name, *settings)))
    removals = [Step(f"Remove partition {n}", ("scontrol", "delete", f"PartitionName={n}")) for n in ours]
    return steps, removals
