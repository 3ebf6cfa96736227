"""Comparing a cluster's policy with what it should be, and applying approved requests to write it."""

import hashlib
import json
import time
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace

from django.db import transaction
from django.utils import timezone

from federation.models import Cluster, Overlay
from federation.slurm.driver import Slurm
from federation.slurm.errors import Rejected, Unreachable
from federation.slurm.plan import Step, plan
from federation.slurm.plan.accounts import forgetting_steps
from federation.slurm.records import Policy
from scheduling.actions.incidents import has_work
from scheduling.actions.membership import finish_removal
from scheduling.actions.policy import request_policy
from scheduling.actions.sharing import share_out
from scheduling.lending.tending import tend_overlay
from scheduling.models import ClusterPolicy
from scheduling.policy.wanted import Machine, wanted_policy
from scheduling.reading.terms import tier_times
from scheduling.site.accounts import account_steps
from scheduling.site.bookings import bookings_on, record_bookings, site_windows
from scheduling.site.confirming import confirm_shares
from scheduling.site.entitlements import entitlements_on
from tenants.access import Actor
from tenants.actions import audit
from tenants.actions.requests import finish_request, hasten_requests
from tenants.models import ChangeRequest
from tenants.slurm_names import owned

RECONCILER = Actor(rule="the cluster's policy is checked regularly")
PASSES = 3
# The controller hears of a new QOS a moment after slurmdbd has stored it.
SECONDS_BETWEEN_PASSES = 0.3


@dataclass(frozen=True)
class Comparison:
    steps: list[Step]
    digest: str  # of the wanted policy

    @property
    def changes(self) -> list[str]:
        return [step.description for step in self.steps]


def _plain(value: object) -> object:
    return sorted(value) if isinstance(value, frozenset) else str(value)


def _machines(cluster: Cluster) -> list[Machine]:
    """A retired node leaves the partitions once it is empty, so that slurm.conf can lose it."""
    gone = [row.name for row in cluster.machines.filter(lifecycle="retired") if not has_work(row)]
    nodes = cluster.nodes.exclude(name__in=gone) or cluster.nodes.all()
    return [Machine(n.name, n.gpu_model, n.gpus, n.cpus, n.memory_mb) for n in nodes]


def compare(cluster: Cluster, slurm: Slurm) -> Comparison:
    machines = _machines(cluster)
    if not machines:
        raise Unreachable(f"The nodes of {cluster} haven't been found yet")
    found, now = slurm.policy(), timezone.now()
    # Slurm drops a reservation by itself, a while after its end.
    current = tuple(reservation for reservation in found.policy.reservations if reservation.ends > now)
    found = replace(found, policy=replace(found.policy, reservations=current))
    bookings = bookings_on(cluster, frozenset(machine.name for machine in machines), now)
    associated = {(association.account, association.user) for association in found.policy.associations}
    entitled = entitlements_on(cluster, slurm, associated, bookings.gpus, now)
    site_has_default = any(p.default and not owned(p.name) for p in found.policy.partitions)
    wanted = wanted_policy(
        cluster.name,
        machines,
        entitled.tenants,
        tier_times(),
        bookings.reservations,
        site_has_default=site_has_default,
    )
    if cluster.membership == Cluster.Membership.LEAVING:
        wanted = Policy()
    digest = hashlib.sha256(json.dumps(asdict(wanted), default=_plain, sort_keys=True).encode()).hexdigest()
    accounts, uncreated = account_steps(cluster, slurm)
    steps = plan(cluster.name, wanted, found, slurm.access.partitions_file, slurm.cluster_name) + accounts
    if cluster.membership == Cluster.Membership.LEAVING:
        steps += forgetting_steps(slurm.accounts_nowhere_else())
    agreed = {} if steps else {"digest": digest, "agreed_at": timezone.now()}
    waiting = {email: uncreated.get(email, why) for email, why in entitled.waiting.items()}
    seen = {"waiting": waiting, "site_windows": site_windows(current)}
    ClusterPolicy.objects.update_or_create(cluster=cluster, defaults=seen | agreed)
    record_bookings(cluster, current, now)
    return Comparison(steps, digest)


