"""A request to run something, as a user makes it."""

import re
import shlex
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from functools import lru_cache
from typing import Any

from federation.catalogue import Precision, Vendor
from scheduling.models import Workload
from scheduling.sbatch import Directive, JobSpec, ScriptError, read_job
from tenants.errors import Refused
from tenants.tiers import Tier

MOST_SCRIPT_BYTES = 1_000_000
MOST_ENVIRONMENT_BYTES = 100_000
MOST_GPU_MEMORY_GB = 10_000
CHOICES: dict[str, Sequence[str]] = {
    "tier": tuple(Tier),
    "kind": [kind.value for kind in Workload.SUBMITTED_KINDS],
    "gpu_vendor": tuple(Vendor),
    "precision": tuple(Precision),
    "failover": Workload.Failover.values,
    "movable": Workload.Movable.values,
}
VARIABLE_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
UNSTORABLE = re.compile("[\0\ud800-\udfff]")


@dataclass(frozen=True, kw_only=True)
class Submission:
    """Give a script or a command. The other fields win over the script's header, as sbatch's options do."""

    script: str = ""
    command: str = ""  # a line for bash; on several nodes, each runs it once
    name: str = ""
    default_name: str = ""  # such as the script's file name
    tier: str = ""
    cluster: str = ""
    gpus: int | None = None
    gpu_model: str = ""
    nodes: int | None = None
    cpus: int | None = None  # for each task
    memory: str = ""  # for each node
    time: str = ""
    array: str = ""
    dependency: str = ""
    directory: str = ""
    container_image: str = ""
    container_mounts: str = ""
    environment: dict[str, str] = field(default_factory=dict)
    notify: bool = False
    kind: str = ""
    gpu_memory: int | None = None  # GB on each GPU, at least
    gpu_vendor: str = ""
    precision: str = ""
    region: str = ""
    volumes: list[str] = field(default_factory=list)
    reservation: str = ""
    deadline: str = ""
    failover: str = ""
    cross_vendor: bool = False
    movable: str = ""

    @property
    def fallback_name(self) -> str:
        """Of a command, only its program and script: names are widely seen, and the rest may be secret."""
        try:
            words = [word.rpartition("/")[2] for word in shlex.split(self.command[:2000]) if "=" not in word]
        except ValueError:
            words = []
        named = [*words[:1], *[word for word in words[1:] if word.endswith((".py", ".sh"))][:1]]
        return " ".join((self.default_name or " ".join(named)).split()) or "job"

    def as_json(self) -> dict[str, Any]:
        return {name: value for name, value in asdict(self).items() if value or type(value) is int}

    def spec(self) -> JobSpec:
        """Raises Refused, with the line or the field, when the request is malformed."""
        self._check()
        options = {
            "job-name": self.name,
            "gpus": self.gpus,
            "nodes": self.nodes,
            "cpus-per-task": self.cpus,
            "mem": self.memory,
            "time": self.time,
            "array": self.array,
            "dependency": self.dependency,
            "chdir": self.directory,
        }
        container = {"container-image": self.container_image, "container-mounts": self.container_mounts}
        script = self.script
        if self.command and (self.nodes or 1) > 1:
            # srun can't be called from inside a container, so here srun is what enters it.
            step = ["srun", *(f"--{name}={value}" for name, value in container.items() if value)]
            script = f"#!/bin/bash\nexec {shlex.join([*step, 'bash', '-c', self.command])}\n"
            options["ntasks-per-node"] = 1
        else:
            script = script or f"#!/bin/bash\nexec bash -c {shlex.quote(self.command)}\n"
            options |= container
        overrides = tuple(Directive(name, str(v)) for name, v in options.items() if v is not None and v != "")
        try:
            return _read(script, overrides)
        except ScriptError as error:
            raise Refused(str(error)) from None

    def _check(self) -> None:
        if bool(self.script.strip()) == bool(self.command.strip()):
            raise Refused("Give either a script or a command, and not an empty one.")
        for name, value in vars(self).items():
            texts = [*value, *value.values()] if isinstance(value, dict) else [value]
            texts = value if isinstance(value, list) else texts
            if any(isinstance(text, str) and UNSTORABLE.search(text) for text in texts):
                raise Refused(f"The {name.replace('_', ' ')} holds a NUL or bytes that are not text.")
        if len((self.script + self.command).encode()) > MOST_SCRIPT_BYTES:
            raise Refused("The script is over 1 MB. Keep its data in files of their own.")
        for name, words in CHOICES.items():
            if (word := getattr(self, name)) not in ("", *words):
                what = "way to move" if name == "movable" else name.replace("_", " ")
                raise Refused(f"There is no {what} {word[:40]!r}. Use one of: {', '.join(words)}.", name)
        if not 0 <= (self.gpu_memory or 0) <= MOST_GPU_MEMORY_GB:
            raise Refused(f"Give the memory of each GPU in GB, up to {MOST_GPU_MEMORY_GB}.", "gpu_memory")
        for name in self.environment:
            if not VARIABLE_NAME.fullmatch(name):
                raise Refused(f"{name!r} can't name a variable. Use letters, digits and underscores.")
        if sum(len(f"{n}={v}".encode()) for n, v in self.environment.items()) > MOST_ENVIRONMENT_BYTES:
            raise Refused("The environment variables come to over 100 kB. Keep such data in a file.")


# A bulk request repeats one script, and a script is read again when it is sent.
_read = lru_cache(maxsize=32)(read_job)
