"""All that the autoscaler knows, and what it answers. Times are seconds on one clock; 0 is never."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum

from tenants.tiers import Tier


class Stage(StrEnum):
    PENDING = "pending"
    STARTING = "starting"
    READY = "ready"
    DRAINING = "draining"


@dataclass(frozen=True, slots=True, kw_only=True)
class ReplicaView:
    id: str
    stage: Stage
    since: float  # when it reached that stage
    tier: Tier = Tier.RECLAIMABLE
    in_flight: int | None = 0  # None when Redis can't say
    gone: str = ""  # why it takes no more requests, such as a preemption
    outgoing: str = ""  # why it needs a successor, though it may serve until that is ready
    ending: bool = False  # it will end without being told to
    place: str = ""  # its pool, as CLUSTER/MODEL
    node: str = ""  # as CLUSTER/NODE
    gpus: int = 0


@dataclass(frozen=True, slots=True, kw_only=True)
class Shortage:
    """What keeps an endpoint's first replica from starting."""

    gpus: int
    places: frozenset[str]  # where it would help to give something up
    of_quota: bool = False  # and not of GPUs


@dataclass(frozen=True, slots=True, kw_only=True)
class Memory:
    """What one pass leaves for the next."""

    wanted: int = 0
    scaled_at: float = 0
    used_at: float = 0
    needed_at: float = 0  # when one replica fewer would last have been too few


@dataclass(frozen=True, slots=True, kw_only=True)
class EndpointView:
    id: int
    owner: int = 0  # the project that its replicas run in
    minimum: int = 0
    maximum: int = 1
    tier: Tier = Tier.RECLAIMABLE  # of its minimum
    concurrency: int = 4
    idle_seconds: float = 300
    start_seconds: float = 900
    first_token_ms: float = 2000
    stateful: bool = False  # one replica has to end before the next starts
    closed: str = ""  # why it may have no replicas at all
    retry_at: float = 0  # none starts before this
    failing: bool = False
    memory: Memory = Memory()
    waiting: int = 0
    longest_wait: float = 0
    first_byte_ms: float = 0
    last_used: float = 0
    replicas: tuple[ReplicaView, ...] = ()
    shortage: Shortage | None = None

    def at(self, *stages: Stage) -> list[ReplicaView]:
        return [replica for replica in self.replicas if replica.stage in stages and not replica.gone]

    @property
    def in_flight(self) -> int:
        return sum(replica.in_flight or 0 for replica in self.replicas)


@dataclass(frozen=True, slots=True, kw_only=True)
class Snapshot:
    endpoints: tuple[EndpointView, ...]
    counted_since: float = 0  # Redis knows nothing of earlier traffic; infinite while it is away
    free: Mapping[str, int] = field(default_factory=dict)  # idle GPUs, by node

    @property
    def blind(self) -> bool:
        return self.counted_since == math.inf


class Step(StrEnum):
    START = "start"
    DRAIN = "drain"
    STOP = "stop"
    GIVE_UP = "give up"  # stop it, and count a failed start


@dataclass(frozen=True, slots=True)
class Decision:
    step: Step
    endpoint: int
    reason: str
    replica: str = ""
    tier: Tier = Tier.RECLAIMABLE  # of the one to start


@dataclass(frozen=True, slots=True)
class Outcome:
    decisions: tuple[Decision, ...]
    memories: Mapping[int, Memory]
