"""All that placement knows. Times are seconds on one clock."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, NamedTuple

from federation.catalogue import Card
from scheduling.placement.shapes import Sizes, sizes_of
from scheduling.policy.weights import UNITS_PER_GPU, Weights, memory_per_cpu
from scheduling.sbatch import Shape
from tenants.tiers import Tier

# A job may preempt those of a lower level.
LEVEL = {Tier.RECLAIMABLE: 0, Tier.FLEXIBLE: 1, Tier.GUARANTEED: 2}


class Place(NamedTuple):
    cluster: str
    gpu_model: str
    reservation: str = ""

    @property
    def name(self) -> str:
        return f"{self.cluster}/{self.gpu_model}"


class Parked(StrEnum):
    """Why a node that works takes nothing new."""

    EMERGENCY = "emergency"
    BUDGET = "budget"
    ASLEEP = "sleep"


@dataclass(frozen=True, slots=True, kw_only=True)
class NodeView:
    name: str
    gpus: int
    cpus: int
    memory_mb: int
    features: frozenset[str] = frozenset()
    switch: str = ""
    up: bool = True
    parked: Parked | None = None

    @property
    def on_call(self) -> bool:
        """It is up, or will be woken for work that needs it."""
        return self.up or self.parked == Parked.ASLEEP


@dataclass(frozen=True, slots=True)
class Window:
    """Nodes that are booked, or kept for maintenance."""

    nodes: frozenset[str]
    starts: float
    ends: float


@dataclass(frozen=True, slots=True, kw_only=True, eq=False)
class Pool:
    """A cluster's nodes of one GPU model, or those with no GPUs, or the nodes of one reservation."""

    place: Place
    nodes: tuple[NodeView, ...]
    weights: Weights
    card: Card
    online: bool = True
    closed: str = ""  # such as "cordoned"
    leaving: bool = False  # not worth waiting for: it is draining, or has been given up
    standby: bool = False
    region: str = ""
    volumes: frozenset[str] = frozenset()
    pyxis: bool = False
    max_array_size: int = 1001
    windows: tuple[Window, ...] = ()
    opens: float = 0  # when its reservation starts
    largest: int = 0  # only another Moorage's pool has it: the most GPUs that one job can get there
    fits: dict["Need", Any] = field(default_factory=dict, init=False, repr=False)  # kept by `fit`
    sizes: Sizes = field(init=False, repr=False)
    memory_per_cpu: int = field(init=False, repr=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "sizes", sizes_of(enumerate(self.nodes)))
        object.__setattr__(self, "memory_per_cpu", memory_per_cpu(self.nodes) if self.nodes else 1)

    @property
    def is_offered(self) -> bool:
        """It is another Moorage's, and its nodes are stand-ins."""
        return bool(self.largest)


@dataclass(frozen=True, slots=True)
class Distance:
    latency_ms: float | None = None
    gbps: float | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class Need:
    """What decides where a job could run. Many jobs have the same."""

    shape: Shape
    tier: Tier
    last_task: int = 0
    gpu_model: str = ""
    vendor: str = ""
    gpu_memory_gb: int = 0
    precision: str = ""
    cluster: str = ""
    reservation: str = ""
    regions: frozenset[str] | None = None  # None allows all
    volumes: frozenset[str] = frozenset()
    constraint: str = ""
    nodelist: frozenset[str] = frozenset()
    exclude: frozenset[str] = frozenset()
    container: bool = False
    cheapest: bool = False  # price comes before every other score
    borrows: bool = False  # it may run in another's reservation while that is idle
    data: tuple[str, ...] = ()  # the clusters where its data is at home
    places: frozenset[str] = frozenset()  # the only pools that will do, as CLUSTER/MODEL; empty allows all
    warm: frozenset[str] = frozenset()  # the clusters that have its weights, which count for more than price
    beside: str = ""  # its parent's cluster, which it stays on if it can
    failing_over: bool = False
    only_standby: bool = False
    barred: tuple[tuple[str, str], ...] = ()  # the other Moorages that it can't go to, and why


@dataclass(frozen=True, slots=True, kw_only=True, eq=False)
class Limit:
    """A cap on GPUs at once. A tier's counts billing units, and a quota counts GPUs on every tier."""

    name: str  # such as "the contract's burst ceiling"
    gpus: int
    tier: Tier | None = None
    cluster: str = ""
    gpu_model: str = ""
    aliases: frozenset[tuple[str, str]] = frozenset()  # clusters' own names for that model
    spent_until: float | None = None  # GPU-hours that are used up allow no GPUs until their period ends

    def covers(self, tier: Tier, place: Place) -> bool:
        if self.tier and (self.tier != tier or (place.reservation and tier == Tier.GUARANTEED)):
            return False
        of_model = self.gpu_model in ("", place.gpu_model) or place[:2] in self.aliases
        return of_model and self.cluster in ("", place.cluster)

    def cost(self, gpus: int, units: int) -> int:
        return units if self.tier else gpus * UNITS_PER_GPU


@dataclass(frozen=True, slots=True, kw_only=True, eq=False)
class Owner:
    """The terms on which some people's work runs. Owners that share a limit hold the same object."""

    tenant: str
    project: str = ""
    priority: int = 50
    entitled: int = 1  # the GPUs against which its tenant's use is weighed
    limits: tuple[Limit, ...] = ()
    prices: Mapping[tuple[str, Tier], float] = field(default_factory=dict)  # by model; "" for the others


class Holding(NamedTuple):
    """What one running job has of one node."""

    node: str
    gpus: int
    cpus: int
    memory_mb: int
    level: int
    ends: float  # by its time limit


@dataclass(frozen=True, slots=True, kw_only=True)
class Running:
    owner: Owner
    tier: Tier
    place: Place
    gpus: int
    units: int
    ends: float


@dataclass(frozen=True, slots=True, kw_only=True)
class Queued:
    """Where a job stands in a cluster's own queue. With no model, it takes any of the cluster's GPUs."""

    place: Place
    since: float
    movable: bool = False  # it can be taken back
    chosen: bool = True  # Moorage chose the cluster, and not the job's owner
    declined: bool = False  # Slurm has looked at it, and found no nodes


@dataclass(frozen=True, slots=True, kw_only=True)
class Waiting:
    id: str
    owner: Owner
    need: Need
    seconds: float  # its time limit
    submitted: float
    deadline: float | None = None
    tasks: int = 1  # of an array, how many would start at once
    queued: Queued | None = None  # None while it is in the global queue


@dataclass(frozen=True, slots=True, kw_only=True)
class Tuning:
    """What staff may edit. Each weight multiplies a term that runs from 0 to 1, but for ageing's."""

    queue_depth: float = 3
    data_locality: float = 4
    network_distance: float = 2
    price: float = 2
    fragmentation: float = 2
    interconnect: float = 3

    priority: float = 100
    deadline: float = 50
    fair_share: float = 20
    ageing: float = 10  # for each hour of waiting
    patience_seconds: int = 1800  # then a job is committed to a cluster, which saves nodes up for it


@dataclass(frozen=True, slots=True, kw_only=True)
class Snapshot:
    pools: tuple[Pool, ...]
    waiting: tuple[Waiting, ...] = ()
    holdings: Mapping[str, tuple[Holding, ...]] = field(default_factory=dict)  # by cluster
    running: tuple[Running, ...] = ()
    distances: Mapping[frozenset[str], Distance] = field(default_factory=dict)
    recent_gpus: Mapping[tuple[str, str], float] = field(default_factory=dict)  # by tenant and project
    tuning: Tuning = Tuning()
