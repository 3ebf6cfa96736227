"""Turning a cluster's row into a driver. This works only in a process that holds the cluster's secret."""

from collections.abc import Collection
from pathlib import Path

from django.conf import settings

from federation.models import Cluster
from federation.slurm.access import Access
from federation.slurm.driver import Slurm
from federation.slurm.errors import Unreachable
from federation.slurm.shell import LocalShell
from federation.slurm.ssh import SshShell
from tenants.models import User


def _uids(names: Collection[str]) -> dict[str, int]:
    known = User.objects.filter(unix_name__in=names).values_list("unix_name", "unix_uid")
    return {name: uid for name, uid in known if uid is not None}


def connect(cluster: Cluster) -> Slurm:
    if not settings.SECRETS_DIR:
        raise Unreachable("This process holds no cluster credentials: MOORAGE_SECRETS_DIR is not set.")
    path = Path(settings.SECRETS_DIR) / f"{cluster.secret}.json"
    try:
        access = Access.from_json(path.read_text())
    except (OSError, ValueError) as error:
        raise Unreachable(f"The access file {path} can't be used: {error}") from error
    shell = SshShell(access) if access.ssh_host else LocalShell(access)
    return Slurm(cluster.name, access, shell, timeout=settings.SLURM_TIMEOUT, uids=_uids)
