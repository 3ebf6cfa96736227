"""The staff's pages for the fleet."""

from federation.admin import folders, gpus, links, logins, nodes, racks, volumes

__all__ = ["folders", "gpus", "links", "logins", "nodes", "racks", "volumes"]
