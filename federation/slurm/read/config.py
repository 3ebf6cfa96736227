"""A cluster's partitions, settings and release."""

import re

from federation.slurm.errors import Unreadable
from federation.slurm.read import tres, values
from federation.slurm.read.answers import Entry, entries, is_json, reading
from federation.slurm.records import PARTITION_AT_REST, Partition

_SETTING = re.compile(r"^(\w[\w\[\]]*) *= ?(.*)$", re.MULTILINE)
_VERSION = re.compile(r"^slurm[\w-]* (\d{1,4})\.(\d{1,4})", re.MULTILINE)


def read_partitions(text: str) -> list[Partition]:
    """Read `scontrol show partition --oneliner`, or its JSON."""
    with reading("its partitions"):
        if is_json(text):
            return [_read_entry(entry) for entry in entries(text, "partitions")]
        if text.strip() == "No partitions in the system":
            return []
        if not text.lstrip().startswith("PartitionName="):
            raise Unreadable(f"Expected partitions from Slurm, but got {text[:200]!r}")
        return [_read_line(line) for line in text.splitlines() if line.strip()]


def read_config(text: str) -> dict[str, str]:
    """Read `scontrol show config`. An unset value is empty."""
    settings: dict[str, str] = {}
    for name, value in _SETTING.findall(text):
        # The plugins' sections come after slurm.conf's, and must not hide it.
        settings.setdefault(name, "" if value.strip() == "(null)" else value.strip())
    if "ClusterName" not in settings:
        raise Unreadable(f"Expected Slurm's configuration, but got {text[:200]!r}")
    return settings


def read_version(text: str) -> tuple[int, int]:
    """Read `sinfo --version`: 22.05.8 is (22, 5)."""
    if not (match := _VERSION.search(text)):
        raise Unreadable(f"Expected Slurm's version, but got {text[:200]!r}")
    return int(match[1]), int(match[2])


def _read_line(line: str) -> Partition:
    fields = dict(item.split("=", 1) for item in line.split() if "=" in item)
    allowed = fields.get("AllowQos", "ALL")
    return Partition(
        name=fields["PartitionName"],
        nodes=frozenset(values.node_names(fields["Nodes"])),
        up=fields["State"] == "UP",
        default=fields["Default"] == "YES",
        allowed_qos=None if allowed == "ALL" else frozenset(values.words(allowed)),
        default_minutes=values.minutes(fields["DefaultTime"]),
        max_minutes=values.minutes(fields["MaxTime"]),
        default_memory_per_cpu_mb=values.count(fields.get("DefMemPerCPU", "")),
        billing_weights=_read_weights(fields.get("TRESBillingWeights", "")),
        restrictions={
            name: fields[name]
            for name, at_rest in PARTITION_AT_REST.items()
            if fields.get(name, at_rest) != at_rest and (name, fields[name]) != ("MinNodes", "0")
        },
    )


def _read_entry(entry: Entry) -> Partition:
    allowed = values.words(entry["qos"]["allowed"])
    return Partition(
        name=entry["name"],
        nodes=frozenset(values.node_names(entry["nodes"]["configured"])),
        up="UP" in entry["partition"]["state"],
        default="DEFAULT" in entry.get("flags", ()),
        allowed_qos=None if allowed in ((), ("ALL",)) else frozenset(allowed),
        default_minutes=values.number(entry["defaults"]["time"]),
        max_minutes=values.number(entry["maximums"]["time"]),
        default_memory_per_cpu_mb=values.number(entry["defaults"].get("partition_memory_per_cpu")),
        billing_weights=_read_weights(entry["tres"]["billing_weights"]),
    )


def _read_weights(text: str) -> dict[str, float]:
    weights = {}
    for name, weight in tres.amounts(text.lower()).items():
        unit = weight[-1].upper() if weight[-1].isalpha() else ""
        amount = float(weight[:-1] if unit else weight)
        if name == "mem":
            # A bare memory weight is for a MiB, and ours is for a GiB.
            weights[name] = amount * values.UNITS["G"] / values.UNITS[unit or "M"]
        else:
            weights[name] = amount / values.UNITS[unit]
    return weights
