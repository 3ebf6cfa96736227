"""Reduces a job's GPU options to one model and plain counts, and applies the request's own count."""

from dataclasses import replace

from scheduling.sbatch.choices import Choices, value_of
from scheduling.sbatch.gres import Gpus, parse_gpus, parse_gres
from scheduling.sbatch.messages import about, cited
from scheduling.sbatch.shape import measure
from scheduling.sbatch.spec import Directive, ScriptError

_COUNTS = ("gres", "gpus", "gpus-per-node", "gpus-per-socket", "gpus-per-task")
_NEED_GPUS = ("cpus-per-gpu", "mem-per-gpu", "gpu-bind")


def settle_gpus(chosen: Choices, notes: list[str]) -> str:
    """Leaves only untyped, non-zero GPU counts in `chosen`, and returns the model."""
    requests = _requests(chosen)
    total = chosen.get("gpus")
    if total is None or total.line is not None:
        model = _model(requests, chosen, strict=True)
        _rewrite(chosen, {name: gpus.count for name, gpus in requests.items()})
        _prefer_gres(chosen, requests, notes)
        return model

    wanted = parse_gpus(total.value or "")
    model = (wanted.model or _model(requests, chosen, strict=False)) if wanted.count else ""
    surplus = ("ntasks-per-gpu", *(() if wanted.count else _NEED_GPUS))
    replaced = [chosen[name] for name in requests if name != "gpus"]
    replaced += [chosen.pop(name) for name in surplus if name in chosen]
    if replaced:
        notes.append(f"{about(total)} replaces {', '.join(map(cited, replaced))}.")
    _rewrite(chosen, {})
    if wanted.count:
        if per_node := requests.get("gres") or requests.get("gpus-per-node"):
            _grow(total, -(-wanted.count // per_node.count), chosen, notes)
        _spread(total, wanted.count, chosen, notes)
    return model


def _requests(chosen: Choices) -> dict[str, Gpus]:
    requests = {}
    for name in filter(chosen.__contains__, _COUNTS):
        value = value_of(chosen, name)
        gpus = parse_gres(value)[0] if name == "gres" else parse_gpus(value)
        if gpus and gpus.count:
            requests[name] = gpus
    return requests


def _model(requests: dict[str, Gpus], chosen: Choices, *, strict: bool) -> str:
    first = next((name for name, gpus in requests.items() if gpus.model), None)
    if first is None:
        return ""
    model = requests[first].model
    for name, gpus in requests.items():
        if gpus.model != model and (gpus.model or strict):
            raise ScriptError(
                f"{about(chosen[name])} and {cited(chosen[first])} don't name the same GPU model. "
                "A workload runs on one model: name it in both, or in neither."
            )
    return model


def _rewrite(chosen: Choices, counts: dict[str, int]) -> None:
    for name in filter(chosen.__contains__, _COUNTS):
        count = counts.get(name)
        if name == "gres":
            items = ([f"gpu:{count}"] if count else []) + parse_gres(value_of(chosen, name))[1]
        else:
            items = [str(count)] if count else []
        if items:
            chosen[name] = replace(chosen[name], value=",".join(items))
        else:
            del chosen[name]


def _prefer_gres(chosen: Choices, requests: dict[str, Gpus], notes: list[str]) -> None:
    """Both set the count for a node, and in Slurm --gres wins whichever comes last."""
    if {"gres", "gpus-per-node"} <= requests.keys() and requests["gres"] != requests["gpus-per-node"]:
        loser, winner = "gpus-per-node", "gres"
        if chosen[loser].line is None and chosen[winner].line is not None:
            notes.append(f"{about(chosen[loser])} replaces {cited(chosen[winner])}.")
            _rewrite(chosen, {name: gpus.count for name, gpus in requests.items() if name != winner})
        else:
            notes.append(f"{about(chosen.pop(loser))} was dropped: {cited(chosen[winner])} wins over it.")


def _spread(total: Directive, count: int, chosen: Choices, notes: list[str]) -> None:
    """Asks for `count` GPUs in all, in a way that suits the job's nodes."""
    layout = {name: directive for name, directive in chosen.items() if name not in _NEED_GPUS}
    shape = measure(layout, [])
    nodes, fixed = shape.nodes, shape.nodes == shape.max_nodes
    if count < nodes:
        _shrink(total, count, chosen, notes)
        nodes, fixed = count, True
    stated = "nodes" in chosen or {"ntasks", "ntasks-per-node"} <= chosen.keys()
    if stated and fixed and count % nodes == 0:
        chosen["gpus-per-node"] = Directive("gpus-per-node", str(count // nodes))
        chosen.setdefault("nodes", Directive("nodes", str(nodes)))
    else:
        chosen["gpus"] = Directive("gpus", str(count))


def _grow(total: Directive, nodes: int, chosen: Choices, notes: list[str]) -> None:
    """--ntasks-per-node alone holds a job to one node's tasks, and it would wait for ever for the GPUs."""
    if nodes > 1 and "ntasks-per-node" in chosen and not chosen.keys() & {"nodes", "ntasks", "nodelist"}:
        chosen["nodes"] = Directive("nodes", str(nodes))
        notes.append(f"{about(total)} takes {nodes} nodes, at the header's number of GPUs a node.")


def _shrink(total: Directive, nodes: int, chosen: Choices, notes: list[str]) -> None:
    """Slurm wants a GPU on every node of a GPU job, so the header's node count has to give way."""
    for name in ("nodes", "ntasks", "nodelist"):
        if name in chosen and (name == "nodelist" or chosen[name].line is None):
            raise ScriptError(
                f"{about(total)} leaves a node of {cited(chosen[name])} without a GPU. "
                "Ask for more GPUs or fewer nodes."
            )
    chosen["nodes"] = Directive("nodes", str(nodes))
    if "ntasks" in chosen and "ntasks-per-node" in chosen:
        tasks = min(int(value_of(chosen, "ntasks")), nodes * int(value_of(chosen, "ntasks-per-node")))
        chosen["ntasks"] = Directive("ntasks", str(tasks))
    notes.append(f"{about(total)} lowers the number of nodes to {nodes}, as each one needs a GPU.")
