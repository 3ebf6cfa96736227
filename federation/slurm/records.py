"""What the driver returns. Times are UTC, memory is in MiB, and `None` means unset or unlimited."""

from dataclasses import dataclass, field
from datetime import datetime
from enum import StrEnum


class JobState(StrEnum):
    PENDING = "pending"
    STARTING = "starting"
    RUNNING = "running"
    SUSPENDED = "suspended"
    COMPLETING = "completing"
    REQUEUED = "requeued"
    RESIZED = "resized"  # accounting only: the run up to a change of size
    COMPLETED = "completed"
    FAILED = "failed"
    CANCELLED = "cancelled"
    TIMEOUT = "timeout"
    OUT_OF_MEMORY = "out_of_memory"
    PREEMPTED = "preempted"
    NODE_FAILED = "node_failed"
    UNKNOWN = "unknown"

    @property
    def ended(self) -> bool:
        """Whether the job is over for good. A requeued job is not."""
        return self in _ENDED

    @property
    def holds_resources(self) -> bool:
        return self in (JobState.STARTING, JobState.RUNNING, JobState.SUSPENDED, JobState.COMPLETING)


_ENDED = frozenset(
    {
        JobState.COMPLETED,
        JobState.FAILED,
        JobState.CANCELLED,
        JobState.TIMEOUT,
        JobState.OUT_OF_MEMORY,
        JobState.PREEMPTED,
        JobState.NODE_FAILED,
    }
)


class NodeState(StrEnum):
    UP = "up"
    DRAINING = "draining"
    DOWN = "down"


@dataclass(frozen=True, slots=True)
class Gpus:
    count: int
    model: str = ""  # empty when untyped


@dataclass(frozen=True, slots=True)
class Node:
    name: str
    state: NodeState
    cpus: int
    memory_mb: int
    gpus: tuple[Gpus, ...]
    gpus_used: int
    features: tuple[str, ...]
    partitions: tuple[str, ...]
    reason: str


@dataclass(frozen=True, slots=True)
class HeldGpus:
    """The GPUs that a job holds on one node."""

    node: str
    count: int
    indexes: tuple[int, ...]  # empty when Slurm doesn't say which


@dataclass(frozen=True, slots=True, kw_only=True)
class Job:
    """A job as the controller knows it, or as one of its runs stands in accounting."""

    id: int  # unique for each array task
    array_id: int | None = None
    array_task: int | None = None  # None also on the record that stands for an array's waiting tasks
    name: str = ""
    account: str = ""
    user: str = ""
    partition: str = ""
    qos: str = ""
    reservation: str = ""  # controller only
    comment: str = ""
    state: JobState
    reason: str = ""  # Slurm's word for why it waits, such as "Resources"
    submitted: datetime | None = None
    started: datetime | None = None  # never an estimate
    ended: datetime | None = None  # never an estimate
    elapsed_seconds: int = 0  # accounting only; leaves out time spent suspended
    suspended_seconds: int = 0  # accounting only
    minutes: int | None = None
    exit_code: int = 0
    signal: int = 0
    preempted: bool = False  # the controller chose it as a victim
    gpus: int = 0  # the job's total: allocated once it has started, requested before
    gpu_model: str = ""  # empty when untyped or of several models
    cpus: int = 0
    memory_mb: int = 0  # controller only, as are the next four
    billing: int = 0  # Slurm knows an exclusive job's only once it has chosen its nodes
    exclusive: bool = False
    tasks: int = 1  # how many of an array's waiting tasks this record stands for
    throttle: int = 0  # the most of them that may run at once, if the array says
    node_count: int = 0
    nodes: tuple[str, ...] = ()
    held: tuple[HeldGpus, ...] = ()  # controller only
    directory: str = ""
    stdout: str = ""  # controller only; may hold patterns such as %j
    stderr: str = ""

    @property
    def refused(self) -> bool:
        """Slurm keeps a record even of some jobs that sbatch turned away."""
        return self.state == JobState.FAILED and self.started is None

    @property
    def root_id(self) -> int:
        """The id that `sbatch` printed."""
        return self.array_id or self.id


