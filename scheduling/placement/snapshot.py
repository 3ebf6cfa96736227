"""All that placement knows."""

from collections.abc import Mapping
from dataclasses import dataclass

from scheduling.policy.weights import Weights
from scheduling.sbatch import Shape
from tenants.tiers import Tier


@dataclass(frozen=True, slots=True, kw_only=True)
class NodeView:
    name: str
    gpus: int
    cpus: int
    memory_mb: int
    features: frozenset[str] = frozenset()


@dataclass(frozen=True, slots=True, kw_only=True, eq=False)
class Pool:
    """A cluster's nodes of one GPU model, or those with no GPUs. It is a partition in Slurm."""

    cluster: str
    gpu_model: str
    nodes: tuple[NodeView, ...]
    weights: Weights
    online: bool = True
    closed: str = ""  # such as "cordoned"
    pyxis: bool = False
    max_array_size: int = 1001
    spare_gpus: int = 0  # idle, less what the jobs that already wait here will take


@dataclass(frozen=True, slots=True, kw_only=True)
class Allowance:
    """What a tenant's contracts allow. The mappings go by cluster and GPU model."""

    burst: int
    committed: Mapping[tuple[str, str], int]
    # In billing units, of work that runs or would start if it could
    guaranteed_in_use: Mapping[tuple[str, str], int]
    flexible_in_use: Mapping[tuple[str, str], int]


@dataclass(frozen=True, slots=True, kw_only=True)
class Need:
    shape: Shape
    tier: Tier
    tasks_at_once: int = 1
    last_task: int = 0
    gpu_model: str = ""
    cluster: str = ""
    constraint: str = ""
    nodelist: frozenset[str] = frozenset()
    exclude: frozenset[str] = frozenset()
    container: bool = False

    @property
    def gpus_at_once(self) -> int:
        return self.shape.gpus * self.tasks_at_once
