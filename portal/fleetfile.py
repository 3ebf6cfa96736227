"""The fleet file of `moorage simulate`. Its contracts are spelled as the site file's are."""

import dataclasses
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import yaml

from portal.sitefile.document import Value, read_document
from scheduling.placement.snapshot import Place, Tuning
from scheduling.simulation.fleet import ANY_MODEL, Contract, Fleet, Node, card_of
from scheduling.simulation.inventory import MOST_A_NODE, MOST_GPUS

Clusters = Mapping[str, Sequence[Node]]
GPUS_A_NODE = 8
SPELLINGS = {
    "slug": "name",
    "model": "gpu_model",
    "gpu_type": "gpu_model",
    "gpus_a_node": "gpus_per_node",
    "members": "users",
    "home_cluster": "home",
    "tuning": "weights",
    "contracts": "tenants",
}
HARDWARE = ("gpus", "nodes", "gpu_model", "gpus_per_node")
TERMS = ("reserved", "burst", "priority", "quota")


def _is_list(value: Value) -> bool:
    return isinstance(value.node, yaml.SequenceNode)


def _fields(entry: Value, known: Sequence[str]) -> dict[str, Value]:
    others = [other for other, name in SPELLINGS.items() if name in known]
    fields: dict[str, Value] = {}
    for key, value in entry.fields((), [*known, *others]).items():
        if (twin := fields.setdefault(SPELLINGS.get(key, key), value)) is not value:
            raise value.mistake(f"{key} says the same as {twin.key} on line {twin.line}. Keep one.")
    return fields


def _named(section: Value, known: Sequence[str], bare: str) -> Iterator[tuple[str, Value, dict[str, Value]]]:
    """A list of entries with names, or a mapping from names. An entry that is one value gives `bare`."""
    lines: dict[str, int] = {}
    for entry in section.entries().values() if section.is_mapping else section.items():
        fields = _fields(entry, ("name", *known)) if entry.is_mapping or entry.is_empty else {bare: entry}
        if not section.is_mapping and "name" not in fields:
            raise entry.mistake(f"{entry.key} lacks name.")
        name = entry.key if section.is_mapping else fields["name"].text()
        entry.only_once(name, lines)
        yield name, entry, fields


def _within(value: Value, least: int, most: int) -> int:
    if not least <= value.count() <= most:
        raise value.mistake(f"{value.key} is {value.count()}, but must be from {least} to {most:,}.")
    return value.count()


def _by_model(value: Value, model: str) -> dict[str, int]:
    entries = value.entries() if value.is_mapping else {model: value}
    return {name.lower(): _within(count, 0, MOST_GPUS) for name, count in entries.items()}


