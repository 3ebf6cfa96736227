from scheduling.models.attempts import Attempt, Run
from scheduling.models.commitments import Commitment
from scheduling.models.policy import ClusterPolicy, MeterMark, TierPolicy
from scheduling.models.workloads import Cause, Workload, WorkloadDependency

__all__ = [
    "Attempt",
    "Cause",
    "ClusterPolicy",
    "Commitment",
    "MeterMark",
    "Run",
    "TierPolicy",
    "Workload",
    "WorkloadDependency",
]
