"""What placement needs of a request, kept on its workload so that no cycle reads a script again."""

import json
from dataclasses import MISSING, dataclass, fields
from functools import lru_cache
from typing import Any, Self

from scheduling.sbatch import Shape


def _stated(values: Any) -> dict[str, Any]:
    pairs = ((field, getattr(values, field.name)) for field in fields(values))
    return {field.name: value for field, value in pairs if field.default is MISSING or value != field.default}


@dataclass(frozen=True, slots=True, kw_only=True)
class Demands:
    shape: Shape
    tasks: int = 1  # of an array, how many would run at once
    last_task: int = 0
    vendor: str = ""
    gpu_memory_gb: int = 0
    precision: str = ""
    region: str = ""
    volumes: tuple[str, ...] = ()
    constraint: str = ""
    nodelist: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()
    container: bool = False
    local_directory: bool = False  # it works in a folder that is on no known volume
    begins_later: bool = False
    has_parents: bool = False
    any_dependency: bool = False
    spreads: bool = False  # Slurm may put its GPUs on as many nodes as it likes
    places: tuple[str, ...] = ()
    warm: tuple[str, ...] = ()

    def as_json(self) -> dict[str, Any]:
        return _stated(self) | {"shape": _stated(self.shape)}

    @classmethod
    def from_json(cls, values: dict[str, Any]) -> Self:
        return _read(json.dumps(values))


@lru_cache(maxsize=2048)
def _read(text: str) -> Any:
    values: dict[str, Any] = {
        name: tuple(v) if isinstance(v, list) else v for name, v in json.loads(text).items()
    }
    return Demands(shape=Shape(**values.pop("shape", {})), **values)
