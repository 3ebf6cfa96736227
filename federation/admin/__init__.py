"""The staff's pages for the fleet."""

from federation.admin import gpus, links, nodes, volumes

__all__ = ["gpus", "links", "nodes", "volumes"]
