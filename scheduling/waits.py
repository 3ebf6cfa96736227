"""Why Slurm holds a job back, in a tenant's words."""

BEING_PREEMPTED = "It is being preempted."
STOPPED_IN_A_MOVE = "It was stopped in a move."
FOR_QUOTA = "Waiting for room under a quota."
FOR_TIER = "Waiting for room under the contract's limit on this tier."
WAITS = {
    "None": "Waiting for Slurm's next scheduling pass.",
    "Resources": "Waiting for resources to come free.",
    "Priority": "Waiting behind jobs of higher priority.",
    "Dependency": "Waiting for a job that it depends on.",
    "DependencyNeverSatisfied": "A job that it depends on did not end as required.",
    "Requeueing": "It was preempted, and will run again.",
    "BeginTime": "Waiting for its start time.",
    "Reservation": "Waiting for its reservation to begin.",
    "JobArrayTaskLimit": "The array is running as many tasks at once as it allows.",
    "JobHeldUser": "Held by its owner.",
    "JobHeldAdmin": "Held by the cluster's staff.",
    "QOSGrpBilling": FOR_TIER,
    "QOSMaxWallDurationPerJobLimit": "Its time limit is longer than its tier allows, so it will never start.",
    "AssocGrpGRES": FOR_QUOTA,
    "AssocGrpJobsLimit": "The tenant is suspended, has no contract in force, or may not use this cluster.",
    "ReqNodeNotAvail": "Nodes that it needs are down or reserved.",
}
# With these, it would not start even if there were room.
DEFERRALS = frozenset(
    {
        *(
            "BeginTime",
            "Reservation",
            "Dependency",
            "DependencyNeverSatisfied",
            "JobHeldUser",
            "JobHeldAdmin",
        ),
        *("QOSMaxWallDurationPerJobLimit", "AssocGrpJobsLimit", "BadConstraints"),
    }
)
