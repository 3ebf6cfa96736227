"""Keeping the fleet's rows true to what each cluster says."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from django.db import transaction
from django.utils import timezone

from federation.models import Cluster, GpuModel, Node
from federation.signals import cluster_reshaped, fleet_changed
from federation.slurm import hostlist, records
from federation.slurm.survey import Survey
from tenants.access import Actor
from tenants.slurm_names import owned

DISCOVERY = Actor(rule="discovery")
UNTYPED_MODEL = "gpu"
HARDWARE = frozenset({"cpus", "memory_mb", "gpus", "gpu_model", "shared"})


def _columns(node: records.Node) -> dict[str, object]:
    models = {gpus.model.lower() or UNTYPED_MODEL for gpus in node.gpus}
    return {
        "state": node.state,
        "reason": node.reason,
        "cpus": node.cpus,
        "memory_mb": node.memory_mb,
        "gpus": sum(gpus.count for gpus in node.gpus),
        "gpu_model": models.pop() if len(models) == 1 else "",
        "features": list(node.features),
        "shared": not all(map(owned, node.partitions)),
    }


def _switch_by_node(cluster: Cluster) -> dict[str, str]:
    """A node on several leaf switches gets the first by name."""
    leaves = sorted(cluster.switches.items(), reverse=True)
    return {node: switch for switch, nodes in leaves for node in hostlist.expand(nodes)}


def _record_switches(cluster: Cluster) -> None:
    switches = _switch_by_node(cluster)
    nodes = cluster.nodes.only("name", "switch", "cluster")
    moved = [node for node in nodes if node.switch != switches.get(node.name, "")]
    for node in moved:
        node.switch = switches.get(node.name, "")
    if moved:
        Node.objects.bulk_update(moved, ["switch"], batch_size=500)
        fleet_changed.send(Cluster, cluster=cluster)


def _record_gpu_models(cluster: Cluster) -> None:
    """A model that staff have mapped or described is kept, even while no node has it."""
    names = set(cluster.nodes.exclude(gpu_model="").values_list("gpu_model", flat=True))
    GpuModel.objects.bulk_create(
        [GpuModel(cluster=cluster, name=name) for name in sorted(names)], ignore_conflicts=True
    )
    cluster.gpu_models.filter(mapped_to="", memory_gb=0).exclude(name__in=names).delete()


@transaction.atomic
def record_survey(cluster: Cluster, survey: Survey) -> None:
    cluster.slurm_version, cluster.pyxis = survey.version, survey.pyxis
    cluster.missing_settings, cluster.surveyed_at = list(survey.missing_settings), timezone.now()
    cluster.max_array_size, cluster.switches = survey.max_array_size, dict(survey.switches)
    cluster.save(
        update_fields=[
            "slurm_version",
            "pyxis",
            "max_array_size",
            "missing_settings",
            "switches",
            "surveyed_at",
        ]
    )
    _record_switches(cluster)


@transaction.atomic
def record_nodes(cluster: Cluster, nodes: Sequence[records.Node]) -> None:
    if not Cluster.objects.select_for_update(no_key=True).filter(pk=cluster.pk).exists():
        return  # it was removed while it was being asked
    known = {node.name: node for node in cluster.nodes.all()}
    changed: set[str] = set()
    for node in nodes:
        columns = _columns(node)
        row = known.pop(node.name, None)
        if row is None:
            Node.objects.create(cluster=cluster, name=node.name, **columns)
            changed |= HARDWARE
        elif differing := {name: value for name, value in columns.items() if getattr(row, name) != value}:
            Node.objects.filter(pk=row.pk).update(**differing)
            changed |= differing.keys()
    if known:
        cluster.nodes.filter(name__in=known).delete()
        changed |= HARDWARE
    if changed:
        fleet_changed.send(Cluster, cluster=cluster)
    if changed & HARDWARE:
        _record_switches(cluster)
        _record_gpu_models(cluster)
        cluster_reshaped.send(Cluster, actor=DISCOVERY, cluster=cluster, reason=f"{cluster}'s nodes changed")


@transaction.atomic
def record_busy_gpus(cluster: Cluster, jobs: Iterable[records.Job]) -> None:
    """Mark the GPUs of every job, the site's own included."""
    busy: dict[str, set[int]] = defaultdict(set)
    for job in jobs:
        for held in job.held if job.state.holds_resources else ():
            busy[held.node].update(held.indexes)
    changed = [
        node for node in cluster.nodes.only("name", "busy", "cluster") if set(node.busy) != busy[node.name]
    ]
    for node in changed:
        node.busy = sorted(busy[node.name])
    if changed:
        Node.objects.bulk_update(changed, ["busy"], batch_size=500)
        fleet_changed.send(Cluster, cluster=cluster)
