from scheduling.models import power, telemetry
from scheduling.models.attempts import Attempt, Run
from scheduling.models.commitments import Commitment
from scheduling.models.deployments import Deployment, DeploymentStep
from scheduling.models.incidents import HealthRule, Incident, Shortfall
from scheduling.models.loans import Loan
from scheduling.models.moves import Move
from scheduling.models.notebooks import HubLogin, Notebook, NotebookProfile
from scheduling.models.placement import Occupancy, PlacementPolicy
from scheduling.models.policy import ClusterPolicy, MeterMark, TierPolicy
from scheduling.models.quotas import Period, Quota, QuotaOverride, QuotaWarning, Share
from scheduling.models.reservations import Maintenance, Reservation
from scheduling.models.restorations import Restoration
from scheduling.models.uploads import Upload
from scheduling.models.workloads import Cause, Workload, WorkloadDependency

__all__ = [
    "Attempt",
    "Cause",
    "ClusterPolicy",
    "Commitment",
    "Deployment",
    "DeploymentStep",
    "HealthRule",
    "HubLogin",
    "Incident",
    "Loan",
    "Maintenance",
    "MeterMark",
    "Move",
    "Notebook",
    "NotebookProfile",
    "Occupancy",
    "Period",
    "PlacementPolicy",
    "Quota",
    "QuotaOverride",
    "QuotaWarning",
    "Reservation",
    "Restoration",
    "Run",
    "Share",
    "Shortfall",
    "TierPolicy",
    "Upload",
    "Workload",
    "WorkloadDependency",
    "power",
    "telemetry",
]
