"""The site worker's round of an overlay: namespaces follow projects, and open nodes follow placeholders.

It never gives a node back to Slurm. The node's guard does, so nothing here needs to run on time.
"""

import hashlib
import logging
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from datetime import timedelta

from django.conf import settings
from django.core.cache import cache
from django.db import transaction
from django.db.models import Q
from django.utils import timezone

from federation.credentials import connect_kubernetes, kubernetes_access
from federation.kubernetes import names, setup
from federation.kubernetes.client import Kubernetes
from federation.kubernetes.errors import KubernetesError, Stale
from federation.kubernetes.nodes import KubeNode, close_node, evict_strays, open_node, read_nodes
from federation.kubernetes.projects import Space, write_spaces
from federation.models import Cluster, Node, Overlay
from scheduling.actions import states
from scheduling.actions.stopping import cancel_all
from scheduling.lending.people import people_of, projects_on
from scheduling.models import Attempt, Loan, Occupancy
from scheduling.site.watching import due
from tenants.access import Actor
from tenants.actions import audit
from tenants.locks import try_lock

log = logging.getLogger(__name__)

LENDING = Actor(rule="a node is lent while its placeholder holds it")
IN_VAIN = Actor(rule="its node could not be opened")
# Longer than a guard takes to close a node, or a loan that was preempted would be ended for good.
PATIENCE = timedelta(minutes=5)
NOT_WHOLE = "Its job doesn't hold the whole of one node."
NOT_ALONE = "Its job doesn't have {} to itself."
NOT_VOUCHED = "Waiting for the guard on {} to confirm that Slurm holds the node for this loan."


def _holding(cluster: Cluster) -> dict[str, Attempt]:
    """The attempts that hold a node, by their loan."""
    attempts = Attempt.objects.filter(
        cluster=cluster,
        ended_at=None,
        state__in=[Attempt.State.RUNNING, Attempt.State.UNKNOWN],
        started_at__isnull=False,
        workload__loan__isnull=False,
        workload__cancelled_by="",
    )
    return {attempt.workload_id: attempt for attempt in attempts.defer("verdicts")}


def _unfinished(cluster: Cluster) -> list[Loan]:
    loans = Loan.objects.filter(Q(workload__ended_at=None) | Q(open=True), cluster=cluster)
    return list(loans.select_related("workload__project__tenant").defer("workload__submission"))


@transaction.atomic
def _show(loan: Loan, attempt: Attempt | None = None, trouble: str = "") -> None:
    """With an attempt, its node is open. With trouble, it should be and isn't."""
    now, was_open, workload = timezone.now(), loan.open, loan.workload
    values = {"open": bool(attempt), "trouble": trouble}
    values["troubled_since"] = (loan.troubled_since or now) if trouble else None
    if attempt and attempt.started_at:
        values |= {"node": attempt.nodes[0], "lent_at": loan.lent_at if was_open else now}
        values["due_at"] = attempt.started_at + timedelta(minutes=workload.minutes or 0)
    if changed := {name: value for name, value in values.items() if getattr(loan, name) != value}:
        Loan.objects.filter(pk=loan.pk).update(**changed)
        vars(loan).update(changed)
        states.announce([workload])
    if loan.open != was_open:
        action = "loan.open" if loan.open else "loan.close"
        audit.record(LENDING, action, loan, workload.project.tenant, node=loan.node)
    if loan.troubled_since and (trouble == NOT_WHOLE or now - loan.troubled_since > PATIENCE):
        cancel_all(IN_VAIN, [workload])
        workload.refresh_from_db(fields=["notes"])
        states.update(workload, notes=[*workload.notes, f"It was ended, and no node was lent. {trouble}"])


def _cpus_held(cluster: Cluster) -> dict[str, list[int]]:
    """By each job on each node."""
    held = defaultdict(list)
    for holdings in Occupancy.objects.filter(cluster=cluster).values_list("holdings", flat=True):
        for node, _gpus, cpus, *_ in holdings:
            held[node].append(cpus)
    return held


def _obstacle(
    attempt: Attempt, ours: Mapping[str, Node], theirs: Mapping[str, KubeNode], cpus: Mapping[str, list[int]]
) -> str:
    # Its owner can shrink a job, or let it share its node, with scontrol.
    node = ours.get(names.node(attempt.nodes[0])) if len(attempt.nodes) == 1 else None
    if node is None or attempt.gpus_held < node.gpus:
        return NOT_WHOLE
    # Not quite all of its CPUs, since a site may keep some for the system.
    if len(jobs := cpus.get(node.name, [])) > 1 or any(held < 0.75 * node.cpus for held in jobs):
        return NOT_ALONE.format(node.name)
    if (kube_node := theirs.get(names.node(node.name))) is None:
        return f"{node.name} is not a node in Kubernetes."
    return "" if kube_node.job == str(attempt.slurm_job_id) else NOT_VOUCHED.format(node.name)


