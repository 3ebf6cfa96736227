from federation.models.clusters import Cluster
from federation.models.nodes import Node

__all__ = ["Cluster", "Node"]
