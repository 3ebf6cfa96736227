"""Asking for nodes and giving them back. A loan is placed, limited, preempted and metered as its workload."""

from collections import defaultdict
from collections.abc import Sequence

from django.db import transaction
from django.db.models import QuerySet

from federation.models import Cluster, Node, Overlay
from federation.slurm import hostlist
from scheduling import queues
from scheduling.actions.reserving import find_reservation
from scheduling.actions.stopping import cancel_workload
from scheduling.actions.submitting import Order, submit_workloads
from scheduling.keeping import Keeping
from scheduling.models import Loan, Workload
from scheduling.submission import Submission
from tenants.access import Actor
from tenants.actions import audit
from tenants.errors import Conflict, NotFound, Refused
from tenants.models import Project

MOST_AT_ONCE = 256
# It does nothing at its end. The node's Epilog does that, however the job ends.
PLACEHOLDER = """#!/bin/sh
echo "Holding $SLURMD_NODENAME, which is lent to Kubernetes for as long as this job runs."
exec sleep 2147483647
"""


def visible_loans(actor: Actor) -> QuerySet[Loan]:
    loans = Loan.objects.select_related("workload__project__tenant", "workload__user", "cluster")
    loans = loans.defer("workload__submission")
    return loans if actor.is_staff else loans.filter(workload__project__in=actor.projects())


def find_loan(actor: Actor, loan_id: str) -> Loan:
    loan = visible_loans(actor).filter(pk=loan_id).first()
    if loan is None:
        raise NotFound(f"There is no loan {loan_id[:40]!r} that you can see.")
    return loan


def overlays() -> QuerySet[Overlay]:
    return Overlay.objects.filter(cluster__in=Cluster.objects.all()).select_related("cluster")


def overlays_for(*projects: Project) -> list[Overlay]:
    """Those that any of the projects may use."""
    allowed = {project.allowed_regions for project in projects}
    return [o for o in overlays() if any(each is None or o.cluster.region in each for each in allowed)]


def lendable_nodes(among: Sequence[Overlay]) -> list[Node]:
    known = {overlay.cluster_id: set(overlay.nodes) for overlay in among if overlay.working}
    nodes = Node.objects.filter(cluster__in=known).select_related("cluster")
    # A node with several models of GPU is in no partition that a loan could ask for.
    return [n for n in nodes if n.name in known[n.cluster_id] and (n.gpu_model or not n.gpus)]


def _candidates(project: Project, cluster: str, gpu_model: str, node: str) -> list[Node]:
    usable = overlays_for(project)
    if not (named := [overlay for overlay in usable if cluster in ("", overlay.cluster.name)]):
        others = ", ".join(overlay.cluster.name for overlay in usable)
        if not others:
            raise Refused("No cluster that the project may use has a Kubernetes overlay.")
        raise Refused(f"{cluster[:40]!r} lends no nodes to the project. These do: {others}.", "cluster")
    if not any(overlay.working for overlay in named):
        raise Conflict(f"{named[0]} is not working, so no node can be lent just now.")
    nodes = lendable_nodes(named)
    if node and not (nodes := [each for each in nodes if each.name == node]):
        raise Refused(f"{node[:80]!r} is not a node that is ready in both Slurm and Kubernetes.", "node")
    if not nodes:
        raise Conflict("No node is ready in both Slurm and Kubernetes, so none can be lent just now.")
    models = sorted({each.gpu_model or "none" for each in nodes})
    if (gpu_model := gpu_model.lower()) and gpu_model not in models:
        raise Refused(f"No node with {gpu_model[:60]!r} can be lent. Use: {', '.join(models)}.", "gpu_model")
    return [each for each in nodes if gpu_model in ("", each.gpu_model or "none")]


