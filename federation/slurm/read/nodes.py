"""Nodes, from `sinfo --json` up to 22.05 and `scontrol show nodes --json` after it."""

from federation.slurm.read import gpus, values
from federation.slurm.read.answers import Entry, entries, reading
from federation.slurm.read.states import node_state
from federation.slurm.records import Node


def read_nodes(text: str) -> list[Node]:
    with reading("its nodes"):
        return [_read_node(entry) for entry in entries(text, "nodes")]


def _read_node(entry: Entry) -> Node:
    used = gpus.total(gpus.in_gres(entry.get("gres_used") or ""))
    return Node(
        name=values.string(entry["name"]),
        state=node_state(values.words(entry["state"]) + values.words(entry.get("state_flags"))),
        cpus=values.number(entry.get("cpus")) or 0,
        memory_mb=values.number(entry.get("real_memory")) or 0,
        gpus=gpus.in_gres(entry.get("gres") or ""),
        gpus_used=used.count or gpus.in_tres(entry.get("tres_used") or "").count,
        features=values.words(entry.get("features")),
        partitions=values.words(entry.get("partitions")),
        reason=values.string(entry.get("reason")),
    )
