"""What a --dependency value waits for."""

import re
from dataclasses import dataclass

from scheduling.sbatch.spec import Condition, Dependency, ScriptError
from scheduling.sbatch.values import MAX_NUMBER

_CONDITIONS = {condition.value: condition for condition in Condition} | {"aftercorr": Condition.SUCCEEDED}
_TARGET = re.compile(r"(?:(w[a-z0-9]{9})|([0-9]{1,10})(?:(_[0-9]{1,7})|_\*)?)(\+[0-9]{1,9})?")
_FIX = (
    "Give after, afterany, afterok or afternotok with a workload's or Slurm job's id, such as "
    "afterok:1234, or singleton."
)


@dataclass(frozen=True, slots=True)
class Waits:
    dependencies: tuple[Dependency, ...]
    any_one: bool
    singleton: bool
    changes: tuple[str, ...]  # where Moorage differs from Slurm


def parse_dependency(text: str) -> Waits:
    if "," in text and "?" in text:
        raise ScriptError("Join the conditions with commas (all of them) or with ? (any one), not both.")
    dependencies: list[Dependency] = []
    changes: list[str] = []
    singleton = False
    for item in filter(None, re.split(r"[,?]", text)):
        if item.lower() == "singleton":
            singleton = True
            continue
        kind, *targets = item.split(":") if ":" in item else ("afterany", item)
        kind = kind.lower()
        if kind not in _CONDITIONS:
            raise ScriptError(_FIX)
        if kind == "aftercorr":
            changes.append("is treated as afterok, so every task waits for the whole of the other array.")
        for target in targets:
            match = _TARGET.fullmatch(target)
            if not match or not 1 <= int(match[2] or 1) <= MAX_NUMBER:
                raise ScriptError(_FIX)
            if match[4]:
                changes.append("loses its +minutes delay. Use --begin, or sleep in the script.")
            dependencies.append(Dependency(_CONDITIONS[kind], match[1] or f"{int(match[2])}{match[3] or ''}"))
    any_one = "?" in text and bool(dependencies)
    if singleton and any_one:
        raise ScriptError("singleton can't be one of several choices. Join it with a comma.")
    return Waits(tuple(dict.fromkeys(dependencies)), any_one, singleton, tuple(dict.fromkeys(changes)))
