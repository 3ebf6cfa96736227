from federation.models import samples
from federation.models.clusters import Cluster
from federation.models.folders import ProjectFolder
from federation.models.gpus import GpuModel
from federation.models.installation import Installation
from federation.models.links import Link
from federation.models.logins import LoginCredential
from federation.models.machines import Machine, MachineEvent, NodeHold
from federation.models.nodes import Node
from federation.models.operations import BmcOperation
from federation.models.overlays import KubeconfigOrder, Overlay
from federation.models.racks import Rack, Site
from federation.models.unix_ids import UnixId
from federation.models.volumes import Volume, VolumeGrant

__all__ = [
    "BmcOperation",
    "Cluster",
    "GpuModel",
    "Installation",
    "KubeconfigOrder",
    "Link",
    "LoginCredential",
    "Machine",
    "MachineEvent",
    "Node",
    "NodeHold",
    "Overlay",
    "ProjectFolder",
    "Rack",
    "Site",
    "UnixId",
    "Volume",
    "VolumeGrant",
    "samples",
]
