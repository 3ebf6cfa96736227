"""Slurm's many states and flags, reduced to the few that Moorage acts on."""

from collections.abc import Iterable
from functools import lru_cache

from federation.slurm.records import JobState, NodeState

# The first match wins: later releases list a base state with flags, where earlier ones print one word.
_JOB_STATES = {
    "COMPLETING": JobState.COMPLETING,
    "STAGE_OUT": JobState.COMPLETING,
    "REQUEUED": JobState.REQUEUED,
    "REQUEUE_FED": JobState.REQUEUED,
    "COMPLETED": JobState.COMPLETED,
    "CANCELLED": JobState.CANCELLED,
    "FAILED": JobState.FAILED,
    "TIMEOUT": JobState.TIMEOUT,
    "DEADLINE": JobState.TIMEOUT,
    "OUT_OF_MEMORY": JobState.OUT_OF_MEMORY,
    "PREEMPTED": JobState.PREEMPTED,
    "NODE_FAIL": JobState.NODE_FAILED,
    "BOOT_FAIL": JobState.NODE_FAILED,
    "PENDING": JobState.PENDING,
    "CONFIGURING": JobState.STARTING,
    "SUSPENDED": JobState.SUSPENDED,
    "STOPPED": JobState.SUSPENDED,
    "RUNNING": JobState.RUNNING,
    "RESIZING": JobState.RUNNING,
    "SIGNALING": JobState.RUNNING,
    "REQUEUE_HOLD": JobState.PENDING,
    "RESV_DEL_HOLD": JobState.PENDING,
    "SPECIAL_EXIT": JobState.PENDING,
    "REVOKED": JobState.CANCELLED,
}
_NODE_DOWN = frozenset({"DOWN", "ERROR", "FUTURE", "UNKNOWN", "INVALID", "INVALID_REG", "NOT_RESPONDING"})
_NODE_DRAINING = frozenset({"DRAIN", "FAIL", "MAINTENANCE", "REBOOT_REQUESTED", "REBOOT_ISSUED"})


@lru_cache(maxsize=256)
def job_state(flags: tuple[str, ...]) -> JobState:
    # sacct prints "CANCELLED by 1000".
    found = {flag.partition(" ")[0] for flag in flags}
    return next((state for flag, state in _JOB_STATES.items() if flag in found), JobState.UNKNOWN)


def node_state(flags: Iterable[str]) -> NodeState:
    found = {flag.upper() for flag in flags}
    if "POWERING_UP" in found:  # a cloud machine is silent while it starts for its job
        found.discard("NOT_RESPONDING")
    if not found or found & _NODE_DOWN:
        return NodeState.DOWN
    return NodeState.DRAINING if found & _NODE_DRAINING else NodeState.UP
