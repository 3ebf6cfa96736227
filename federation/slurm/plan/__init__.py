"""The commands that turn the policy a cluster has into the one it should have.

A call of sacctmgr costs the same for one name as for fifty, so like changes share a call.
"""

from federation.slurm.plan.accounts import account_steps
from federation.slurm.plan.partitions import partition_steps
from federation.slurm.plan.qos import qos_steps
from federation.slurm.plan.reservations import reservation_steps
from federation.slurm.plan.steps import Found, Step
from federation.slurm.records import Policy

__all__ = ["Found", "Step", "plan"]


def plan(cluster: str, wanted: Policy, found: Found, partitions_file: str, cluster_name: str) -> list[Step]:
    """Only what bears Moorage's prefix is touched. Things are made before, and removed after, their users."""
    make_qos, remove_qos = qos_steps(cluster, wanted, found)
    make_partitions, remove_partitions = partition_steps(wanted, found, partitions_file)
    accounts = account_steps(cluster_name, wanted, found)
    book, release = reservation_steps(wanted, found)
    return [*release, *make_qos, *make_partitions, *accounts, *book, *remove_partitions, *remove_qos]
