from federation.models.clusters import Cluster
from federation.models.gpus import GpuModel
from federation.models.links import Link
from federation.models.nodes import Node
from federation.models.volumes import Volume, VolumeGrant

__all__ = ["Cluster", "GpuModel", "Link", "Node", "Volume", "VolumeGrant"]
