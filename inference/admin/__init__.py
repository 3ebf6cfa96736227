"""The staff's pages for models, services, keys, budgets and calls."""

from inference.admin import budgets, calls, endpoints, keys, replicas

__all__ = ["budgets", "calls", "endpoints", "keys", "replicas"]
