from scheduling.models.attempts import Attempt, Run
from scheduling.models.commitments import Commitment
from scheduling.models.placement import Occupancy, PlacementPolicy
from scheduling.models.policy import ClusterPolicy, MeterMark, TierPolicy
from scheduling.models.quotas import Period, Quota, QuotaOverride, QuotaWarning, Share
from scheduling.models.reservations import Maintenance, Reservation
from scheduling.models.workloads import Cause, Workload, WorkloadDependency

__all__ = [
    "Attempt",
    "Cause",
    "ClusterPolicy",
    "Commitment",
    "Maintenance",
    "MeterMark",
    "Occupancy",
    "Period",
    "PlacementPolicy",
    "Quota",
    "QuotaOverride",
    "QuotaWarning",
    "Reservation",
    "Run",
    "Share",
    "TierPolicy",
    "Workload",
    "WorkloadDependency",
]
