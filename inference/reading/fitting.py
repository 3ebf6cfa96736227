"""Which of the fleet's GPUs an endpoint's replicas may use."""

from django.utils import timezone

from federation.models import Volume
from inference.models import Endpoint
from inference.sizing.anatomy import Anatomy
from inference.sizing.fit import Fit, Hardware, fit
from scheduling.placement.fit import is_of_model
from scheduling.placement.snapshot import Pool
from scheduling.reading.fleet import Fleet


def holding_volume(folder: str, volumes: list[Volume]) -> Volume | None:
    holders = [volume for volume in volumes if f"{folder}/".startswith(f"{volume.path}/")]
    return max(holders, key=lambda volume: len(volume.path), default=None)


def volume_of(endpoint: Endpoint, fleet: Fleet) -> Volume | None:
    """The one that a model's folder lies in."""
    rows = [volume.row for volume in fleet.volumes.values()] if endpoint.in_folder else []
    return holding_volume(endpoint.source, rows)


def pools_for(endpoint: Endpoint, fleet: Fleet) -> list[Pool]:
    """Those with GPUs that its cluster, its GPU model, its folder and its project's regions leave."""
    volume = volume_of(endpoint, fleet)
    regions = endpoint.project.allowed_regions if endpoint.project else None
    return [
        pool
        for pool in fleet.pools
        if pool.place.gpu_model and not (pool.place.reservation or pool.is_offered)
        if endpoint.cluster_id in (None, fleet.clusters[pool.place.cluster].pk)
        if not endpoint.gpu_model or is_of_model(pool, endpoint.gpu_model)
        if volume is None or volume.name in pool.volumes
        if regions is None or pool.region in regions
        if not endpoint.on_kubernetes or pool.place.cluster in fleet.overlaid
    ]


def fit_of(endpoint: Endpoint, fleet: Fleet | None = None) -> Fit | None:
    """None for a service, an engine at a URL, or a model whose config has not been read."""
    if not endpoint.anatomy or endpoint.url or endpoint.context is None:
        return None
    hardware = [
        Hardware(*pool.place[:2], pool.card, max(node.gpus for node in pool.nodes))
        for pool in pools_for(endpoint, fleet or Fleet(timezone.now()))
        if pool.pyxis or not endpoint.image or endpoint.on_kubernetes
    ]
    return fit(Anatomy(**endpoint.anatomy), endpoint.context, endpoint.concurrency, hardware)


def misfit(endpoint: Endpoint, fleet: Fleet) -> str:
    """Why no GPU of the fleet could ever hold the model. Empty if one could, or none has been found yet."""
    found = fit_of(endpoint, fleet)
    known = [pool for pool in fleet.pools if endpoint.cluster_id in (None, fleet.clusters[pool.place[0]].pk)]
    if found is None or found.options or not known:
        return ""
    if not (pools := pools_for(endpoint, fleet)):
        wanted = f"{endpoint.gpu_model} GPUs" if endpoint.gpu_model else "GPUs"
        return f"There are no {wanted} on the clusters that {endpoint.name} may use."
    if endpoint.image and not (endpoint.on_kubernetes or any(pool.pyxis for pool in pools)):
        return f"An image needs Pyxis, which none of the clusters that {endpoint.name} may use has."
    advice = "Lower its context or its concurrency, or use quantized weights."
    return "\n".join([f"{endpoint.name} fits no GPUs that it may use.", *found.arithmetic, advice])