def _lend(
    kube: Kubernetes,
    cluster: Cluster,
    loans: Sequence[Loan],
    ours: Mapping[str, Node],
    theirs: Mapping[str, KubeNode],
) -> dict[str, Loan]:
    """Returns the loans whose nodes are open, by node."""
    holding, cpus, lent = _holding(cluster), _cpus_held(cluster), {}
    for loan in loans:
        attempt = holding.get(loan.pk)
        if attempt is None or not attempt.nodes:
            _show(loan)
        elif trouble := _obstacle(attempt, ours, theirs, cpus):
            _show(loan, trouble=trouble)
        else:
            node, tenant = theirs[names.node(attempt.nodes[0])], loan.workload.project.tenant.slug
            try:
                if not node.open_to(tenant, loan.pk):
                    open_node(kube, node, tenant, loan.pk)
            except Stale:
                if not loan.open:
                    continue  # the next round reads it again
            _show(loan, attempt)
            lent[node.name] = loan
    return lent


def _spaces(
    cluster: Cluster, lent: Mapping[str, Loan], ours: Mapping[str, Node], theirs: Mapping[str, KubeNode]
) -> list[Space]:
    held = defaultdict(list)
    for name, loan in lent.items():
        held[loan.workload.project_id].append(name)
    return [
        Space(
            tenant=project.tenant.slug,
            project=project.slug,
            members=tuple(sorted(people.members)),
            viewers=tuple(sorted(people.viewers)),
            nodes=len(held[project.pk]),
            cpus=sum(ours[name].cpus for name in held[project.pk]),
            memory_mb=sum(ours[name].memory_mb for name in held[project.pk]),
            gpus=sum((Counter(theirs[name].gpus) for name in held[project.pk]), Counter()),
        )
        for project, people in people_of(projects_on(cluster)).items()
    ]


def _write_projects(kube: Kubernetes, overlay: Overlay, spaces: Sequence[Space], *, thorough: bool) -> None:
    key, digest = f"spaces:{overlay.pk}", hashlib.sha256(repr(spaces).encode()).hexdigest()
    if thorough or cache.get(key) != digest:
        settled, overlay.remarks = write_spaces(kube, spaces)
        cache.set(key, digest if settled else "", None)


def _round(kube: Kubernetes, cluster: Cluster, overlay: Overlay, loans: Sequence[Loan]) -> None:
    thorough = due("groundwork", cluster, settings.RECONCILE_SECONDS) or not overlay.working
    if thorough:
        overlay.version = setup.read_version(kube)
        setup.prepare(kube, cluster.name)
    ours, theirs = {names.node(node.name): node for node in cluster.nodes.all()}, read_nodes(kube)
    both = [theirs[name] for name in ours if name in theirs]
    overlay.nodes = [ours[node.name].name for node in both if node.ready]
    lent = _lend(kube, cluster, loans, ours, theirs)
    unheld = [node for node in both if node.name not in lent and not node.closed]
    for node in unheld:
        close_node(kube, node)
    if thorough or unheld:
        tenants = {name: loan.workload.project.tenant.slug for name, loan in lent.items()}
        evict_strays(kube, dict.fromkeys(ours, "") | tenants)
    _write_projects(kube, overlay, _spaces(cluster, lent, ours, theirs), thorough=thorough)


def _show_unseen(cluster: Cluster, loans: Sequence[Loan], trouble: str) -> None:
    """Without the API server no node can be opened, but one that is open keeps its pods running."""
    holding = _holding(cluster) if loans else {}
    for loan in loans:
        if loan.pk not in holding:
            _show(loan)
        elif not loan.open:
            _show(loan, trouble=trouble)


def _tend(cluster: Cluster) -> None:
    overlay, loans = Overlay.objects.filter(cluster=cluster).first(), _unfinished(cluster)
    try:
        if (access := kubernetes_access(cluster)) is None:
            Overlay.objects.filter(cluster=cluster).delete()
            # A node that is open stays so until its loan ends, when its guard closes it.
            _show_unseen(cluster, loans, f"{cluster} has no overlay.")
            cancel_all(IN_VAIN, [loan.workload for loan in loans if not loan.open])
            return
        overlay = overlay or Overlay(cluster=cluster)
        with connect_kubernetes(cluster) as kube:
            overlay.server = access.kubernetes_url or kube.config.server
            _round(kube, cluster, overlay, loans)
        overlay.seen_at, overlay.problem = timezone.now(), ""
    except KubernetesError as error:
        if overlay is None:
            return  # the access file can't be read, which the cluster's heartbeat reports
        if overlay.problem != str(error):
            log.warning("%s can't be tended: %s", overlay, error)
        overlay.problem = str(error)
        _show_unseen(cluster, loans, f"{overlay} is not working.")
    overlay.save()


def tend_overlay(cluster: Cluster) -> None:
    with try_lock(f"overlay of {cluster.name}") as held:
        if held and not cluster.observed:
            _tend(cluster)
