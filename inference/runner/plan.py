"""What a runner is to fetch, start and watch."""

import json
import os
from typing import Any, NamedTuple, Optional, Tuple

# Words of `Plan.command` that only the job can fill in.
WEIGHTS, PORT, SOCKET, THREADS = "{weights}", "{port}", "{socket}", "{threads}"


class Failure(Exception):
    """Why the replica can't go on, in a sentence or two for people."""


class Weights(NamedTuple):
    source: str  # a repository on the hub, or an absolute folder
    revision: str = ""
    file: str = ""
    gguf: bool = False  # the engine loads nothing else
    name: str = ""  # of its entry in the cache
    size: int = 0

    @property
    def is_folder(self) -> bool:
        return self.source.startswith("/")


class Plan(NamedTuple):
    command: Tuple[str, ...]
    arguments: Tuple[str, ...] = ()  # follow the command as they are, since people wrote them
    environment: Tuple[Tuple[str, str], ...] = ()
    key_variable: str = ""  # where the engine looks for its API key
    weights: Optional[Weights] = None
    service: bool = False
    notebook: bool = False
    image: str = ""
    mounts: Tuple[str, ...] = ()
    health_path: str = "/health"  # without one, listening counts as health
    start_seconds: float = 900
    check_seconds: float = 2  # between health checks
    unwell_seconds: float = 60
    state_folder: str = ""  # of a stateful service
    gated: bool = False  # it starts only once it is let in

    def as_json(self) -> str:
        return json.dumps({**self._asdict(), "weights": self.weights and self.weights._asdict()})


def from_json(text: str) -> Plan:
    values = _native(json.loads(text))
    return Plan(**{**values, "weights": values["weights"] and Weights(**values["weights"])})


def _native(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _native(each) for name, each in value.items()}
    if isinstance(value, list):
        return tuple(map(_native, value))
    # In a job's C locale, Python 3.6 can hand the system other text than ASCII only in this form.
    return os.fsdecode(value.encode()) if isinstance(value, str) else value
