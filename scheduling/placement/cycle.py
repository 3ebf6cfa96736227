"""One cycle of the global scheduler: filter, score and assign every waiting job, on one snapshot."""

import math
from bisect import bisect_left, insort
from collections import defaultdict
from operator import itemgetter

from scheduling.placement.decision import Decision, Offer, Step
from scheduling.placement.fit import fit
from scheduling.placement.forecast import Forecast
from scheduling.placement.order import in_order
from scheduling.placement.room import Room
from scheduling.placement.routes import Route, Routes, charges_of
from scheduling.placement.score import Scorer
from scheduling.placement.snapshot import LEVEL, Holding, Limit, Need, Owner, Place, Pool, Snapshot, Waiting
from scheduling.placement.tally import Tally
from tenants.tiers import Tier

# How far down each pool's own queue Slurm's backfill is taken to save nodes up.
BACKFILL_DEPTH = 4


def decide(
    snapshot: Snapshot, now: float, *, estimates: bool = True, known: Routes | None = None
) -> list[Decision]:
    """One decision for each waiting job, in the order of their turns.

    A caller that runs many cycles on the same pools saves time by passing the same `known` to each.
    """
    cycle, jobs = _Cycle(snapshot, now, known or Routes(snapshot.pools)), in_order(snapshot, now)
    # Slurm acts on its own queues whatever Moorage decides, so they take their room first.
    queued = {job.id: cycle.follow(job) for job in jobs if job.queued}
    decisions = [cycle.review(queued[job.id]) if job.queued else cycle.place(job) for job in jobs]
    if estimates:
        forecast = Forecast(snapshot, cycle.holdings, now)
        for decision in sorted(decisions, key=_turn):
            offer, job = decision.chosen, decision.job
            routes = [Route(offer.route.charges, [(offer.pool, offer.fit)])] if offer else decision.routes
            decision.starts = forecast.starts(job, routes, now=bool(offer and offer.spot))
    return decisions


def _turn(decision: Decision) -> int:
    """Within a tier: what starts now, then clusters' own queues, then the global one."""
    offer = decision.chosen
    within = 0 if offer and offer.spot else 1 if offer or decision.job.queued else 2
    return within - 3 * LEVEL[decision.job.need.tier]


def _binds_at_once(need: Need) -> bool:
    return bool(need.cluster or need.reservation)


