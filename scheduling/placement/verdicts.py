"""Decisions in words: why a job waits, and why each pool won or lost."""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from scheduling.placement.decision import Decision, Offer, Step
from scheduling.placement.fit import fit
from scheduling.placement.routes import Route, beyond, charges_of, is_candidate
from scheduling.placement.score import Terms
from scheduling.placement.snapshot import Limit, Need, Owner, Parked, Pool

MOST_NAMED = 3
PARKED = {
    Parked.ASLEEP: "for nodes to wake",
    Parked.BUDGET: "for room under a power budget",
    Parked.EMERGENCY: "for a power emergency to end",
}


class Verdict(NamedTuple):
    cluster: str
    gpu_model: str
    fits: bool  # it could run there some time
    reason: str
    chosen: bool = False
    score: float | None = None  # the lowest wins


def _either(names: Sequence[str]) -> str:
    if len(names) > MOST_NAMED:
        return f"any of {len(names)} clusters"
    return " or ".join(filter(None, [", ".join(names[:-1]), names[-1]]))


def _under(limit: Limit) -> str:
    if limit.spent_until is not None:
        return f"waiting for a new period: {limit.name} is used up"
    return f"waiting for room under {limit.name} of {limit.gpus} GPU{'s' * (limit.gpus != 1)}"


def _away(pool: Pool) -> str:
    if pool.closed:
        return f"waiting for {pool.place.cluster}, which is {pool.closed}"
    return "" if pool.online else f"waiting for {pool.place.cluster} to come back"


def _sentence(words: str) -> str:
    return f"{words[:1].upper()}{words[1:]}."


def _obstacle(need: Need, owner: Owner, pool: Pool) -> str:
    found = fit(need, pool)
    charges = charges_of(owner, need.tier, pool.place, found.gpus, found.units)
    return found.obstacle or beyond(need, pool.place, charges)


def why_never(need: Need, owner: Owner, pools: Sequence[Pool]) -> str:
    """For a job that has no route."""
    candidates = [p for p in pools if is_candidate(need, p) and p.place.reservation == need.reservation]
    if not candidates:
        here = [p.place for p in pools if need.cluster in ("", p.place.cluster)]
        models = sorted({p.gpu_model for p in here if p.gpu_model and p.reservation == need.reservation})
        named = need.reservation and f"The reservation {need.reservation}"
        subject = f"{named or need.cluster} has no" if named or need.cluster else "No cluster has"
        what = f"{need.gpu_model} GPUs" if need.gpu_model else "GPUs" if need.shape.gpus else "nodes"
        return f"{subject} {what}." + (f" The models are: {', '.join(models)}." if models else "")
    places: dict[str, list[str]] = {}
    for pool in candidates:
        where = f"{pool.place.cluster} ({pool.place.gpu_model or 'CPU'})"
        places.setdefault(_obstacle(need, owner, pool), []).append(where)
    if len(places) == 1 < len(candidates):
        return f"On every cluster, {next(iter(places))}."
    return " ".join(f"On {', '.join(where)}, {obstacle}." for obstacle, where in places.items())


@lru_cache(maxsize=64)
def for_power(need: Need, pools: tuple[Pool, ...]) -> str:
    """What it waits for, where the nodes that it could use are parked. The soonest to end comes first."""
    kinds: dict[Parked, dict[str, None]] = {}
    for pool in pools:
        if any(node.parked for node in pool.nodes) and not _away(pool):
            for kind in filter(None, {pool.nodes[node].parked for node in fit(need, pool).nodes}):
                kinds.setdefault(kind, {})[pool.place.cluster] = None
    return next(
        (f"{words} on {_either(list(kinds[kind]))}" for kind, words in PARKED.items() if kind in kinds), ""
    )


@lru_cache(maxsize=64)
def _for_room(need: Need, pools: tuple[Pool, ...]) -> str:
    clusters = list(dict.fromkeys(pool.place.cluster for pool in pools if not _away(pool)))
    if not clusters:
        return _sentence(_away(pools[0]))
    gpus = need.shape.gpus
    what = f"{gpus} {need.gpu_model} GPU{'s' * (gpus > 1)}".replace("  ", " ") if gpus else "CPUs and memory"
    free = f"for {what} to come free on {_either(clusters)}"
    if not (power := for_power(need, pools)):
        return f"Waiting {free}."
    fits = [(pool, fit(need, pool)) for pool in pools if not _away(pool)]
    enough = any(
        sum(pool.nodes[node].up for node in found.nodes) >= len(found.pieces) for pool, found in fits
    )
    return f"Waiting {power}, or {free}." if enough else f"Waiting {power}."


