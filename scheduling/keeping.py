"""What Moorage says, beyond a submission, of a workload that it keeps. No user can say these things."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True, kw_only=True)
class Keeping:
    kind: str
    places: tuple[str, ...] = ()  # the only pools that will do, each as CLUSTER/MODEL; empty allows all
    warm: tuple[str, ...] = ()  # the clusters that have its weights
    container: bool = False  # its script enters one, which needs Pyxis
