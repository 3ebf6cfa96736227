from django.dispatch import Signal

# A cluster's state, its nodes or their busy GPUs have changed. Arguments: cluster.
fleet_changed = Signal()

# A cluster needs its policy looked at: it joined, came back, or gained or lost nodes.
# Arguments: actor, cluster, reason.
cluster_reshaped = Signal()

# Some of a cluster's machines look different now. Arguments: cluster.
machines_changed = Signal()
