"""A fleet from a CSV inventory with a row for each node."""

from federation.slurm import hostlist
from scheduling.simulation import cells
from scheduling.simulation.fleet import ANY_MODEL, Fleet, Node
from scheduling.simulation.table import find_header, likeness, rows
from scheduling.simulation.trace import Malformed

SPELLINGS = {
    "cluster": ["cluster", "clustername", "site"],
    "node": ["node", "nodename", "host", "hostname"],
    "gpu_model": ["gpumodel", "gputype", "model"],
    "gpus": ["gpus", "numgpu", "numgpus", "gpucount"],
    "switch": ["switch"],
}
MOST_GPUS = 100_000
MOST_A_NODE = 128


def is_inventory(text: str) -> bool:
    header = find_header(text, SPELLINGS)
    return len(header.columns) > 1 and not any(":" in name for name in header.names)


def _gpus(text: str) -> int:
    if (gpus := 0 if cells.is_unset(text) else cells.count(text)) > MOST_A_NODE:
        raise ValueError(f"at most {MOST_A_NODE}, as a row is one node")
    return gpus


def _names(text: str) -> tuple[str, ...]:
    try:
        return hostlist.expand(text) if "[" in text else (text,)
    except ValueError:
        raise ValueError("a name, or a range such as gpu[01-04]") from None


def _cluster(text: str) -> str:
    if not text:
        raise ValueError("a cluster's name")
    return text


def read_inventory(text: str) -> Fleet:
    header = find_header(text, SPELLINGS)
    for column in ("cluster", "gpus"):
        if column not in header.columns:
            raise header.lacks(f"a node's {column}", f"Name one {column}.")
    clusters: dict[str, list[Node]] = {}
    lines: dict[tuple[str, str], int] = {}
    spellings: dict[str, str] = {}
    for row in rows(text, header):
        if "node" in header.columns and not row.text("node"):
            raise row.mistake("node is empty. Every row is a node, so remove any that holds totals or units.")
        cluster, gpus = row.read("cluster", _cluster), row.read("gpus", _gpus)
        if (earlier := spellings.setdefault(likeness(cluster), cluster)) != cluster:
            raise row.mistake(f"the cluster {cluster!r} is spelled {earlier!r} above. Spell it one way.")
        model = ANY_MODEL if cells.is_unset(row.text("gpu_model")) else row.text("gpu_model").lower()
        for name in row.read("node", _names):
            if name and (cluster, name) in lines:
                raise row.mistake(f"{cluster}'s node {name} is already on line {lines[cluster, name]}.")
            lines[cluster, name] = row.line
            if gpus:
                clusters.setdefault(cluster, []).append(Node(gpus, model, row.text("switch")))
    if not clusters:
        raise Malformed(f"Line {header.line}: no node below this header has GPUs.")
    return Fleet(clusters=clusters)
