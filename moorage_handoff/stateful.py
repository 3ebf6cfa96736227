"""Objects that give and take their state through methods: modules, optimisers and random generators."""

from __future__ import annotations

import importlib
import sys
from types import ModuleType
from typing import Any, Callable, Tuple

Accessors = Tuple[Callable[[], Any], Callable[[Any], Any]]

GLOBAL_GENERATORS = ("random", "numpy.random", "torch")
_METHODS = (("state_dict", "load_state_dict"), ("getstate", "setstate"), ("get_state", "set_state"))


def _of_torch(torch: Any) -> Accessors:
    def get() -> list[Any]:
        on_devices = torch.cuda.get_rng_state_all() if torch.cuda.is_initialized() else []
        return [torch.get_rng_state(), *on_devices]

    def put(states: list[Any]) -> None:
        torch.set_rng_state(states[0])
        if states[1:] and torch.cuda.is_available():
            torch.cuda.init()  # or a seed that is still queued would win
            torch.cuda.set_rng_state_all(states[1 : 1 + torch.cuda.device_count()])

    return get, put


def accessors(value: Any) -> Accessors | None:
    if isinstance(value, ModuleType) and value.__name__ in ("torch", "torch.random", "torch.cuda"):
        return _of_torch(sys.modules["torch"])
    for get, put in _METHODS:
        if callable(getattr(value, get, None)) and callable(getattr(value, put, None)):
            return getattr(value, get), getattr(value, put)
    if type(value).__module__.startswith("numpy.random"):
        bits = getattr(value, "bit_generator", value)
        if hasattr(bits, "random_raw"):
            return lambda: bits.state, lambda state: setattr(bits, "state", state)
    return None


def global_generators() -> dict[str, ModuleType]:
    return {name: sys.modules[name] for name in GLOBAL_GENERATORS if name in sys.modules}


def import_generators(names: list[str]) -> dict[str, ModuleType]:
    """The source may have imported one in its loop, which this process hasn't reached."""
    return {name: importlib.import_module(name) for name in GLOBAL_GENERATORS if name in names}