@dataclass(frozen=True, slots=True, kw_only=True)
class Qos:
    name: str
    priority: int = 0
    preempts: frozenset[str] = frozenset()
    preempt_mode: str = "cluster"  # lower case
    grace_seconds: int = 0
    exempt_seconds: int = 0
    max_minutes: int | None = None
    flags: frozenset[str] = frozenset()  # spelled as sacctmgr prints them, such as "DenyOnLimit"
    # Every other limit that is set, by its sacctmgr name: {"GrpTRES": "billing=8000", "MaxJobsPU": "2"}
    limits: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True, slots=True, kw_only=True)
class Association:
    account: str
    user: str = ""  # empty on an account's own association
    partition: str = ""
    parent: str = ""  # only on an account's own association
    qos: frozenset[str] = frozenset()
    default_qos: str = ""
    limits: dict[str, str] = field(default_factory=dict)  # as on a QOS: {"GrpJobs": "0"}


@dataclass(frozen=True, slots=True)
class UserAccount:
    """One account of a user's, with the user's default on that cluster."""

    user: str
    account: str
    default_account: str


@dataclass(frozen=True, slots=True, kw_only=True)
class Partition:
    name: str
    nodes: frozenset[str]
    up: bool = True
    default: bool = False
    allowed_qos: frozenset[str] | None = None  # None allows all
    default_minutes: int | None = None
    max_minutes: int | None = None
    default_memory_per_cpu_mb: int | None = None
    # Billing units for a CPU, a GiB and a GPU, under the keys "cpu", "mem" and "gres/gpu"
    billing_weights: dict[str, float] = field(default_factory=dict)
    # Settings that Moorage leaves at rest, where they are not: {"MaxNodes": "1"}
    restrictions: dict[str, str] = field(default_factory=dict)


# What `scontrol show partition` prints for those settings when they restrict nothing.
PARTITION_AT_REST = {
    "AllocNodes": "ALL",
    "AllowAccounts": "ALL",
    "AllowGroups": "ALL",
    "DenyAccounts": "",
    "ExclusiveUser": "NO",
    "GraceTime": "0",
    "Hidden": "NO",
    "LLN": "NO",
    "MaxCPUsPerNode": "UNLIMITED",
    "MaxMemPerCPU": "UNLIMITED",
    "MaxMemPerNode": "UNLIMITED",
    "MaxNodes": "UNLIMITED",
    "MinNodes": "1",
    "OverSubscribe": "NO",
    "PreemptMode": "REQUEUE",
    "PriorityJobFactor": "1",
    "PriorityTier": "1",
    "QoS": "N/A",
    "ReqResv": "NO",
    "RootOnly": "NO",
}


@dataclass(frozen=True, slots=True, kw_only=True)
class Reservation:
    name: str
    starts: datetime | None  # None once it has begun
    ends: datetime
    nodes: frozenset[str]
    accounts: frozenset[str] = frozenset()
    users: frozenset[str] = frozenset()
    maintenance: bool = False


@dataclass(frozen=True, slots=True)
class Counter:
    limit: int | None
    used: int


@dataclass(frozen=True, slots=True)
class Counters:
    """What the controller itself enforces, which may lag behind slurmdbd."""

    gpus: dict[tuple[str, str, str], Counter]  # by account, user and partition
    billing: dict[str, Counter]  # by QOS


@dataclass(frozen=True, slots=True, kw_only=True)
class Policy:
    """A cluster's accounts, limits and partitions, as they are or as they should be."""

    qos: tuple[Qos, ...] = ()
    associations: tuple[Association, ...] = ()
    partitions: tuple[Partition, ...] = ()
    reservations: tuple[Reservation, ...] = ()
