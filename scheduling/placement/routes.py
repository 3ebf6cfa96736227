"""Every pool on which a job could ever run within its owner's limits."""

from collections.abc import Sequence
from dataclasses import dataclass

from scheduling.placement.fit import Fit, fit_anew, is_of_model
from scheduling.placement.snapshot import Limit, Need, Owner, Place, Pool
from scheduling.policy.weights import UNITS_PER_GPU
from tenants.tiers import Tier

Option = tuple[Pool, Fit]


@dataclass(frozen=True, slots=True, eq=False)
class Route:
    """Pools on which the job counts the same against the same limits, so that those are checked once."""

    charges: tuple[tuple[Limit, int], ...]
    options: Sequence[Option]


def is_candidate(need: Need, pool: Pool) -> bool:
    cluster, gpu_model, reservation = pool.place
    if reservation != need.reservation and (need.reservation or not need.borrows):
        return False
    if need.cluster not in ("", cluster):
        return False
    return is_of_model(pool, need.gpu_model) if need.gpu_model else bool(gpu_model or not need.shape.gpus)


def charges_of(
    owner: Owner, tier: Tier, place: Place, gpus: int, units: int
) -> tuple[tuple[Limit, int], ...]:
    return tuple(
        [
            (limit, cost)
            for limit in owner.limits
            if limit.covers(tier, place) and (cost := limit.cost(gpus, units))
        ]
    )


def beyond(need: Need, place: Place, charges: Sequence[tuple[Limit, int]]) -> str:
    """Why the limits would never let it run there, even with nothing else running."""
    if need.tier == Tier.GUARANTEED and not place.reservation and not any(limit.tier for limit, _ in charges):
        return "the contract reserves none there"
    for limit, cost in charges:
        if cost > limit.gpus * UNITS_PER_GPU and limit.spent_until is None:
            allows = f"{limit.name} is {limit.gpus}"
            if limit.tier == Tier.GUARANTEED:
                allows = f"the contract reserves {limit.gpus} there"
            if cost == need.shape.gpus * UNITS_PER_GPU:
                return f"it needs {need.shape.gpus} GPUs, and {allows}"
            gpus = cost / UNITS_PER_GPU
            return f"with its share of the nodes' CPUs and memory it counts as {gpus:g} GPUs, and {allows}"
    return ""


class Routes:
    """Remembers its answers, because a queue has far fewer needs than jobs."""

    def __init__(self, pools: Sequence[Pool]) -> None:
        self.pools = pools
        self._known: dict[Need, tuple[list[list[Option]], dict[Owner, list[Route]]]] = {}
        self._splits: dict[tuple[object, ...], list[list[Option]]] = {}

    def of(self, need: Need, owner: Owner) -> list[Route]:
        if (known := self._known.get(need)) is None:
            known = self._known[need] = self._by_cost(need), {}
        if (routes := known[1].get(owner)) is None:
            routes = known[1][owner] = _beside_parent(need, self._find(need, owner, known[0]))
        return routes

    def _by_cost(self, need: Need) -> list[list[Option]]:
        groups: dict[tuple[int, int], list[Option]] = {}
        for pool in self.pools:
            if is_candidate(need, pool) and not (found := fit_anew(need, pool)).obstacle:
                groups.setdefault((found.gpus, found.units), []).append((pool, found))
        return list(groups.values())

    def _find(self, need: Need, owner: Owner, by_cost: Sequence[list[Option]]) -> list[Route]:
        local = [
            limit
            for limit in owner.limits
            if (limit.cluster or limit.gpu_model) and limit.tier in (None, need.tier)
        ]
        routes, scopes = [], [(limit.cluster, limit.gpu_model, limit.tier) for limit in local]
        for alike in by_cost:
            if (key := (id(alike), *scopes)) not in self._splits:
                self._splits[key] = _split(alike, local, need.tier) if local else [alike]
            for options in self._splits[key]:
                pool, found = options[0]
                charges = charges_of(owner, need.tier, pool.place, found.gpus, found.units)
                if not beyond(need, pool.place, charges):
                    routes.append(Route(charges, options))
        return routes


def _split(options: Sequence[Option], limits: Sequence[Limit], tier: Tier) -> list[list[Option]]:
    groups: dict[tuple[bool, ...], list[Option]] = {}
    for option in options:
        place = option[0].place
        groups.setdefault(tuple([limit.covers(tier, place) for limit in limits]), []).append(option)
    return list(groups.values())


def _beside_parent(need: Need, routes: list[Route]) -> list[Route]:
    """A dependent job most likely reads what its parent wrote."""
    if not need.beside:
        return routes
    narrowed = (
        Route(
            route.charges,
            [o for o in route.options if o[0].place.cluster == need.beside and not o[0].leaving],
        )
        for route in routes
    )
    return [route for route in narrowed if route.options] or routes
