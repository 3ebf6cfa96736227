"""Turning a cluster's row into a driver. This works only in a process that holds the cluster's secret."""

from collections.abc import Callable, Collection
from pathlib import Path
from typing import TypeVar

from django.conf import settings

from federation.adoption.looking import LookingShell
from federation.kubernetes import errors as kubernetes_errors
from federation.kubernetes.client import Kubernetes
from federation.kubernetes.kubeconfig import read_kubeconfig
from federation.members.access import MemberAccess
from federation.members.client import MemberClient
from federation.models import Cluster
from federation.slurm.access import Access
from federation.slurm.driver import Slurm
from federation.slurm.errors import Unreachable
from federation.slurm.shell import LocalShell, Shell
from federation.slurm.ssh import SshShell
from tenants.models import User

T = TypeVar("T")


def _uids(names: Collection[str]) -> dict[str, int]:
    known = User.objects.filter(unix_name__in=names).values_list("unix_name", "unix_uid")
    return {name: uid for name, uid in known if uid is not None}


def _read(cluster: Cluster, parse: Callable[[str], T]) -> T:
    if not settings.SECRETS_DIR:
        raise Unreachable("This process holds no cluster credentials: MOORAGE_SECRETS_DIR is not set.")
    path = Path(settings.SECRETS_DIR) / f"{cluster.secret}.json"
    try:
        return parse(path.read_text())
    except (OSError, ValueError) as error:
        raise Unreachable(f"The access file {path} can't be used: {error}") from error


def _access(cluster: Cluster) -> Access:
    if cluster.is_moorage:
        raise Unreachable(f"{cluster} is another Moorage, whose Slurm can't be reached from here.")
    return _read(cluster, Access.from_json)


def connect_member(cluster: Cluster) -> MemberClient:
    return MemberClient(_read(cluster, MemberAccess.from_json), settings.SLURM_TIMEOUT)


def connect(cluster: Cluster) -> Slurm:
    access = _access(cluster)
    shell: Shell = SshShell(access) if access.ssh_host else LocalShell(access)
    if cluster.observed:
        shell = LookingShell(shell, access)
    return Slurm(cluster.name, access, shell, timeout=settings.SLURM_TIMEOUT, uids=_uids)


def kubernetes_access(cluster: Cluster) -> Access | None:
    """None if the access file names no overlay."""
    if cluster.is_moorage:
        return None
    try:
        access = _access(cluster)
    except Unreachable as error:
        raise kubernetes_errors.Unreachable(str(error)) from error
    return access if access.kubeconfig else None


def connect_kubernetes(cluster: Cluster) -> Kubernetes:
    """Close it after use. Other processes know that there is one by the cluster's `Overlay`."""
    if (access := kubernetes_access(cluster)) is None:
        raise kubernetes_errors.Unreachable(f"The access file of {cluster} names no kubeconfig.")
    config = read_kubeconfig(Path(settings.SECRETS_DIR) / access.kubeconfig)
    return Kubernetes(config, timeout=settings.SLURM_TIMEOUT, read_only=cluster.observed)
