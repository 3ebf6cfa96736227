"""Lets a running program move between clusters, and survive preemption, without losing a step.

It is copied into jobs, so it needs only the standard library of Python 3.8.
"""

from moorage_handoff.errors import HandoffError
from moorage_handoff.handoff import Handoff

__all__ = ["Handoff", "HandoffError"]