def _nodes(entry: Value, fields: Mapping[str, Value], defaults: Mapping[str, Value]) -> list[Node]:
    given = {**defaults, **fields}
    model = given["gpu_model"].text() if "gpu_model" in given else ANY_MODEL
    each = _within(given["gpus_per_node"], 1, MOST_A_NODE) if "gpus_per_node" in given else GPUS_A_NODE
    if "nodes" in fields and _is_list(fields["nodes"]):
        if "gpus" in fields:
            raise fields["gpus"].mistake("give gpus or a list of nodes, but not both.")
        inherited = {key: given[key] for key in HARDWARE[2:] if key in given}
        return [node for group in fields["nodes"].items() for node in _group(group, inherited)]
    if not fields.keys() & {"gpus", "nodes"}:
        raise entry.mistake(f"{entry.key} lacks gpus or nodes.")
    gpus = _by_model(fields["gpus"], model) if "gpus" in fields else {}
    if "nodes" in fields:
        counts = _by_model(fields["nodes"], model)
        nodes, total = sum(counts.values()), sum(gpus.values())
        if gpus and nodes and "gpus_per_node" not in given and not total % nodes:
            each = min(total // nodes, MOST_A_NODE)
        if gpus and nodes * each != total:
            raise fields["gpus"].mistake(f"{nodes} nodes of {each} GPUs don't make {total}.")
        gpus = gpus or {name: count * each for name, count in counts.items()}
    if sum(gpus.values()) > MOST_GPUS:
        raise entry.mistake(f"{entry.key} has more than {MOST_GPUS:,} GPUs.")
    return [Node(min(each, left), name) for name, count in gpus.items() for left in range(count, 0, -each)]


def _group(group: Value, inherited: Mapping[str, Value]) -> list[Node]:
    """Like nodes. Here `gpus` is what each has."""
    fields = {**inherited, **_fields(group, ("count", "name", "gpus", "gpu_model", "gpus_per_node"))}
    each = fields.get("gpus") or fields.get("gpus_per_node")
    model = fields["gpu_model"].text().lower() if "gpu_model" in fields else ANY_MODEL
    node = Node(_within(each, 1, MOST_A_NODE) if each else GPUS_A_NODE, model)
    return [node] * (_within(fields["count"], 0, MOST_GPUS // node.gpus) if "count" in fields else 1)


def _cluster(name: str, at: Value, clusters: Clusters) -> str:
    if name not in clusters:
        raise at.mistake(f"there is no cluster {name[:60]!r}. The clusters are: {', '.join(clusters)}.")
    return name


def _reserve(value: Value, model: str, cluster: str, home: str, unsold: Counter[Place]) -> Counter[Place]:
    """At home first, and then where most is unsold."""
    left, taken = value.count(), Counter[Place]()
    places = [
        place
        for place, _ in unsold.most_common()
        if cluster in ("", place.cluster)
        and model in ("", place.gpu_model, card_of(place.gpu_model).name, card_of(place.gpu_model).family)
    ]
    for place in sorted(places, key=lambda place: (unsold[place] < value.count(), place.cluster != home)):
        taken[place] = min(left, unsold[place])
        unsold[place] -= taken[place]
        left -= taken[place]
    if left:
        what = " ".join(filter(None, (model, "GPUs", cluster and f"on {cluster}")))
        raise value.mistake(f"{value.count()} {what} can't be reserved: only {taken.total()} are left.")
    return +taken


def _contract(fields: Mapping[str, Value], home: str, clusters: Clusters, unsold: Counter[Place]) -> Contract:
    reserved = Counter[Place]()
    if section := fields.get("reserved"):
        for model, value in (section.entries() if section.is_mapping else {"": section}).items():
            for cluster, count in (value.entries() if value.is_mapping else {"": value}).items():
                pinned = cluster and _cluster(cluster, count, clusters)
                reserved += _reserve(count, model.lower(), pinned, home, unsold)
    return Contract(
        reserved=reserved,
        burst=fields["burst"].count() if "burst" in fields else None,
        quota=fields["quota"].count() if "quota" in fields else None,
        priority=_within(fields["priority"], 0, 100) if "priority" in fields else Contract().priority,
    )


def _tuning(section: Value) -> Tuning:
    given = section.fields((), [field.name for field in dataclasses.fields(Tuning)])
    weights: dict[str, Any] = {name: value.number() for name, value in given.items()}
    return Tuning(**weights)


def _names(value: Value | None) -> list[Value]:
    return [] if value is None or value.is_empty else value.items() if _is_list(value) else [value]


def _note(known: dict[str, str], name: str, at: Value, what: str, holder: str) -> None:
    if known.setdefault(name, holder) != holder:
        raise at.mistake(f"{name} already has the {what} {known[name]}.")


def read_fleet(data: bytes) -> Fleet:
    root = read_document(data)
    top = _fields(root, ("clusters", "users", "homes", "tenants", "weights", "gpu_model", "gpus_per_node"))
    if "clusters" not in top:
        raise root.mistake("the file lacks clusters.")
    clusters: dict[str, list[Node]] = {}
    homes: dict[str, str] = {}
    for name, entry, fields in _named(top["clusters"], (*HARDWARE, "users"), "gpus"):
        clusters[name] = _nodes(entry, fields, {key: top[key] for key in HARDWARE if key in top})
        if not clusters[name]:
            raise entry.mistake(f"{name} has no GPUs.")
        for user in _names(fields.get("users")):
            _note(homes, user.text(), user, "home", name)
    if not clusters:
        raise top["clusters"].mistake("clusters is empty.")
    for section in filter(None, map(top.get, ("users", "homes"))):
        for name, entry, fields in _named(section, ("home",), "home"):
            if "home" in fields:
                _note(homes, name, entry, "home", _cluster(fields["home"].text(), fields["home"], clusters))

    unsold, contracts, tenants = Counter[Place](), {}, dict[str, str]()
    for name, nodes in clusters.items():
        for node in nodes:
            unsold[Place(name, node.gpu_model)] += node.gpus
    entries = _named(top["tenants"], ("users", "home", *TERMS), "home") if "tenants" in top else ()
    for name, entry, fields in entries:
        if "home" in fields:
            _note(homes, name, entry, "home", _cluster(fields["home"].text(), fields["home"], clusters))
        for user in _names(fields.get("users")):
            _note(tenants, user.text(), user, "tenant", name)
        contracts[name] = _contract(fields, homes.get(name, ""), clusters, unsold)
    tuning = _tuning(top["weights"]) if "weights" in top else Tuning()
    return Fleet(clusters=clusters, homes=homes, contracts=contracts, tenants=tenants, tuning=tuning)