def _let_leave(cluster: Cluster) -> None:
    """Call it once the cluster agrees. Staff may have reopened it since it was compared."""
    leaving = Cluster.Membership.LEAVING
    still = Cluster.objects.select_for_update(no_key=True).filter(pk=cluster.pk, membership=leaving)
    if cluster.membership == leaving and still.first():
        finish_removal(RECONCILER, cluster)


def check_policy(cluster: Cluster, slurm: Slurm) -> None:
    """Change nothing, but file a request for any difference: drift, or a term that has begun or ended."""
    requests = ChangeRequest.objects.filter(cluster=cluster.name, kind=ChangeRequest.Kind.POLICY)
    if requests.filter(state__in=[ChangeRequest.State.APPROVED, ChangeRequest.State.APPLYING]).exists():
        return
    pending = list(requests.filter(state=ChangeRequest.State.PENDING))
    if pending:
        share_out(writing=cluster)
    comparison = compare(cluster, slurm)
    with transaction.atomic():
        still_pending = requests.filter(pk__in=[r.pk for r in pending], state=ChangeRequest.State.PENDING)
        if not comparison.steps:
            nothing = {"rule": "Nothing needs to change", "result": "The cluster already agrees"}
            still_pending.update(state=ChangeRequest.State.APPLIED, finished_at=timezone.now(), **nothing)
            _let_leave(cluster)
        elif pending:
            still_pending.update(changes=comparison.changes)
        elif not requests.filter(state__in=ChangeRequest.OPEN).exists():
            _report(cluster, comparison, requests.first())


def _report(cluster: Cluster, comparison: Comparison, last: ChangeRequest | None) -> None:
    if last and last.state == ChangeRequest.State.REJECTED and last.changes == comparison.changes:
        return  # staff have said no to exactly this
    drift = ClusterPolicy.objects.filter(cluster=cluster, digest=comparison.digest).exists()
    if drift:
        audit.record(RECONCILER, "policy.drift", cluster, None, repairs=comparison.changes)
    reason = (
        "Drift: the policy was changed on the cluster" if drift else "What tenants are entitled to changed"
    )
    request_policy(RECONCILER, reason, [cluster], changes=comparison.changes)


def write_policy(cluster: Cluster, slurm: Slurm, batch: Sequence[ChangeRequest]) -> None:
    """One writing answers every request in the batch. A step that fails doesn't hold back the others."""
    if cluster.membership == Cluster.Membership.LEAVING and Overlay.objects.filter(cluster=cluster).exists():
        tend_overlay(cluster)  # it may be gone before its next round, which takes people's access away
    share_out(writing=cluster)
    comparison = compare(cluster, slurm)
    manual = cluster.policy_approval == Cluster.Approval.MANUAL
    if manual and not set(comparison.changes) <= {change for request in batch for change in request.changes}:
        _finish(batch, [], "More would change than was approved. A new request shows it.", failed=True)
        request_policy(
            RECONCILER, "The approved changes are out of date", [cluster], changes=comparison.changes
        )
        return

    done: list[str] = []
    errors: list[str] = []
    approved, digest = set(comparison.changes), comparison.digest
    for _ in range(PASSES):
        steps = [step for step in comparison.steps if not manual or step.description in approved]
        if not steps:
            break
        if errors:
            time.sleep(SECONDS_BETWEEN_PASSES)
        errors = []
        for step in steps:
            try:
                slurm.carry_out(step)
                done.append(step.description)
            except Rejected as error:
                errors.append(f"{step.description}: {error}")
        comparison = compare(cluster, slurm)

    confirm_shares(cluster, slurm)
    with transaction.atomic():
        if done:
            audit.record(
                RECONCILER, "policy.write", cluster, None, requests=[r.pk for r in batch], changes=done
            )
            hasten_requests(cluster.name)
        left = "\n".join(errors or comparison.changes)
        if comparison.steps and not errors and comparison.digest != digest:
            _finish(batch, done, "It was written, and more has changed since", failed=False)
            request_policy(RECONCILER, "More changed while the policy was being written", [cluster])
        elif comparison.steps:
            _finish(batch, done, f"The cluster still differs.\n{left}", failed=True)
        else:
            _finish(batch, done, "The cluster agrees", failed=False)
            _let_leave(cluster)


def _finish(batch: Sequence[ChangeRequest], done: list[str], result: str, *, failed: bool) -> None:
    for request in batch:
        request.changes = done or request.changes
        finish_request(request, result, failed=failed)
