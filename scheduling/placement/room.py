"""What is free on a pool's nodes, as one cycle hands it out."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import NamedTuple

from scheduling.placement.shapes import Fit, Piece
from scheduling.placement.snapshot import Holding, Pool

LEVELS = range(3)
Rank = tuple[float, float]  # a job's level and its contract's priority, which is how Slurm orders its queue
ABOVE_ALL: Rank = (math.inf, 0)


class Spot(NamedTuple):
    nodes: tuple[int, ...]  # one for each piece
    level: int  # above 0, it has to preempt
    slack: float  # the share of those nodes' GPUs that stays free
    switches: int  # 0 when the cluster has no topology


@dataclass(frozen=True, slots=True)
class Bar:
    """Nodes that a job of this rank or lower may take only if it will be gone by then."""

    nodes: frozenset[int]
    at: float
    rank: Rank


def _holds(free: Sequence[int], piece: Piece) -> bool:
    return free[0] >= piece[0] and free[1] >= piece[1] and free[2] >= piece[2]


class Room:
    def __init__(self, pool: Pool, holdings: Iterable[Holding], now: float) -> None:
        self.pool, self.now, self._opens = pool, now, max(now, pool.opens)
        self._windows = sorted(pool.windows, key=lambda window: window.starts)
        self.size = sum(node.gpus for node in pool.nodes)
        self.working = sum(node.gpus for node in pool.nodes if node.up)
        self.backlog = 0  # GPUs that jobs in the cluster's own queue wait for
        self.committed = 0  # those of them that Moorage sent ahead
        index = {node.name: place for place, node in enumerate(pool.nodes)}
        self._free = [
            [[node.gpus, node.cpus, node.memory_mb] if node.up else [0, 0, 0] for node in pool.nodes]
            for _ in LEVELS
        ]
        # The GPUs that a job of each level could have, by preempting if need be
        self.spare = [self.working] * len(LEVELS)
        self._held: dict[int, list[tuple[float, Piece, int]]] = defaultdict(list)
        self._spots: dict[tuple[Fit, int, tuple[int, ...]], Spot | None] = {}
        self._has_switches = any(node.switch for node in pool.nodes)
        self.bars = [
            Bar(frozenset(index[name] for name in window.nodes if name in index), window.starts, ABOVE_ALL)
            for window in pool.windows
            if window.ends > now
        ]
        for node, gpus, cpus, memory_mb, level, ends in holdings:
            self._occupy(index[node], Piece(gpus, cpus, memory_mb), level, ends)

    @property
    def idle(self) -> int:
        return self.spare[0]

    def _occupy(self, node: int, piece: Piece, level: int, ends: float) -> None:
        self._held[node].append((ends, piece, level))
        for view in range(level + 1):
            free = self._free[view][node]
            if free[0] > 0:
                self.spare[view] -= piece[0] if piece[0] < free[0] else free[0]
            free[0] -= piece[0]
            free[1] -= piece[1]
            free[2] -= piece[2]

    def take(self, found: Fit, spot: Spot, level: int, ends: float) -> None:
        for node, piece in zip(spot.nodes, found.pieces, strict=True):
            self._occupy(node, piece, level, ends)
        self._spots.clear()

    def find(self, found: Fit, level: int, priority: int, ends: float) -> Spot | None:
        """Where the job could start now: on idle nodes if it can, and otherwise by preempting."""
        if found.gpus > self.spare[level] or self.pool.opens > self.now:
            return None
        barring: tuple[int, ...] = ()
        if self.bars:
            rank = level, priority
            barring = tuple([n for n, bar in enumerate(self.bars) if ends > bar.at and rank <= bar.rank])
        key, nodes = (found, level, barring), found.nodes
        if key not in self._spots:
            if barring:
                barred = frozenset().union(*[self.bars[n].nodes for n in barring])
                nodes = tuple([node for node in nodes if node not in barred])
            for view in range(level + 1):
                if spot := self._pack(found, nodes, view):
                    break
            self._spots[key] = spot
        return self._spots[key]

    def _pack(self, found: Fit, nodes: Sequence[int], view: int) -> Spot | None:
        if found.gpus > self.spare[view]:
            return None
        free, (gpus, cpus, memory_mb) = self._free[view], found.least
        able = [n for n in nodes if (has := free[n])[0] >= gpus and has[1] >= cpus and has[2] >= memory_mb]
        if len(able) < len(found.pieces):
            return None
        if len(found.pieces) == 1:
            node = min(able, key=free.__getitem__)
            slack = (free[node][0] - gpus) / (self.pool.nodes[node].gpus or 1)
            return Spot((node,), view, slack, int(self._has_switches))
        fullest_first = sorted(able, key=free.__getitem__)
        groups = [fullest_first]
        if self._has_switches:
            by_switch = defaultdict(list)
            for node in fullest_first:
                by_switch[self.pool.nodes[node].switch].append(node)
            groups = [*sorted(by_switch.values(), key=len), fullest_first]
        for group in groups:
            if chosen := _assign(found.pieces, group, free):
                views = [self.pool.nodes[node] for node in chosen]
                left = sum(free[node][0] for node in chosen) - found.gpus
                switches = len({node.switch for node in views}) * self._has_switches
                return Spot(chosen, view, left / max(sum(node.gpus for node in views), 1), switches)
        return None

    def soonest(self, found: Fit, level: int) -> tuple[float, frozenset[int]]:
        """When time limits will have freed enough nodes that aren't being saved up for another, and which."""
        spoken_for = frozenset().union(*(bar.nodes for bar in self.bars if bar.rank != ABOVE_ALL))
        nodes = [node for node in found.nodes if node not in spoken_for and self.pool.nodes[node].up]
        if len(nodes) < len(found.pieces):
            return math.inf, frozenset()
        times: dict[int, float] = {}
        for piece, alike in groupby(found.pieces):
            left = sorted((self._clears(node, piece, level), node) for node in nodes if node not in times)
            times.update((node, at) for at, node in left[: len(list(alike))])
        return max(times.values()), frozenset(times)

    def _clears(self, node: int, piece: Piece, level: int) -> float:
        free, at = self._free[level][node], self._opens
        for ends, held, holder in sorted(self._held[node]):
            if _holds(free, piece):
                break
            if holder >= level:
                free, at = [free[0] + held[0], free[1] + held[1], free[2] + held[2]], max(at, ends)
        for window in self._windows:
            if window.starts <= at < window.ends and self.pool.nodes[node].name in window.nodes:
                at = window.ends
        return at if _holds(free, piece) else math.inf

    def save_up(self, found: Fit, level: int, priority: int) -> float:
        """As Slurm's backfill does for a job that waits in its queue. Gives the time that it will start."""
        at, nodes = self.soonest(found, level)
        if at < math.inf:
            self.bars.append(Bar(nodes, at, (level, priority)))
        return at


def _assign(pieces: Sequence[Piece], nodes: Sequence[int], free: Sequence[Sequence[int]]) -> tuple[int, ...]:
    if len(nodes) < len(pieces):
        return ()
    left, chosen = list(nodes), []
    for piece in pieces:
        node = next((node for node in left if _holds(free[node], piece)), None)
        if node is None:
            return ()
        left.remove(node)
        chosen.append(node)
    return tuple(chosen)
