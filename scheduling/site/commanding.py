"""Applying requests to BMCs."""

from collections.abc import Sequence

from federation.models import Cluster
from federation.slurm.driver import Slurm
from tenants.models import ChangeRequest


def command_bmcs(cluster: Cluster, slurm: Slurm, batch: Sequence[ChangeRequest]) -> None:
    raise NotImplementedError