class _Cycle:
    def __init__(self, snapshot: Snapshot, now: float, routes: Routes) -> None:
        self.now, self.pools, self.patience = now, snapshot.pools, snapshot.tuning.patience_seconds
        by_node: dict[tuple[str, str], list[Holding]] = defaultdict(list)
        for cluster, holdings in snapshot.holdings.items():
            for holding in holdings:
                by_node[cluster, holding.node].append(holding)
        self.holdings = {
            pool: [held for node in pool.nodes for held in by_node.get((pool.place.cluster, node.name), ())]
            for pool in snapshot.pools
        }
        self.rooms = {pool: Room(pool, held, now) for pool, held in self.holdings.items()}
        self.routes, self.tally, self.scorer = routes, Tally(snapshot.running), Scorer(snapshot)
        self.saving: dict[Pool, int] = defaultdict(int)
        self.charged: set[str] = set()  # jobs that wait in a cluster's queue, and keep their part of a limit
        # For each limit that holds back jobs in clusters' queues, whether any of those is Moorage's choice
        self.contested: dict[Limit, bool] = {}
        self.besieged: set[Pool] = set()  # those with a queue that Moorage didn't choose
        self.local: dict[tuple[Need, Owner, Place], list[Route]] = {}
        # Room only shrinks, so a need that found none finds none again unless the job ends by this time.
        self.roomless: dict[tuple[int, int], float] = {}
        # Until anything changes, a job waits if one like it does, and it too ends after this time.
        self.stuck: dict[tuple[int, Owner, bool], tuple[Decision, float]] = {}
        self.bar_times = sorted([-math.inf, *(bar.at for room in self.rooms.values() for bar in room.bars)])
        self.uncommitted = {pool for pool in self.pools if pool.online and not pool.closed}

    def _last_bar_before(self, ends: float) -> float:
        """Any job that ends after this is kept off all the nodes that one ending at `ends` is."""
        return self.bar_times[bisect_left(self.bar_times, ends) - 1]

    def _offers(self, decision: Decision, *, even_closed: bool = False) -> list[Offer]:
        job = decision.job
        offers: list[Offer] = []
        level, priority, ends = LEVEL[job.need.tier], job.owner.priority, self.now + job.seconds
        blockers = decision.blockers = []
        for route in decision.routes:
            blockers.append(blocker := self.tally.blocker(route.charges, level))
            key, before = (id(route.options), priority), len(offers)
            if blocker or self.roomless.get(key, math.inf) < ends:
                continue
            for pool, found in route.options:
                room = self.rooms[pool]
                usable = found.gpus <= room.spare[level] and pool.online and (even_closed or not pool.closed)
                if usable and (spot := room.find(found, level, priority, ends)):
                    offers.append(Offer(self.scorer.score(job, room, found, spot), pool, found, route, spot))
            if len(offers) == before:
                self.roomless[key] = self._last_bar_before(ends)
        return offers

    def _start(self, decision: Decision, offers: list[Offer], step: Step) -> Decision:
        offer, job = min(offers, key=itemgetter(0)), decision.job
        decision.step, decision.chosen, decision.offers = step, offer, offers
        room, level, ends = self.rooms[offer.pool], LEVEL[job.need.tier], self.now + job.seconds
        spot, left = offer.spot, job.tasks
        self.stuck.clear()
        while left and spot and not self.tally.blocker(offer.route.charges, level):
            if left < job.tasks:
                decision.further += (spot,)
            room.take(offer.fit, spot, level, ends)
            self.tally.charge(offer.route.charges, level)
            left -= 1
            spot = room.find(offer.fit, level, job.owner.priority, ends) if left else None
        room.backlog += offer.fit.gpus * left
        return decision

    def _enqueue(self, job: Waiting, pool: Pool, route: Route, *, chosen: bool) -> None:
        """Count a job that waits in the pool's own queue."""
        room, found, level = self.rooms[pool], fit(job.need, pool), LEVEL[job.need.tier]
        self.stuck.clear()
        if blocker := self.tally.blocker(route.charges, level):
            self.contested[blocker] = chosen or self.contested.get(blocker, False)
            return
        room.backlog += max(found.gpus, 1) * job.tasks
        if not chosen:
            self.besieged.add(pool)
        room.committed += max(found.gpus, 1) * job.tasks * chosen
        # Beside jobs that came straight to Slurm, as much is sent ahead as they queue, or they'd take it all.
        if room.committed and 2 * room.committed >= room.backlog:
            self.uncommitted.discard(pool)
        elif pool.online and not pool.closed:
            self.uncommitted.add(pool)
        if self.saving[pool] < BACKFILL_DEPTH:
            self.saving[pool] += 1
            insort(self.bar_times, room.save_up(found, level, job.owner.priority))
            if chosen:
                self.tally.charge(route.charges, level)
                self.charged.add(job.id)

    def _local_routes(self, job: Waiting, place: Place) -> list[Route]:
        if (routes := self.local.get((job.need, job.owner, place))) is None:
            routes = self.local[job.need, job.owner, place] = []
            for pool in self.pools:
                there = pool.place == place or (not place.gpu_model and pool.place[::2] == place[::2])
                if there and not (found := fit(job.need, pool)).obstacle:
                    charges = charges_of(job.owner, job.need.tier, pool.place, found.gpus, found.units)
                    routes.append(Route(charges, [(pool, found)]))
        return routes

    def follow(self, job: Waiting) -> Decision:
        """What Slurm will do with a job in its queue."""
        assert job.queued is not None
        decision = Decision(job, self._local_routes(job, job.queued.place))
        if offers := self._offers(decision, even_closed=True):
            if (
                job.queued.declined
                and not job.queued.chosen
                and not min(offers, key=itemgetter(0)).score.preempts
            ):
                return decision  # it wants something that we can't see, such as one node, so the room is free
            self._start(decision, offers, Step.WAIT)
            self.charged.add(job.id)
        elif decision.routes:
            route = decision.routes[0]
            self._enqueue(job, route.options[0][0], route, chosen=job.queued.chosen)
        return decision

    def review(self, local: Decision) -> Decision:
        """Pull a job back if another pool can start it first."""
        job, level = local.job, LEVEL[local.job.need.tier]
        assert job.queued is not None
        # One that seems to have room, and yet doesn't start, is held by something that we can't see.
        if not job.queued.movable or (local.chosen and self.now - job.queued.since < self.patience):
            return local
        charges = local.routes[0].charges if job.id in self.charged else ()
        self.tally.charge(charges, level, -1)
        decision = Decision(job, self.routes.of(job.need, job.owner))
        if offers := [offer for offer in self._offers(decision) if offer.pool.place != job.queued.place]:
            return self._start(decision, offers, Step.RECALL)
        self.tally.charge(charges, level)
        return local

    def place(self, job: Waiting) -> Decision:
        overdue = self.now - job.submitted >= self.patience
        like = self.stuck.get(key := (id(job.need), job.owner, overdue))
        if like and self.now + job.seconds > like[1]:
            return Decision(job, like[0].routes, Step.WAIT, None, (), like[0].blockers)
        decision = self._place(job, overdue=overdue)
        if not decision.chosen:
            self.stuck[key] = decision, self._last_bar_before(self.now + job.seconds)
        return decision

    def _place(self, job: Waiting, *, overdue: bool) -> Decision:
        decision = Decision(job, self.routes.of(job.need, job.owner))
        if offers := self._offers(decision):
            return self._start(decision, offers, Step.START)
        binds = _binds_at_once(job.need)
        # A guarantee is owed now, and its pool's own queue is the only place that can claim it.
        entitled = job.need.tier == Tier.GUARANTEED
        overdue = overdue or self._outrun(decision)
        if not (binds or entitled or overdue):
            return decision
        if not (binds or entitled or self.uncommitted or any(decision.blockers)):
            return decision

        paired = list(zip(decision.routes, decision.blockers, strict=True))
        routes = [route for route, blocker in paired if not blocker]
        if routes and not binds:
            if entitled or self.uncommitted:
                self._commit(decision, routes, anywhere=entitled)
        elif binds:
            self._commit(decision, routes or list(decision.routes), anywhere=True)
        elif entitled and len(paired) == 1 == len(paired[0][0].options) and self._next_in_line(paired[0][1]):
            self._commit(decision, list(decision.routes), anywhere=True)
        elif overdue:
            # Slurm gives a limit's room to the jobs in its queues, so to get a turn it has to be among them.
            if routes := [route for route, limit in paired if limit and self.contested.get(limit) is False]:
                self._commit(decision, routes, anywhere=True)
            for limit in filter(None, decision.blockers):
                if self.tally.save_up(limit, LEVEL[job.need.tier]):
                    self.stuck.clear()
        return decision

    def _next_in_line(self, limit: Limit | None) -> bool:
        """One job may wait for its commitment in the cluster, which then starts it without waiting for us."""
        return limit is not None and limit.tier == Tier.GUARANTEED and limit not in self.contested

    def _outrun(self, decision: Decision) -> bool:
        """Where jobs that came straight to Slurm are queuing, room never stays free for a cycle to see."""
        if not (self.besieged or self.contested):
            return False
        return all(
            limit in self.contested if limit else all(pool in self.besieged for pool, _ in route.options)
            for route, limit in zip(decision.routes, decision.blockers, strict=True)
        )

    def _commit(self, decision: Decision, routes: list[Route], *, anywhere: bool) -> None:
        job, offers = decision.job, []
        level, binds = LEVEL[job.need.tier], _binds_at_once(job.need)
        able = [
            (route, pool, found)
            for route in routes
            for pool, found in route.options
            if not pool.closed and (pool.online or binds) and pool.place.reservation == job.need.reservation
        ]
        # Emptying most of a pool leaves it idle for long, so that is done only where no larger one will do.
        roomy = [entry for entry in able if 2 * entry[2].gpus <= self.rooms[entry[1]].working]
        for route, pool, found in able if anywhere else roomy or able:
            if anywhere or pool in self.uncommitted:
                score = self.scorer.score(job, self.rooms[pool], found, None)
                offers.append(Offer(score, pool, found, route, None))

        def prospect(offer: Offer) -> tuple[object, ...]:
            room = self.rooms[offer.pool]
            at = room.soonest(offer.fit, level)[0] if len(offers) > 1 else 0
            return at == math.inf and not room.backlog, room.backlog // (room.size or 1), at, offer.score

        if offers:
            offer = min(offers, key=prospect)
            decision.step, decision.chosen, decision.offers = Step.COMMIT, offer, offers
            self._enqueue(job, offer.pool, offer.route, chosen=not binds)
