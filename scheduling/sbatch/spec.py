"""What a batch script asks for, once its header has been read."""

from dataclasses import dataclass
from enum import StrEnum


class ScriptError(ValueError):
    """A script that `sbatch` would refuse, or that Moorage can't run. The message names the line."""


@dataclass(frozen=True, slots=True)
class Directive:
    name: str  # the long option, without dashes
    value: str | None  # None for a flag
    line: int | None = None  # None when it comes from the request and not from the script


class Condition(StrEnum):
    STARTED = "after"
    ENDED = "afterany"
    SUCCEEDED = "afterok"
    FAILED = "afternotok"


@dataclass(frozen=True, slots=True)
class Dependency:
    condition: Condition
    target: str  # a workload's id or a Slurm job's


@dataclass(frozen=True, slots=True, kw_only=True)
class Shape:
    """The least that Slurm would allocate to the job, or to one task of an array."""

    nodes: int = 1
    max_nodes: int | None = None  # None when Slurm may spread the job as it likes
    gpus: int = 0  # in total, on `nodes` nodes
    gpus_per_node: int = 0  # what the fullest node must supply, however the job is spread
    cpus: int = 1  # in total
    cpus_per_node: int = 1  # what a single node must supply
    memory_per_node_mb: int | None = None  # 0 means all of it
    memory_per_cpu_mb: int | None = None
    memory_per_gpu_mb: int | None = None
    exclusive: bool = False


@dataclass(frozen=True, slots=True, kw_only=True)
class JobSpec:
    script: str  # Unix line ends, and no line that sbatch would read as a directive
    shape: Shape
    # `--name=value` arguments for sbatch, from an allow-list. GPU options are stripped of their model,
    # and nothing that has a field below is among them.
    options: tuple[str, ...] = ()
    name: str = ""
    gpu_model: str = ""  # lower case
    minutes: int | None = None  # None when unset or unlimited
    array: str = ""
    array_tasks: tuple[int, ...] = ()
    dependencies: tuple[Dependency, ...] = ()
    any_dependency: bool = False  # one is enough, as with `?`
    constraint: str = ""
    nodelist: str = ""
    exclude: str = ""
    directory: str = ""
    stdout: str = ""
    stderr: str = ""
    requeue: bool | None = None  # None when the header doesn't say
    mail: bool = False  # --mail-type asks for word of the job's end
    environment: tuple[tuple[str, str], ...] = ()  # from --export=NAME=VALUE
    container_image: str = ""
    # account, partition, qos, reservation and clusters: Moorage decides these, so the caller judges them.
    policy: tuple[Directive, ...] = ()
    notes: tuple[str, ...] = ()  # what was dropped or changed, each naming its line
