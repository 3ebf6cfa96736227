"""A deployment's last step: jobs, sent as any tenant's are, on the nodes that have yet to run one."""

import shlex
from collections import defaultdict
from collections.abc import Sequence

from django.db import transaction

from federation.actions.clusters import find_cluster
from federation.actions.lifecycle import set_lifecycle
from federation.models import Cluster, Machine, Node
from federation.slurm import hostlist
from federation.slurm.records import NodeState
from scheduling.actions.checking import CHECK_MINUTES, EVERY_GPU_ANSWERS
from scheduling.actions.deploying import RETIRED, State, close, take_up
from scheduling.actions.house import move_in
from scheduling.actions.policy import request_policy
from scheduling.actions.submitting import submit_workload
from scheduling.models import Deployment, Workload
from scheduling.submission import Submission
from tenants.access import Actor
from tenants.errors import Refused

ON_EACH_NODE = f"""
touch "$MOORAGE_STATE_DIR/$SLURMD_NODENAME" || exit
echo "$SLURMD_NODENAME runs jobs as $(id -un)."
[ -n "$SLURM_GPUS_ON_NODE" ] || exit 0
{EVERY_GPU_ANSWERS}"""
# NFS may take a minute to show one host what another has written.
ON_THE_FIRST = f"""
srun --label bash -c {shlex.quote(ON_EACH_NODE)} || exit
for _ in $(seq 90); do
    seen=$(ls "$MOORAGE_STATE_DIR" | wc -l)
    [ "$seen" -ge "$SLURM_JOB_NUM_NODES" ] && echo "All $seen nodes share the work root." && exit 0
    sleep 1
done
echo "Only $seen of $SLURM_JOB_NUM_NODES nodes wrote to the same work root."
exit 1
"""


def _unproven(deployment: Deployment, cluster: Cluster) -> set[str]:
    last = Deployment.objects.filter(cluster=cluster.name, state=State.SUCCEEDED).first()
    reinstalled = deployment.steps.filter(stage=State.INSTALLING).values_list("host", flat=True)
    proven = set(last.nodes if last else ()) - set(reinstalled)
    return set(deployment.nodes) - proven


def _bring_back(actor: Actor, cluster: Cluster, names: set[str]) -> None:
    """Those that an inventory once lost. What a person retired stays so."""
    for machine in cluster.machines.filter(name__in=names, lifecycle=Machine.Lifecycle.RETIRED):
        told = machine.events.filter(kind="lifecycle", text__startswith="Retired").order_by("-id").first()
        if told and told.text.endswith(RETIRED):
            set_lifecycle(actor, machine, Machine.Lifecycle.IN_SERVICE, "It is in the inventory again")
            request_policy(actor, f"{machine} is in the inventory again", [cluster])


def _submissions(cluster: Cluster, nodes: Sequence[Node]) -> list[Submission]:
    """One for each kind of node. With none to prove, a small job anywhere shows that the cluster works."""
    kinds = defaultdict(list)
    for node in nodes:
        kinds[node.gpu_model, node.gpus].append(node.name)
    asked = [
        [
            f"--nodes={len(names)}",
            f"--nodelist={hostlist.compress(names)}",
            *([f"--gres=gpu:{model}:{gpus}"] if model else []),
        ]
        for (model, gpus), names in kinds.items()
    ]
    headers = [[*options, "--ntasks-per-node=1", "--mem=64M"] for options in asked or [["--nodes=1"]]]
    return [
        Submission(
            script="\n".join(["#!/bin/bash", *(f"#SBATCH {option}" for option in header), ON_THE_FIRST]),
            name=f"acceptance-{cluster}",
            cluster=cluster.name,
            time=str(CHECK_MINUTES),
        )
        for header in headers
    ]


def _submit(actor: Actor, deployment: Deployment, cluster: Cluster) -> str:
    """Returns what it has to wait for first."""
    if not cluster.online:
        return f"Waiting for {cluster} to answer. {cluster.last_error}".strip()
    wanted = _unproven(deployment, cluster)
    _bring_back(actor, cluster, set(deployment.nodes))
    nodes = list(cluster.nodes.filter(name__in=wanted, state=NodeState.UP))
    if absent := sorted(wanted - {node.name for node in nodes}):
        reasons = cluster.nodes.filter(name__in=absent).exclude(reason="").values_list("reason", flat=True)
        return f"Waiting for {hostlist.compress(absent)} to come up. {reasons.first() or ''}".strip()
    project, user = move_in()
    try:
        with transaction.atomic():
            jobs = [
                submit_workload(Actor(user, project.tenant), project, s) for s in _submissions(cluster, nodes)
            ]
    except Refused as error:  # as it is until the site worker has written the partitions
        return f"Waiting until its acceptance job is taken. {error}"
    deployment.checks = [job.pk for job in jobs]
    return ""


@transaction.atomic
def accept_deployment(actor: Actor, deployment: Deployment) -> None:
    """Take it as far as it can go now. Call it again until it has ended."""
    take_up(actor, deployment)
    cluster = find_cluster(deployment.cluster)
    deployment.state = State.ACCEPTING
    waiting = "" if deployment.checks else _submit(actor, deployment, cluster)
    jobs = list(Workload.objects.filter(pk__in=deployment.checks))
    if bad := next((job for job in jobs if job.finished and job.state != Workload.State.SUCCEEDED), None):
        why = f"Its acceptance job did not succeed. {bad.reason} See `moorage workload logs {bad.pk}`."
        close(actor, deployment, State.FAILED, why)
    elif jobs and all(job.finished for job in jobs):
        close(actor, deployment, State.SUCCEEDED, "")
    else:
        going = (
            f"Its acceptance job {job.pk} is {job.state}. {job.reason}" for job in jobs if not job.finished
        )
        deployment.reason = waiting or next(going).strip()
        deployment.save()
