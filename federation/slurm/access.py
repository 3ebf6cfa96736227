import json
import re
from dataclasses import MISSING, dataclass, fields
from typing import TYPE_CHECKING, Self, TypeVar

if TYPE_CHECKING:
    from _typeshed import DataclassInstance

T = TypeVar("T", bound="DataclassInstance")

ADDRESS = re.compile(r"\w[\w.-]*|[0-9a-fA-F]*:[0-9a-fA-F]*:[0-9a-fA-F:.]*", re.ASCII)
HOST_KEY = re.compile(r"(ssh|ecdsa)-[\w-]+ [A-Za-z0-9+/]+=*( [^\n]*)?\n?")


@dataclass(frozen=True, slots=True, kw_only=True)
class Access:
    """How to reach a cluster. It comes from the site worker's own disk, because whoever can write to the
    database must not be able to choose which programs run or which files are written."""

    partitions_file: str  # Moorage's own, which slurm.conf includes
    work_root: str
    cluster_name: str = ""  # its ClusterName, where that is not its name in Moorage
    slurm_conf: str = ""
    path: str = "/usr/local/bin:/usr/bin:/bin"
    wrapper: str = "/usr/local/libexec/moorage-as-user"
    shared_user: str = ""  # runs everyone's jobs as the site worker's own user, with no sudo
    provision_rules: str = ""  # a file on the cluster, within which root makes accounts, groups and folders
    login_environment: bool = True  # gives jobs what a login shell sets up, such as `module`
    weights_root: str = ""  # holds each Unix account's cache of models' weights; by default, work_root does
    weights_gb: int = 500  # for each account
    # Without a host, commands run where the site worker does.
    ssh_host: str = ""
    ssh_port: int = 22
    ssh_user: str = "moorage"
    ssh_key: str = ""  # the private key's file
    ssh_host_key: str = ""  # as in the host's .pub file
    tunnel_host: str = ""  # this host's address for gateways, where they can't reach the nodes themselves
    kubeconfig: str = ""  # an administrator's, of the Kubernetes that the cluster's nodes can be lent to
    kubernetes_url: str = ""  # its API server's address for members, if not the one in the kubeconfig

    def __post_init__(self) -> None:
        if self.kubernetes_url and not (self.kubeconfig and self.kubernetes_url.startswith("https://")):
            raise ValueError("kubernetes_url needs kubeconfig, and must begin with https://")
        if self.weights_gb < 1:
            raise ValueError("weights_gb must be 1 or more")
        if self.provision_rules and (self.shared_user or not self.provision_rules.startswith("/")):
            raise ValueError("provision_rules must be an absolute path, and can't go with shared_user")
        if self.tunnel_host and not (self.ssh_host and ADDRESS.fullmatch(self.tunnel_host)):
            raise ValueError("tunnel_host needs ssh_host, and must be a host's name or address, with no port")
        if self.ssh_host and not self.ssh_key:
            raise ValueError("ssh_host needs ssh_key, the file of a private key")
        if self.ssh_host and not HOST_KEY.fullmatch(self.ssh_host_key):
            raise ValueError(
                "ssh_host needs ssh_host_key, the line in the host's /etc/ssh/ssh_host_*_key.pub"
            )

    @classmethod
    def from_json(cls, text: str) -> Self:
        return read_access(cls, text)


def read_access(record: type[T], text: str, whose: str = "the") -> T:
    """Any kind of access file, as the dataclass that lists its keys. Raises ValueError."""
    try:
        values = json.loads(text)
    except RecursionError:
        raise ValueError("it is nested too deeply") from None
    if not isinstance(values, dict):
        raise ValueError("it must hold one JSON object")
    known = {field.name: field for field in fields(record)}
    for name, value in values.items():
        if name not in known:
            raise ValueError(f"unknown key {name!r}; {whose} keys are {', '.join(known)}")
        if type(value) is not known[name].type:
            raise ValueError(f"{name} has the wrong type")
    if missing := [name for name, field in known.items() if field.default is MISSING and name not in values]:
        raise ValueError(f"it lacks {' and '.join(missing)}")
    return record(**values)
