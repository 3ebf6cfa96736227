from collections import defaultdict
from dataclasses import dataclass

from django.db.models import F, Func, IntegerField, Q, Sum

from federation.models import Cluster, Node
from federation.models.clusters import MOST_CLUSTERS
from federation.slurm.records import NodeState

TONES = {Cluster.State.ONLINE: "good", Cluster.State.SUSPECT: "warn", Cluster.State.LOST: "bad"}


@dataclass(frozen=True)
class ModelUse:
    gpu_model: str
    gpus: int
    busy: int
    out: int  # idle, on nodes that take no work


@dataclass(frozen=True)
class ClusterCard:
    cluster: Cluster
    color: int  # the same in every part of the page
    uses: list[ModelUse]

    @property
    def state(self) -> str:
        return "failed over" if self.cluster.given_up_at else self.cluster.state

    @property
    def counted(self) -> list[ModelUse]:
        """Another Moorage's models share one burst ceiling, so they don't add up."""
        if offer := self.cluster.offer:
            return [ModelUse("", offer["gpus"], offer["gpus"] - offer["free"], 0)]
        return self.uses

    @property
    def tone(self) -> str:
        return TONES[Cluster.State(self.cluster.state)]


def cluster_cards() -> list[ClusterCard]:
    busy = Func("busy", function="jsonb_array_length", output_field=IntegerField())
    rows = (
        Node.objects.filter(gpus__gt=0)
        .values_list("cluster", "gpu_model")
        .annotate(total=Sum("gpus"), in_use=Sum(busy))
        .annotate(out=Sum(F("gpus") - busy, filter=~Q(state=NodeState.UP), default=0))
    )
    uses = defaultdict(list)
    for cluster, model, *counts in rows.order_by("gpu_model"):
        uses[cluster].append(ModelUse(model or "mixed", *counts))
    clusters = list(Cluster.objects.all())
    for member in clusters:
        for pool in member.offer["pools"] if member.offer else ():
            uses[member.pk].append(ModelUse(pool["gpu_model"], pool["gpus"], pool["gpus"] - pool["free"], 0))
    return [ClusterCard(c, n % MOST_CLUSTERS, uses[c.pk]) for n, c in enumerate(clusters)]
