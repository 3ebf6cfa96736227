"""GPUs in Slurm's two notations: TRES (`gres/gpu:a100=2`) and GRES (`gpu:a100:2(IDX:0-1)`)."""

import re
from collections.abc import Iterable
from functools import lru_cache
from itertools import islice

from federation.slurm.read import tres, values
from federation.slurm.records import Gpus

NO_GPUS = Gpus(0)
MOST_INDEXES = 4096  # on one node, MIG slices included

# Commas inside the brackets, as in (IDX:0,2), don't separate items.
_GRES_ITEM = re.compile(r"([^,(]+(?:\(null\)[^,(]*)?)(?:\(([^)]*)\))?")
_GRES_COUNT = re.compile(r"\d+[KMG]?")
_NOT_MODELS = frozenset({"no_consume", "(null)"})


def total(groups: Iterable[Gpus]) -> Gpus:
    """The sum, which keeps its model only if all have the same one."""
    present = [group for group in groups if group.count]
    models = {group.model for group in present}
    return Gpus(sum(group.count for group in present), models.pop() if len(models) == 1 else "")


@lru_cache(maxsize=4096)
def in_tres(text: str) -> Gpus:
    """The untyped count includes the typed ones, but a site may track either without the other."""
    amounts = tres.amounts(text)
    typed = total(
        Gpus(values.count(amount) or 0, name.removeprefix("gres/gpu:"))
        for name, amount in amounts.items()
        if name.startswith("gres/gpu:")
    )
    untyped = values.count(amounts.get("gres/gpu", "")) or 0
    return Gpus(untyped) if untyped > typed.count else typed


@lru_cache(maxsize=4096)
def in_gres(text: str) -> tuple[Gpus, ...]:
    """The GPUs of a node's GRES, a job's request or one node's share of a job, by model."""
    counts: dict[str, int] = {}
    for gpus, _ in _gres_items(text):
        counts[gpus.model] = counts.get(gpus.model, 0) + gpus.count
    return tuple(Gpus(count, model) for model, count in counts.items() if count)


@lru_cache(maxsize=4096)
def indexes_in_gres(text: str) -> tuple[int, ...]:
    return tuple(sorted(index for _, indexes in _gres_items(text) for index in indexes))


def _gres_items(text: str) -> Iterable[tuple[Gpus, list[int]]]:
    for item, detail in _GRES_ITEM.findall(text):
        name, *parts = re.split("[:=]", item.removeprefix("gres:").removeprefix("gres/"))
        if name != "gpu":
            continue
        indexes = _read_indexes(detail)
        if detail.startswith("CNT:"):
            parts.append(detail.removeprefix("CNT:"))
        if parts and _GRES_COUNT.fullmatch(parts[-1]):
            count = values.count(parts.pop()) or 0
        else:
            count = len(indexes) if detail.startswith("IDX:") else 1
        yield Gpus(count, next((part for part in parts if part not in _NOT_MODELS), "")), indexes


def _read_indexes(detail: str) -> list[int]:
    if not detail.startswith("IDX:"):
        return []
    spans = re.findall(r"(\d+)(?:-(\d+))?", detail)
    every = (index for first, last in spans for index in range(int(first), int(last or first) + 1))
    if len(indexes := list(islice(every, MOST_INDEXES + 1))) > MOST_INDEXES:
        raise ValueError(f"{detail[:80]!r} names more GPUs than a node can have")
    return indexes
