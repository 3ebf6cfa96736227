"""Where a workload may go next, from its request, its project and what has happened to it."""

from federation.catalogue import recognise
from scheduling.demands import Demands
from scheduling.members.crossing import bars
from scheduling.models import Workload
from scheduling.placement.snapshot import Need
from scheduling.reading.fleet import Fleet
from tenants.models import Project
from tenants.tiers import Tier

CHEAPEST = (Workload.Kind.SWEEP, Workload.Kind.NOTEBOOK, Workload.Kind.REPLICA)
# With its demands, these are all of a workload that its need depends on.
COLUMNS = (
    *("project_id", "tier", "kind", "restart", "gpu_model", "wanted_cluster_id", "reservation_id"),
    *("failover", "cross_vendor", "state_volume_id", "ran_on_id", "ran_on_model", "failing_over", "movable"),
)


class Needs:
    def __init__(self, fleet: Fleet) -> None:
        self._fleet = fleet
        self._known: dict[tuple[object, ...], Need] = {}

    def of(
        self, workload: Workload, demands: Demands, project: Project, *, beside: int | None = None
    ) -> Need:
        """`beside` is the cluster of its parent."""
        barred = bars(workload, demands, project, members) if (members := self._fleet.members) else ()
        key = (demands, beside, barred, *[getattr(workload, name) for name in COLUMNS])
        if (need := self._known.get(key)) is None:
            need = self._known[key] = self._read(workload, demands, project, beside, barred)
        return need

    def _gpus(self, workload: Workload, demands: Demands) -> tuple[str, str, int]:
        """Its model, vendor and memory. What one vendor's GPUs saved, another's may not be able to load."""
        model, vendor, memory = workload.gpu_model, demands.vendor, demands.gpu_memory_gb
        if workload.ran_on_id is None:
            return model, vendor, memory
        card = self._fleet.cards.get((workload.ran_on_id, workload.ran_on_model))
        if card is None or not card.vendor:
            return (model if workload.cross_vendor else model or workload.ran_on_model), vendor, memory
        if not workload.cross_vendor:
            return model, card.vendor, memory
        return (
            ("", "", max(memory, (recognise(model) or card).memory_gb if model else 0))
            if workload.failing_over
            else (model, vendor, memory)
        )

    def _read(
        self,
        workload: Workload,
        demands: Demands,
        project: Project,
        beside: int | None,
        barred: tuple[tuple[str, str], ...],
    ) -> Need:
        fleet = self._fleet
        regions = project.allowed_regions
        if demands.region:
            regions = frozenset([demands.region]) & (regions if regions is not None else {demands.region})

        volumes = set(demands.volumes)
        if workload.ran_on_id and workload.state_volume_id:
            volumes |= {name for name, v in fleet.volumes.items() if v.row.pk == workload.state_volume_id}
        homes = [fleet.volumes[name].row.home_id for name in sorted(volumes) if name in fleet.volumes]
        if not workload.state_volume_id:
            homes.append(workload.ran_on_id)

        # Movable work names only the cluster that it starts on, if its state can follow it.
        roams = workload.movable and workload.ran_on_id and workload.state_volume_id
        cluster = None if workload.failing_over or roams else workload.wanted_cluster_id
        if demands.local_directory and workload.ran_on_id and not workload.failing_over:
            cluster = workload.ran_on_id
        gpu_model, vendor, gpu_memory_gb = self._gpus(workload, demands)
        restarts = workload.restart == Workload.Restart.MOORAGE
        return Need(
            shape=demands.shape,
            tier=workload.counted_tier,
            last_task=demands.last_task,
            gpu_model=gpu_model if demands.shape.gpus else workload.gpu_model,
            vendor=vendor,
            gpu_memory_gb=gpu_memory_gb,
            precision=demands.precision,
            cluster=fleet.names.get(cluster, "its cluster") if cluster else "",
            reservation=workload.reservation_id or "",
            regions=regions,
            volumes=frozenset(volumes),
            constraint=demands.constraint,
            nodelist=frozenset(demands.nodelist),
            exclude=frozenset(demands.exclude),
            container=demands.container,
            cheapest=workload.kind in CHEAPEST,
            borrows=workload.tier == Tier.RECLAIMABLE and restarts and not demands.begins_later,
            data=tuple(fleet.names[home] for home in homes if home in fleet.names),
            places=frozenset(demands.places),
            warm=frozenset(demands.warm),
            beside=fleet.names.get(beside or 0, ""),
            failing_over=workload.failing_over,
            only_standby=workload.failing_over and workload.failover == Workload.Failover.STANDBY,
            barred=barred,
        )