def _kinds(nodes: Sequence[Node]) -> list[list[Node]]:
    """Sets of nodes that are alike and in one cluster. The set with the most free comes first."""
    nodes = [node for node in nodes if node.gpus] or nodes
    if len(models := sorted({node.gpu_model for node in nodes})) > 1:
        raise Refused(f"Name a GPU model: {', '.join(models)}.", "gpu_model")
    kinds = defaultdict(list)
    for node in nodes:
        kinds[node.cluster, node.gpus].append(node)

    def merit(kind: list[Node]) -> tuple[bool, int, int]:
        free = sum(node.state == "up" and not node.busy for node in kind)
        return kind[0].cluster.takes_work, free, len(kind)

    return sorted(kinds.values(), key=merit, reverse=True)


def _placeholder(nodes: Sequence[Node], **asked: str) -> Submission:
    first, header = nodes[0], ["--exclusive"]
    rivals = first.cluster.nodes.filter(gpu_model=first.gpu_model) if first.gpus else first.cluster.nodes
    if others := rivals.exclude(pk__in=[node.pk for node in nodes]).values_list("name", flat=True):
        header.append(f"--exclude={hostlist.compress(sorted(others))}")
    shebang, _, body = PLACEHOLDER.partition("\n")
    return Submission(
        script="\n".join([shebang, *(f"#SBATCH {option}" for option in header), body]),
        name=asked["name"] or "Kubernetes node",
        tier=asked["tier"],
        time=asked["time"],
        reservation=asked["reservation"],
        cluster=first.cluster.name,
        gpu_model=first.gpu_model,
        gpus=first.gpus,
        nodes=1,
        memory="0",
    )


def _submit(actor: Actor, project: Project, nodes: Sequence[Node], count: int, **asked: str) -> list[Loan]:
    """For the first kind of node that admission allows: a guarantee, say, may hold on only one cluster."""
    refusals = []
    for kind in _kinds(nodes):
        cluster = kind[0].cluster
        try:
            if count > len(kind):
                raise Refused(f"{cluster} can lend at most {len(kind)} of those nodes.", "count")
            order = Order(project, _placeholder(kind, **asked), kept=Keeping(kind=Workload.Kind.LOAN.value))
            workloads = submit_workloads(actor, [order] * count)
        except Refused as refusal:
            refusals.append(refusal)
        else:
            return Loan.objects.bulk_create(Loan(workload=each, cluster=cluster) for each in workloads)
    raise refusals[0]


@transaction.atomic
def borrow_nodes(
    actor: Actor,
    project: Project,
    *,
    count: int = 1,
    gpu_model: str = "",
    cluster: str = "",
    node: str = "",
    tier: str = "",
    time: str = "",
    reservation: str = "",
    name: str = "",
) -> list[Loan]:
    """One loan for each node, so that each starts and ends by itself."""
    _ = actor.member_of
    actor.require("submit_work", project)
    if not 1 <= count <= MOST_AT_ONCE:
        raise Refused(f"Ask for 1 to {MOST_AT_ONCE} nodes.", "count")
    booked = find_reservation(actor, reservation) if reservation else None
    nodes = _candidates(project, cluster, gpu_model, node)
    if booked and not (nodes := [n for n in nodes if n.cluster == booked.cluster and n.name in booked.nodes]):
        raise Refused(f"Reservation {booked} has no such node that can be lent.", "reservation")
    loans = _submit(actor, project, nodes, count, name=name, tier=tier, time=time, reservation=reservation)
    audit.record_all(
        audit.entry(actor, "loan.ask", loan, project.tenant, project=project.slug) for loan in loans
    )
    return loans


@transaction.atomic
def take_back(actor: Actor, loan: Loan) -> Loan:
    """For whoever may cancel its workload. The node is Slurm's again once its pods have gone."""
    before = loan.workload.cancelled_by
    try:
        loan.workload = cancel_workload(actor, loan.workload)
    except Conflict:
        raise Conflict(f"Loan {loan} is already over.") from None
    if not before:
        audit.record(actor, "loan.take_back", loan, loan.workload.project.tenant, node=loan.node)
        queues.wake(queues.TEND_OVERLAY, queues.site(loan.cluster.name), loan.cluster.name)
    return loan