def why_waiting(decision: Decision, pools: Sequence[Pool]) -> str:
    """For a job that stays in the global queue."""
    job = decision.job
    if not decision.routes:
        return f"It can't run as things stand. {why_never(job.need, job.owner, pools)}"
    routes = [route for route, limit in zip(decision.routes, decision.blockers, strict=True) if not limit]
    if not routes:
        return _sentence(_under(next(filter(None, decision.blockers))))
    return _for_room(job.need, tuple([pool for route in routes for pool, _ in route.options]))


def _lost_by(offer: Offer, winner: Offer) -> str:
    place = f"{winner.pool.place.cluster} ({winner.pool.place.gpu_model or 'CPU'})"
    if not offer.spot:
        return f"it fits, but {place} is likely to have room first"
    mine, theirs = offer.score, winner.score
    if mine.preempts > theirs.preempts:
        return f"it could start by preempting, but {place} has idle GPUs"
    if mine.off_standby > theirs.off_standby:
        return f"it could start now, but {place} is a standby cluster"
    if mine.offered > theirs.offered:
        return f"it could start now, but {place} is one of our own clusters"
    if mine.cold > theirs.cold:
        return f"it could start now, but {place} has its weights"
    if mine.price > theirs.price:
        return f"it could start now, but {place} is cheaper"
    gap, term = max((a - b, name) for a, b, name in zip(mine.terms, theirs.terms, Terms._fields, strict=True))
    better = f"scores better on {term.replace('_', ' ')}" if gap > 0 else "is as good, and comes first"
    return f"it could start now, but {place} {better}"


def _won(decision: Decision) -> str:
    assert decision.chosen is not None
    if decision.step == Step.COMMIT:
        return "it fits, but has to wait its turn there"
    if decision.chosen.score.preempts:
        return "it can start now, by preempting weaker work"
    return "it can start now"


def _verdict(decision: Decision, pool: Pool, offer: Offer | None, route: Route | None) -> Verdict:
    job, where = decision.job, (pool.place.cluster, pool.place.gpu_model)
    if offer and decision.chosen:
        won = offer is decision.chosen
        reason = _won(decision) if won else _lost_by(offer, decision.chosen)
        return Verdict(*where, True, reason, won, round(offer.score.total, 2))
    if route is None:
        obstacle = _obstacle(job.need, job.owner, pool)
        return Verdict(*where, False, obstacle or f"it stays with its parent, on {job.need.beside}")
    limit = decision.blockers[decision.routes.index(route)]
    return Verdict(
        *where, True, _away(pool) or (_under(limit) if limit else "it fits, but there is no room now")
    )


def verdicts_of(decision: Decision, pools: Sequence[Pool]) -> list[Verdict]:
    """One for each pool that was considered, and one for each cluster that has none such."""
    need, offers = decision.job.need, {offer.pool: offer for offer in decision.offers}
    routes = {pool: route for route in decision.routes for pool, _ in route.options}
    by_cluster: dict[str, list[Verdict]] = {pool.place.cluster: [] for pool in pools}
    for pool in pools:
        # Another's reservation is nobody's business unless the job runs in it.
        shown = pool.place.reservation == need.reservation or (
            decision.chosen and decision.chosen.pool is pool
        )
        if shown and is_candidate(need, pool):
            by_cluster[pool.place.cluster].append(
                _verdict(decision, pool, offers.get(pool), routes.get(pool))
            )
    for cluster, verdicts in by_cluster.items():
        if not verdicts:
            named = need.reservation or (need.cluster != cluster and need.cluster)
            lacks = f"it has no {need.gpu_model} GPUs".replace("  ", " ")
            verdicts.append(Verdict(cluster, "", False, f"the request names {named}" if named else lacks))
    return [verdict for verdicts in by_cluster.values() for verdict in verdicts]
