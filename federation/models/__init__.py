from federation.models.clusters import Cluster
from federation.models.folders import ProjectFolder
from federation.models.gpus import GpuModel
from federation.models.links import Link
from federation.models.logins import LoginCredential
from federation.models.nodes import Node
from federation.models.unix_ids import UnixId
from federation.models.volumes import Volume, VolumeGrant

__all__ = [
    "Cluster",
    "GpuModel",
    "Link",
    "LoginCredential",
    "Node",
    "ProjectFolder",
    "UnixId",
    "Volume",
    "VolumeGrant",
]
