"""What a cluster is, and whether its slurm.conf lets Moorage keep its promises."""

from collections.abc import Mapping
from dataclasses import dataclass, field

# Each setting must hold these words, among whatever else the site has there.
NEEDED = {
    "AccountingStorageType": ("accounting_storage/slurmdbd",),
    "AccountingStorageEnforce": ("associations", "limits", "qos"),
    "AccountingStorageTRES": ("gres/gpu",),
    "AccountingStoreFlags": ("job_comment",),
    "GresTypes": ("gpu",),
    "SelectType": ("select/cons_tres",),
    "PreemptType": ("preempt/qos",),
    "PreemptMode": ("REQUEUE",),
    "PriorityType": ("priority/multifactor",),
    "PriorityFlags": ("MAX_TRES",),
    "EnforcePartLimits": ("ALL",),
}


@dataclass(frozen=True, slots=True)
class Survey:
    version: str
    pyxis: bool
    max_array_size: int
    missing_settings: tuple[str, ...]  # lines for slurm.conf
    switches: Mapping[str, str] = field(default_factory=dict)  # each leaf switch's node list


def missing_settings(config: Mapping[str, str]) -> tuple[str, ...]:
    missing = [
        f"{name}={','.join(words)}"
        for name, words in NEEDED.items()
        if not {word.lower() for word in words} <= set(config.get(name, "").lower().split(","))
    ]
    if config.get("PriorityWeightQOS", "0") == "0":
        missing.append("PriorityWeightQOS=1000000")
    return tuple(missing)
