"""Draining a cluster's approved change requests, in order and at a limited rate."""

import logging
import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial

from federation.credentials import connect
from federation.models import Cluster
from federation.slurm.driver import Slurm
from federation.slurm.errors import SlurmError
from scheduling.members import limits
from scheduling.members.applying import apply_to_member
from scheduling.site.commanding import command_bmcs
from scheduling.site.confirming import confirm_shares
from scheduling.site.draining import write_holds
from scheduling.site.halting import requeue_jobs, stop_jobs
from scheduling.site.ordering import write_orders
from scheduling.site.previewing import record_preview, turn_down_requests
from scheduling.site.reconciling import check_policy, write_policy
from scheduling.site.sending import submit_jobs
from scheduling.site.warning import evict_jobs
from tenants.actions.requests import begin_requests, due_requests, postpone_requests
from tenants.locks import try_lock
from tenants.models import ChangeRequest

log = logging.getLogger(__name__)

Kind = ChangeRequest.Kind
BATCH = 200
APPLIERS: Mapping[str, Callable[[Cluster, Slurm, Sequence[ChangeRequest]], None]] = {
    Kind.POLICY: write_policy,
    Kind.SUBMIT: submit_jobs,
    Kind.STOP: stop_jobs,
    Kind.REQUEUE: requeue_jobs,
    Kind.EVICT: evict_jobs,
    Kind.ORDER: write_orders,
    Kind.NODES: write_holds,
    Kind.RECALL: partial(stop_jobs, only_waiting=True),
}


def _lane(cluster: Cluster, kind: str) -> str:
    """Each kind has a lock of its own, so that slow policy or a thousand submissions delay no cancel."""
    return f"{kind} on {cluster.name}"


def _apply(cluster: Cluster, kind: str, batch: Sequence[ChangeRequest]) -> None:
    begin_requests(batch)
    try:
        if cluster.is_moorage:
            apply_to_member(cluster, kind, batch)
        else:
            APPLIERS[kind](cluster, connect(cluster), batch)
    except SlurmError as error:
        log.warning("Requests for %s have to wait: %s", cluster, error)
        postpone_requests(batch, str(error))
    except Exception:
        postpone_requests(batch, "The site worker failed. Its log says why.")
        raise


def _drain(cluster: Cluster, kind: str) -> None:
    size = None if kind == Kind.POLICY else min(BATCH, cluster.requests_per_second)
    while cluster.online and (batch := list(due_requests(cluster.name, [kind])[:size])):
        earliest_next = time.monotonic() + (len(batch) if size else 1) / cluster.requests_per_second
        _apply(cluster, kind, batch)
        time.sleep(max(0.0, earliest_next - time.monotonic()))
        cluster.refresh_from_db()


def apply_requests(cluster: Cluster, kind: str) -> None:
    """Every request passes here. Besides, `connect` lets nothing but reading reach an observed cluster."""
    if cluster.observed:
        turn_down_requests(cluster, kind)
        return
    if kind == Kind.BMC:
        command_bmcs(cluster)
        return
    # Look again after unlocking: whoever was woken meanwhile found the lock taken, and left.
    while cluster.online and due_requests(cluster.name, [kind]).exists():
        with try_lock(_lane(cluster, kind)) as held:
            if not held:
                return
            _drain(cluster, kind)


def inspect_policy(cluster: Cluster, *, only_shares: bool = False) -> None:
    with try_lock(_lane(cluster, Kind.POLICY)) as held:
        try:
            if held and cluster.online and cluster.is_moorage:
                limits.confirm_shares(cluster)
            elif held and cluster.online and cluster.observed:
                record_preview(cluster, connect(cluster))
            elif held and cluster.online:
                slurm = connect(cluster)
                if not only_shares:
                    check_policy(cluster, slurm)
                confirm_shares(cluster, slurm)
        except SlurmError as error:
            log.warning("The policy of %s can't be read: %s", cluster, error)
    apply_requests(cluster, Kind.POLICY)
