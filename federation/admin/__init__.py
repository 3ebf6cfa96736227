"""The staff's pages for the fleet."""

from federation.admin import nodes

__all__ = ["nodes"]
