"""Whether a pool could ever run a job, even when idle."""

from dataclasses import replace

from scheduling.placement.shapes import Fit, Sizes, lay_out, sizes_of
from scheduling.placement.snapshot import Need, Pool
from scheduling.sbatch import constraint_holds


def _able_nodes(need: Need, pool: Pool) -> Sizes | str:
    """The nodes that could take part, or why none could."""
    if pool.nodes and not (need.exclude or need.nodelist or need.constraint):
        return pool.sizes
    nodes = {index: node for index, node in enumerate(pool.nodes) if node.name not in need.exclude}
    if not nodes:
        return "--exclude leaves no node"
    if missing := need.nodelist - {node.name for node in nodes.values()}:
        return f"--nodelist names {min(missing)}, which isn't among these nodes"
    if need.constraint:
        nodes = {n: node for n, node in nodes.items() if constraint_holds(need.constraint, node.features)}
        if not nodes:
            return f"no node meets --constraint={need.constraint}"
    return sizes_of(nodes.items())


def is_of_model(pool: Pool, gpu_model: str) -> bool:
    """By the site's own name for it, or the catalogue's."""
    return gpu_model in (pool.place.gpu_model, pool.card.name, pool.card.family)


def _policy_obstacle(need: Need, pool: Pool) -> str:
    if pool.is_offered:
        if why := dict(need.barred).get(pool.place.cluster):
            return why
        if need.shape.gpus > pool.largest:
            return f"it needs {need.shape.gpus} GPUs, and at most {pool.largest} are on offer to one job"
    if need.regions is not None and pool.region not in need.regions:
        allowed = " or ".join(sorted(need.regions)) or "no region"
        return f"its data has to stay in {allowed}, and this cluster is in {pool.region or 'none'}"
    if need.only_standby and not pool.standby:
        return "it fails over only to a standby cluster"
    if missing := need.volumes - pool.volumes:
        return f"the volume {min(missing)} isn't mounted"
    return ""


def _card_obstacle(need: Need, pool: Pool) -> str:
    card = pool.card
    if need.places and pool.place.name not in need.places:
        return f"its model was not sized for {need.shape.gpus} of these GPUs"
    if not need.shape.gpus or not (need.vendor or need.gpu_memory_gb or need.precision):
        return ""
    if not card.vendor:
        return f"too little is known about {pool.place.gpu_model} GPUs"
    if need.vendor not in ("", card.vendor):
        return f"it needs {need.vendor.upper()} GPUs"
    if card.memory_gb < need.gpu_memory_gb:
        return f"it needs {need.gpu_memory_gb} GB on each GPU, and these have {card.memory_gb}"
    if need.precision and need.precision not in card.precisions:
        return f"it needs {need.precision}, which these GPUs lack"
    return ""


def fit(need: Need, pool: Pool) -> Fit:
    if (found := pool.fits.get(need)) is None:
        found = pool.fits[need] = fit_anew(need, pool)
    return found


def fit_anew(need: Need, pool: Pool) -> Fit:
    """For a caller that remembers the answer itself: hashing a need costs as much as this does."""
    if obstacle := _policy_obstacle(need, pool) or _card_obstacle(need, pool):
        return Fit(obstacle)
    if need.container and not pool.pyxis:
        return Fit("containers need Pyxis, which this cluster doesn't have")
    if need.last_task >= max(pool.max_array_size, 1):
        return Fit(f"an array's indexes must stay below {pool.max_array_size}")
    sizes = _able_nodes(need, pool)
    if isinstance(sizes, str):
        return Fit(sizes)
    found = lay_out(need.shape, sizes, pool.weights, pool.memory_per_cpu)
    if need.nodelist and len(need.nodelist) >= len(found.pieces):
        return replace(found, nodes=tuple(n for n in found.nodes if pool.nodes[n].name in need.nodelist))
    return found
